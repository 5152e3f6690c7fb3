"""The memory that an embedding model needs in training. ``docs/scale.md`` has the formulas."""

import torch

from pyg_relkg._utils.seeding import seeded
from pyg_relkg._utils.settings import Settings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation.scoring import batch_rows, chunk_size_for
from pyg_relkg.neighbors import CHUNK_EDGES, Subgraph
from pyg_relkg.nn import LinkPredictor, ScoringHead
from pyg_relkg.optim import MOMENTS
from pyg_relkg.recipes.base import FLOATS_PER_TRIPLE, Need, weights_need
from pyg_relkg.sampling import SLICE_SIZE


def embedding_need(model: LinkPredictor, settings: Settings, graph: KnowledgeGraph) -> Need:
    """``model`` may be on the meta device."""
    width, queries = model.head.entity_channels, 2 * min(settings.batch_size, len(graph.train))
    working = 12 * queries * width + FLOATS_PER_TRIPLE * len(graph.train)
    working += 6 * queries * model.head.inner_channels
    if settings.loss == "softmax":
        columns = min((settings.negatives or graph.num_nodes) + SLICE_SIZE, graph.num_nodes)
        candidates = -(-queries // SLICE_SIZE) * columns
        working += 4 * candidates * width + 5 * queries * columns
    else:
        candidates = queries * settings.negatives
        working += 5 * candidates * width

    options = "--hidden-channels, --batch-size or --negatives"
    layers = getattr(model.encoder, "num_layers", 1)
    if settings.get("num_neighbors"):
        subgraph = _trial_subgraph(graph, settings, model.hops(settings.num_neighbors), candidates)
        step = (8 * sum(subgraph.sizes[:-1]) + 2 * sum(map(len, subgraph.edges))) * width
        inference = (min(2, layers) + model.head.is_complex) * graph.num_nodes * width
        inference += min(2 * len(graph.train), CHUNK_EDGES) * width
        working += max(step, inference)
        options = f"--num-neighbors, --num-layers, {options}"
    elif model.encoder is not None:
        rows = min(len(graph.train), graph.num_relations * graph.num_nodes)
        working += (layers + 2) * (rows + 3 * graph.num_nodes) * width
        options = f"{options}, or set --num-neighbors"

    working += _ranking_floats(model.head, graph.num_nodes)
    copies = len(MOMENTS[settings.optimizer]) + (settings.average > 0)
    sizes = f"{graph.num_nodes:,} entities, {graph.num_relations:,} relations, width {width:,}"
    return weights_need(model, copies, working, sizes, options)


def _ranking_floats(head: ScoringHead, num_nodes: int) -> int:
    """A batch of scores in a few forms, and the candidates, which distances take in float64."""
    columns = chunk_size_for(num_nodes) or num_nodes
    copies = 1 if head.p_norm is None else 6
    return columns * (6 * batch_rows(columns) + copies * head.entity_channels)


def _trial_subgraph(
    graph: KnowledgeGraph, settings: Settings, hops: list[int], candidates: int
) -> Subgraph:
    """How far a batch reaches depends on the hubs, so one is drawn."""
    with seeded(0, 0, torch.device("cpu")):
        batch = graph.train[torch.randperm(len(graph.train))[: settings.batch_size]]
        negatives = torch.randperm(graph.num_nodes)[:candidates]
        nodes = torch.cat([batch.head, batch.tail, negatives]).unique()
        return graph.messages_on("cpu").sampler(nodes, hops)
