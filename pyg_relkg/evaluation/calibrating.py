"""Fits a calibration on the top answers to random queries.

A true answer is a validation fact as often as validation has held-out facts. So the fit needs only
the number of test facts, and not which they are.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.lag import Lag
from pyg_relkg.evaluation.calibration import Balance, Calibration, Curve, Scale, joint_logit
from pyg_relkg.evaluation.evidence import NUM_NEWNESS, BoundModel, End
from pyg_relkg.evaluation.fitting import minimize
from pyg_relkg.evaluation.held_out import VALIDATION_SCORES, HeldOut
from pyg_relkg.evaluation.prediction import Limits, Top, score_triples, top_tails
from pyg_relkg.evaluation.queries import NUM_TRAITS, draw_queries, weighted_sample
from pyg_relkg.evaluation.thinning import thinned_graphs
from pyg_relkg.nn import Binding
from pyg_relkg.triples import TripleIndex, Triples

MAX_DRAWS, MIN_QUERIES, MAX_QUERIES = 1 << 21, 250, 2000
QUICK_DRAWS, QUICK_WORK = 1 << 17, 30_000_000
"""A query costs more in a larger graph. A quick fit asks this many, divided by the facts."""
ANSWERS, UNITS = 10, 6
BOTH_ENDS_PER_QUERY = 2
"""The other end of each answer costs a query, so only a sample of the answers get one."""
NEWCOMER_QUERIES, NEWCOMER_ANSWERS, END_WEIGHT = 600, 3, 0.25
RIDGE, RELATION_RIDGE = 0.3, 4.0
BIN_EDGES = 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9


class Outcomes(NamedTuple):
    """Which of some answers were found true, and how many answers each stands for."""

    is_hit: Tensor
    weight: Tensor
    share: float = 1.0
    """The chance that a true answer is found so."""


@torch.inference_mode(False)
def calibrate(bound: BoundModel, held_out: HeldOut, quick: bool = False) -> Calibration | None:
    """``bound`` sees only training facts. Without validation facts, returns ``None``.

    A ``quick`` fit asks fewer queries, and leaves :func:`with_newcomers` for later.
    """
    graph = bound.graph
    if len(held_out.rows("val")) == 0:
        return None
    val, test = (_index(graph, facts) for facts in (graph.val, graph.test))
    drawn = _drawn(bound, held_out, QUICK_DRAWS if quick else MAX_DRAWS)
    size = min(MAX_QUERIES, max(MIN_QUERIES, VALIDATION_SCORES // graph.num_nodes // 2))
    size = min(size, held_out.most)
    if quick:
        size = min(size, max(MIN_QUERIES, QUICK_WORK // len(graph.train)))
    anchor, rel, weight = _queries(*drawn, val, size)
    if len(rel) == 0:
        return None
    is_early = ~bound.lag.late_entities(graph)
    limits = Limits.for_fitting(graph, bound.device)._replace(entities=is_early.to(bound.device))
    top, links = _top_links(bound, anchor, rel, ANSWERS, limits)
    if not (is_real := top.node >= 0).any():
        return None

    share = _validation_share(held_out, bound.lag)
    outcomes = Outcomes(
        val.contains(links).view_as(is_real) & is_real, weight[:, None] * is_real, share
    )
    scores, traits = top.scores[:2].where(is_real, 0), bound.traits(anchor, rel)
    curves = [_fit_curve(s, traits, rel, outcomes, 2 * graph.num_relations) for s in scores]

    chance = curves[0].logit(scores[0], traits, rel).sigmoid().flatten()
    rows, outcomes = _some_answers(outcomes, chance, BOTH_ENDS_PER_QUERY * size)
    links, status = links[rows], bound.status(links[rows])
    others = bound.reverse(links)
    other_scores = score_triples(bound.binding, others.to(bound.device)).cpu()
    scales, probabilities = [], []
    for part, curve in enumerate(curves):
        own = bound.end(links, status, scores[part].view(1, -1)[:, rows])
        ends = own, bound.end(others, status, other_scores[part, None])
        scales.append(Scale(curve, _fit_balance(curve, ends, outcomes)))
        probabilities.append(_alone(scales[-1]).logit(*ends).sigmoid())
    is_held_out = outcomes.is_hit | test.contains(links)
    bins = _bins(probabilities[0], is_held_out, outcomes.weight)
    found = Calibration(scales, torch.zeros(NUM_NEWNESS), bins)
    return found if quick else with_newcomers(found, bound, held_out, drawn)


@torch.inference_mode(False)
def with_newcomers(
    found: Calibration, bound: BoundModel, held_out: HeldOut, drawn: Sequence[Tensor] = ()
) -> Calibration:
    """Returns the calibration with its terms for entities that come later, if it lacks them."""
    if bound.paths is None or found.newcomers.any():
        return found
    drawn, count = drawn or _drawn(bound, held_out), min(NEWCOMER_QUERIES, held_out.most // 2)
    terms = _fit_newcomers(bound.paths, bound, _alone(found.scales[-1]), drawn, count)
    return replace(found, newcomers=terms)


def _drawn(
    bound: BoundModel, held_out: HeldOut, size: int = MAX_DRAWS
) -> tuple[Tensor, Tensor, Tensor]:
    # Nothing was held out of the facts that came later, so their queries say nothing.
    return draw_queries(bound.graph, bound.traits.early, size, held_out.targets)


def _validation_share(held_out: HeldOut, lag: Lag) -> float:
    """Of the facts that the first split held out. Those of later data may be divided otherwise."""
    graph = held_out.graph
    parts = [graph.split(split)[held_out.rows(split)] for split in ("val", "test")]
    first = [int((~part.isin(lag.withheld, graph.num_nodes)).sum()) for part in parts]
    val, test = first if first[0] else map(len, parts)
    return val / (val + test)


def _index(graph: KnowledgeGraph, facts: Triples) -> TripleIndex:
    return TripleIndex(graph.mirrored(facts), graph.num_nodes, graph.num_relations)


def _alone(scale: Scale) -> Calibration:
    return Calibration([scale], torch.zeros(NUM_NEWNESS), [])


def _queries(
    anchor: Tensor, rel: Tensor, count: Tensor, true: TripleIndex, size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Some of the drawn queries, with weights. The few with a ``true`` answer get most places."""
    has_answer = true.counts(anchor, rel) > 0
    rows, weight = _sample_both(has_answer, count, count, (size, size // 2))
    return anchor[rows], rel[rows], weight


def _some_answers(outcomes: Outcomes, chance: Tensor, size: int) -> tuple[Tensor, Outcomes]:
    """A sample of the answers, in which hits and likely misses are the more frequent."""
    is_hit, weight = outcomes.is_hit.flatten(), outcomes.weight.flatten()
    priority = weight * chance.add(0.01).sqrt().where(~is_hit, 1)
    rows, weight = _sample_both(is_hit, weight, priority, (size // 3, size - size // 3))
    return rows, Outcomes(is_hit[rows], weight, outcomes.share)


def _sample_both(
    is_first: Tensor, weight: Tensor, priority: Tensor, sizes: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Draws from two groups by ``priority``, and returns sorted rows with their new weights."""
    rows, weights = [], []
    for group, size in zip((is_first, ~is_first), sizes, strict=True):
        members = (group & (weight > 0)).nonzero().view(-1)
        picked, new = weighted_sample(priority[members], size)
        rows.append(members[picked])
        weights.append(new * weight[rows[-1]] / priority[rows[-1]])
    picked, order = torch.cat(rows).sort()
    return picked, torch.cat(weights)[order]


def _top_links(
    bound: BoundModel, anchor: Tensor, rel: Tensor, k: int, limits: Limits
) -> tuple[Top, Triples]:
    queries = anchor.to(bound.device), rel.to(bound.device)
    top = top_tails(bound.binding, *queries, k, limits).cpu()
    return top, top.links(anchor, rel)


def _fit(
    logit: Callable[..., Tensor], start: list[Tensor], ridges: Sequence[float], outcomes: Outcomes
) -> list[Tensor]:
    """Maximises the likelihood of the hits, with each weight held near its start."""
    is_hit, weight, share = outcomes
    # Scaled so that the ridge yields to the evidence that there is, and not to the draws' number.
    hits = weight[is_hit] if is_hit.any() else weight[weight > 0]
    weight = weight * hits.sum() / hits.square().sum()
    total, sign = weight.sum(), torch.where(is_hit, 1.0, -1.0)

    def loss(*weights: Tensor) -> Tensor:
        likelihood = (~is_hit + sign * share * logit(*weights).sigmoid() + 1e-7).log()
        moves = zip(ridges, weights, start, strict=True)
        penalty = sum(ridge * (now - first).square().sum() for ridge, now, first in moves)
        return (penalty - (weight * likelihood).sum()) / total

    return minimize(loss, start)


def _fit_curve(
    score: Tensor, traits: Tensor, rel: Tensor, outcomes: Outcomes, num_relations: int
) -> Curve:
    inputs = [score[outcomes.weight > 0], *traits.T]
    mean = torch.stack([x.mean() for x in inputs])
    spread = torch.stack([x.std(correction=0) for x in inputs])
    spread = spread.where(spread > 1e-4, 1)
    # Traits are logarithms. Where all entities are alike, a small difference must not look large.
    spread[1:] = spread[1:].clamp(min=1)
    start = [
        F.pad(torch.ones(1, 1 + UNITS), (0, 0, 0, NUM_TRAITS)),
        F.pad(torch.linspace(-4, 2, UNITS), (1, 0), value=-3),
        torch.full((UNITS,), -1.5),
        torch.zeros(num_relations, 2),
    ]

    def logit(*weights: Tensor) -> Tensor:
        return Curve(mean, spread, *weights).logit(score, traits, rel)

    ridges = RIDGE, RIDGE / 4, RIDGE, RELATION_RIDGE
    return Curve(mean, spread, *_fit(logit, start, ridges, outcomes))


def _fit_balance(curve: Curve, ends: tuple[End, End], outcomes: Outcomes) -> Balance:
    even = Balance.even(len(curve.by_relation))
    logits = torch.stack([_alone(Scale(curve, even)).end_logit(end) for end in ends])
    rel = torch.stack([end.rel for end in ends])

    def logit(*weights: Tensor) -> Tensor:
        return joint_logit(*Balance(*weights).weigh(logits, rel))

    return Balance(*_fit(logit, list(even), (RIDGE, RELATION_RIDGE), outcomes))


def _fit_newcomers(
    paths: Binding,
    bound: BoundModel,
    calibration: Calibration,
    queries: Sequence[Tensor],
    size: int,
) -> Tensor:
    """Fits on entities that lose some or most of their facts, which are then the true answers."""
    ends, hits, weights = [], [], []
    graphs = thinned_graphs(bound.graph)
    for graph, entities in graphs:
        binding = paths.on(graph.messages_on(bound.device))
        thin = BoundModel(binding, graph, Lag(untrained=entities), bound.device)
        is_theirs, true = torch.isin(queries[0], entities), _index(graph, graph.val)
        anchor, rel, count = (part[is_theirs] for part in queries)
        rows, weight = weighted_sample(count.sqrt(), size // len(graphs))
        if len(rows) == 0:
            continue
        limits = Limits.for_fitting(graph, bound.device)
        top, links = _top_links(thin, anchor[rows], rel[rows], NEWCOMER_ANSWERS, limits)
        is_real = (top.node >= 0).flatten()
        if len(links := links[is_real]) > 0:
            ends.append(thin.ends(links, thin.status(links), top.scores.flatten(1)[:, is_real]))
            hits.append(true.contains(links))
            weights.append(weight.repeat_interleave(top.node.size(1))[is_real])
    if not ends:
        return calibration.newcomers
    sides = [End(*map(torch.cat, zip(*side, strict=True))) for side in zip(*ends, strict=True)]
    usual = torch.stack([calibration.end_logit(side) for side in sides])
    newness = torch.stack([side.newness for side in sides])

    def logits(newcomers: Tensor) -> Tensor:
        """Each end must be right by itself too, since it bounds the link's log-odds."""
        both = usual + newness @ newcomers
        return torch.cat([joint_logit(*both).unsqueeze(0), both])

    importance = torch.tensor([1.0, END_WEIGHT, END_WEIGHT]).unsqueeze(1)
    outcomes = Outcomes(torch.cat(hits).expand(3, -1), importance * torch.cat(weights))
    return _fit(logits, [calibration.newcomers], [RIDGE], outcomes)[0]


def _bins(probability: Tensor, is_true: Tensor, weight: Tensor) -> list[dict[str, float]]:
    place, bins = torch.bucketize(probability, torch.tensor(BIN_EDGES)), []
    for inside in (place == each for each in place.unique()):
        share = weight[inside] / weight[inside].sum()
        means = (float(share @ values[inside].float()) for values in (probability, is_true))
        bins.append({"probability": next(means), "held_out": next(means), "answers": len(share)})
    return bins
