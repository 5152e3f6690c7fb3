"""The settings of a path model, chosen from its graph alone."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import torch

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.nn.models.paths.net import PRETRAINED_WIDTH
from pyg_relkg.ops.basic import find_keys, pointers, sorted_values
from pyg_relkg.ops.paths.walk import Reach, Senders, fanout, follow, locate
from pyg_relkg.training.paths.objective import LAZY_FROM
from pyg_relkg.triples import Triples

SHAPES = {
    3: ((64, 192, 128), 8000),
    4: ((32, 64, 64, 64), 4000),
    5: ((32, 64, 64, 64, 64), 4000),
    6: ((16, 32, 64, 64, 64, 64), 2000),
}
"""By depth: the states that each hop adds, and the edges that it may follow."""
LEAST_BUDGET, LEAN_BUDGET = 500, 4000
BATCH_SIZE, EVAL_FACTOR = 128, 2
TRIPLES_PER_QUERY = 32
"""A batch hides its answers, which must leave most of a small graph in sight."""
RATE, MAX_WEIGHT_DECAY, FEW_EPOCHS, EPOCHS = 0.02, 0.3, 4, 8
MANY_EPOCHS_FROM, SHORT_RUN_EPOCHS = 240, 2
"""Seconds of one core. A shorter run on a large graph has too small validations to tell many
epochs apart, and would often keep an early one."""
SMALL_GRAPH_TRIPLES, SMALL_TIME, SMALL_RATE, SMALL_AVERAGE = 50_000, 1 / 8, 0.01, 0.3
"""A smaller graph overfits soon, so it gets less time, a lower rate and averaged weights."""
VALIDATION_SHARE, NEARLY_ALL, FAR_FEWER = 0.08, 0.93, 10
SURVEY_PAIRS, SURVEY_BUDGET, SURVEY_CAP = 128, 8000, 64

# Seconds of one core of an AMD EPYC, at a width of 32. No clock is read, so runs repeat.
PER_EDGE, PER_STATE, PER_STEP = 45e-9, 1e-6, 0.025
PER_PROFILED_TRIPLE, PER_LAZY_PROFILE, PER_RANKED_ENTITY = 0.2e-6, 2.5e-6, 12e-9


class Effort(NamedTuple):
    """Training ends after ``seconds`` of one core, or ``passes`` over the triples both ways."""

    seconds: int
    passes: int  # More only learn a small graph by heart.
    steps: int  # The least, if there is time.
    width: int


EFFORTS = {  # By whether it starts from the pretrained weights, and whether it is long.
    (True, False): Effort(220, 1, 64, PRETRAINED_WIDTH),
    (True, True): Effort(2700, 6, 400, PRETRAINED_WIDTH),
    (False, False): Effort(750, 3, 200, 32),
    (False, True): Effort(2700, 6, 200, 64),
}


@dataclass(frozen=True)
class PathSettings:
    """What :class:`PathNet`, its objective, its optimiser and its schedule take."""

    from_pretrained: bool
    hidden_channels: int
    num_states: tuple[int, ...]
    edge_budget: int
    step_budget: int
    eval_factor: int
    batch_size: int
    epoch_size: int
    epochs: int
    lr: float
    average: float
    weight_decay: float
    hide_pairs: bool
    """Whether all triples between a query's entity and its answer hide."""
    val_triples: int
    """How many triples to rank after each epoch."""
    decay: float = 0.5


class Survey(NamedTuple):
    """Means after each hop of a breadth-first search from one end of held-out triples."""

    found: list[float]  # The share whose other end is reached
    edges: list[float]  # Followed so far
    reached: list[float]


