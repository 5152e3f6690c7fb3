"""How much memory training needs, worked out before anything large is allocated."""

import os
from typing import NamedTuple

import psutil
import torch

from pyg_relkg import cgroups
from pyg_relkg.build import classifier_model, link_model
from pyg_relkg.config import CUSTOM, ClassifySettings, LinkSettings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.distributed import World
from pyg_relkg.neighbors import Neighborhood, NeighborSampler
from pyg_relkg.optim import MOMENTS
from pyg_relkg.sampling import SLICE_SIZE
from pyg_relkg.training import seeded

FLOATS_PER_TRIPLE = 40
"""The indexes of the queries, the messages and the known triples, and room to sort them."""


class Need(NamedTuple):
    floats: int
    sizes: str
    options: str

    def fits(self, free: int) -> bool:
        return 4 * self.floats <= free

    def check(self, free: int, device: torch.device) -> None:
        if not self.fits(free):
            raise MemoryError(
                f"Training needs about {4 * self.floats / 1e9:,.1f} GB ({self.sizes}), but "
                f"{device} has {free / 1e9:,.1f} GB free. Lower {self.options}"
            )


def free_bytes(device: torch.device, world: World) -> int:
    """The least that any rank has, so that all decide alike."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return min(world.gather(torch.cuda.mem_get_info(device)[0] + cached))
    free = psutil.virtual_memory().available
    if (allowed := cgroups.available_bytes()) is not None:
        free = min(free, allowed)
    sharing = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if world.size > 1 else 1
    return min(world.gather(free // sharing))


def link_need(settings: LinkSettings, graph: KnowledgeGraph) -> Need:
    if settings.model == CUSTOM:
        return Need(0, "", "")
    with torch.device("meta"):
        model = link_model(settings, graph)
    width, queries = model.head.entity_channels, 2 * min(settings.batch_size, len(graph.train))
    working, drawn = 12 * queries * width, queries * settings.negatives
    if settings.loss != "softmax":
        working += 5 * drawn * width
    else:
        candidates = min((settings.negatives or graph.num_nodes) + SLICE_SIZE, graph.num_nodes)
        drawn = -(-queries // SLICE_SIZE) * candidates
        working += 4 * drawn * width
        if settings.p_norm == 1 or settings.moduli:
            working += 5 * queries * candidates
    options = "--hidden-channels, --batch-size or --negatives"
    if model.encoder is not None and settings.num_neighbors:
        around = _trial_batch(settings, graph, drawn)
        step = (8 * sum(around.sizes[:-1]) + 2 * sum(map(len, around.edges))) * width
        inference = (min(2, settings.num_layers) + model.head.is_complex) * graph.num_nodes * width
        working += max(step, inference)
        options = f"--num-neighbors, --num-layers, {options}"
    elif model.encoder is not None:
        rows = min(2 * len(graph.train), 2 * graph.num_relations * graph.num_nodes) // 2
        working += (settings.num_layers + 2) * (rows + 3 * graph.num_nodes) * width
        options = f"{options}, or set --num-neighbors"
    copies = len(MOMENTS[settings.optimizer]) + (settings.average > 0)
    sizes = f"{graph.num_nodes:,} entities, {graph.num_relations:,} relations, width {width:,}"
    return _need(model, copies, working + FLOATS_PER_TRIPLE * len(graph.train), sizes, options)


def classifier_need(
    settings: ClassifySettings, graph: KnowledgeGraph, examples: list[tuple[int, str]]
) -> Need:
    sampler = NeighborSampler(graph.facts, graph.num_nodes, graph.num_relations)
    ids, classes = torch.tensor([i for i, _ in examples]), len({label for _, label in examples})
    with seeded(0, 0, torch.device("cpu")):
        model = classifier_model(settings, graph, sampler, ids, classes, sketch=True)
        batch = ids[torch.randperm(len(ids))[: settings.batch_size or None]]
        around = sampler(batch, [settings.num_neighbors or -1] * settings.num_layers)
    width = max(settings.hidden_channels, settings.embedding_channels)
    looked_up = 0 if settings.embedding_channels else 12 * settings.num_bases
    working = len(around.edges[0]) * (4 * width + looked_up) + 3 * graph.num_nodes * width
    working += 4 * (len(around.edges[-1]) + len(batch)) * classes
    working += FLOATS_PER_TRIPLE * len(graph.facts)
    options = "--num-neighbors, --batch-size, --num-bases or --hidden-channels"
    return _need(model, 2, working, f"{len(around.nodes):,} entities in a step", options)


def _need(model: torch.nn.Module, copies: int, working: int, sizes: str, options: str) -> Need:
    """Besides ``copies``: the weights, the best weights, and a dense gradient with its parts."""
    total = sum(weight.numel() for weight in model.parameters())
    tables = (each for each in model.modules() if isinstance(each, torch.nn.Embedding))
    dense = total - sum(table.weight.numel() for table in tables if table.sparse)
    floats = (copies + 2) * total + 2 * dense + working
    return Need(floats, f"{total:,} parameters; {sizes}", options)


def _trial_batch(settings: LinkSettings, graph: KnowledgeGraph, drawn: int) -> Neighborhood:
    """How far a batch reaches depends on the hubs, so one is drawn."""
    sampler = NeighborSampler(graph.mirrored(graph.train), graph.num_nodes, graph.num_relations)
    with seeded(0, 0, torch.device("cpu")):
        batch = graph.train[torch.randperm(len(graph.train))[: settings.batch_size]]
        negatives = torch.randperm(graph.num_nodes)[:drawn]
        nodes = torch.cat([batch.head, batch.tail, negatives]).unique()
        return sampler(nodes, [settings.num_neighbors] * settings.num_layers)