def choose_settings(
    graph: MessageGraph, val: Triples, long: bool = False, from_pretrained: bool = False
) -> PathSettings:
    """Settings for training on ``graph``, so as to predict triples like ``val``.

    Args:
        graph: The training triples.
        val: The validation triples, or none.
        long: Whether to allow several times the time.
        from_pretrained: Whether training starts from the pretrained weights, and so needs less.
    """
    effort, survey = EFFORTS[from_pretrained, long], survey_graph(graph, val)
    num_states, budget = SHAPES[choose_depth(survey)]
    batch_size = min(BATCH_SIZE, max(4, len(graph.triples) // TRIPLES_PER_QUERY))
    is_small, is_lazy = len(graph.triples) < SMALL_GRAPH_TRIPLES, graph.num_nodes > LAZY_FROM
    if is_lazy and not from_pretrained:  # Each entity that a batch reaches needs its profile.
        budget = max(LEAST_BUDGET, budget * LAZY_FROM // graph.num_nodes)
    step_budget = lean_budget(graph, budget) if from_pretrained and not long else budget

    # What one query costs.
    edges = sum(min(step_budget, count) for count in survey.edges[: len(num_states)])
    states = sum(map(min, accumulate(num_states), survey.reached))
    hops = (PER_EDGE * edges + PER_STATE * states) * effort.width / 32
    all_profiles = PER_PROFILED_TRIPLE * len(graph.triples) / batch_size
    profiled = min(states if from_pretrained else edges, graph.num_nodes / batch_size)
    profiles = PER_LAZY_PROFILE * profiled if is_lazy else all_profiles
    training = hops + PER_STEP / batch_size + profiles
    ranking = hops * EVAL_FACTOR / 2 + PER_RANKED_ENTITY * graph.num_nodes

    steps_per_pass = max(1, 2 * len(graph.triples) / batch_size)
    allowed = effort.seconds * SMALL_TIME if is_small else effort.seconds
    steps = min(allowed / training / batch_size, max(effort.passes * steps_per_pass, effort.steps))
    seconds = steps * batch_size * training
    epochs = EPOCHS if seconds > MANY_EPOCHS_FROM else FEW_EPOCHS if is_small else SHORT_RUN_EPOCHS
    lr, average = (SMALL_RATE, SMALL_AVERAGE) if is_small else (RATE, 0.0)
    return PathSettings(
        from_pretrained=from_pretrained,
        hidden_channels=effort.width,
        num_states=num_states,
        edge_budget=budget,
        step_budget=step_budget,
        eval_factor=EVAL_FACTOR,
        batch_size=batch_size,
        epoch_size=batch_size * round(steps / epochs),
        epochs=epochs,
        lr=lr,
        average=average,
        # The weights forget in about one pass.
        weight_decay=round(min(MAX_WEIGHT_DECAY, 1 / (lr * steps_per_pass)), 3),
        hide_pairs=should_hide_pairs(graph, val),
        val_triples=min(len(val), 1 + int(VALIDATION_SHARE * seconds / epochs / (2 * ranking))),
    )


def lean_budget(graph: MessageGraph, budget: int) -> int:
    """In a large graph, the edges beyond these add little but time."""
    return budget if len(graph.triples) < SMALL_GRAPH_TRIPLES else min(budget, LEAN_BUDGET)


def should_hide_pairs(graph: MessageGraph, val: Triples) -> bool:
    """Whether held-out pairs are all but never linked in training, though training's often are.

    Such a split is made on purpose, and training must resemble it.
    """
    if len(val) == 0 or len(graph.triples) == 0:
        return False
    pairs = sorted_values(graph.triples.pair_keys(graph.num_nodes))
    count = pairs.unique_consecutive(return_counts=True)[1]
    expected = len(val) * int(count[count > 1].sum()) / len(pairs)
    linked = find_keys(pairs, val.pair_keys(graph.num_nodes))[1]
    return expected >= FAR_FEWER and int(linked.sum()) < expected / FAR_FEWER


def choose_depth(survey: Survey) -> int:
    """One hop more than nearly all held-out pairs need, or fewer if that spreads too far."""
    for depth in SHAPES:
        is_deep_enough = survey.found[depth - 2] >= NEARLY_ALL * survey.found[-1]
        if is_deep_enough or survey.edges[depth - 1] >= SURVEY_BUDGET:
            return depth
    return max(SHAPES)


def survey_graph(graph: MessageGraph, val: Triples) -> Survey:
    """Measures how far apart held-out pairs lie. Without any, it hides some training triples."""
    index, source = PathGraph.of(graph), val if len(val) > 0 else graph.triples
    if len(source) == 0:
        raise ValueError("Expected at least one triple to choose settings from (got none)")
    size = SURVEY_PAIRS if len(val) > 0 else min(SURVEY_PAIRS, 1 + len(source) // 20)
    picked = torch.randint(len(source), (size,), generator=torch.Generator().manual_seed(0))
    pairs = source[picked.to(index.device)].with_reverse(graph.num_relations)
    hidden = pairs[:0]
    if len(val) == 0:  # With their twins, as a drawn split would hold them out.
        on_pair = torch.isin(source.pair_keys(graph.num_nodes), pairs.pair_keys(graph.num_nodes))
        hidden = source[on_pair].with_reverse(graph.num_relations)
    with index.hiding(index.edge_ids(hidden).unique()):
        return _search(index, pairs)


def _search(index: PathGraph, pairs: Triples) -> Survey:
    node, survey = pairs.head.int().unsqueeze(1), Survey([], [], [])
    first, total = torch.zeros(2, len(pairs), dtype=torch.long, device=index.device)
    reach = Reach(node, torch.zeros_like(node, dtype=torch.uint8), first + 1)
    for _ in range(max(SHAPES)):
        column = torch.arange(reach.node.size(1), device=index.device)
        is_new = (column >= first.unsqueeze(1)) & (column < reach.size.unsqueeze(1))
        query, node = is_new.nonzero()[:, 0], reach.node[is_new].long()
        each = fanout(index.adjacency, node, SURVEY_CAP)
        edges = torch.zeros_like(first).index_add_(0, query, each)
        edges, first = edges.clamp(max=SURVEY_BUDGET), reach.size
        senders = Senders(pointers(query, len(pairs)), node, node)
        _, reach = follow(
            index.adjacency, reach, senders, pairs.rel, index.reverse(pairs.rel), edges, SURVEY_CAP
        )
        total = total + edges
        is_found = locate(reach, pairs.tail.unsqueeze(1)) >= 0
        for means, values in zip(survey, (is_found, total, reach.size), strict=True):
            means.append(values.float().mean().item())
        if len(survey.edges) == min(SHAPES) and survey.edges[-1] >= SURVEY_BUDGET:
            break  # No more hops would be chosen.
    return survey
