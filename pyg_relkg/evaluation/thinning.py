"""Makes some entities as incomplete as new ones are."""

from dataclasses import replace

import torch
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.triples import Triples

ENTITIES, ENTITY_SHARE, MAX_ROUNDS = 240, 0.1, 4
"""A round thins few enough entities to leave the graph as it is, so a small one takes several."""
FEW_FACTS, FEW_SHARE, MOST_LOST, SKEW = 5, 1 / 3, 0.7, 3
"""A third of the entities keep up to five neighbours. The others lose a share, often small."""


def thinned_graphs(graph: KnowledgeGraph) -> list[tuple[KnowledgeGraph, Tensor]]:
    """Returns graphs, each with its thinned entities. The lost facts are for validation."""
    generator = torch.Generator().manual_seed(0)
    # All facts between two entities stay or go together, so that none gives another away.
    pairs, pair = graph.train.pair_keys(graph.num_nodes).unique(return_inverse=True)
    ends = torch.stack([pairs // graph.num_nodes, pairs % graph.num_nodes])
    degree = ends.flatten().bincount(minlength=graph.num_nodes)
    linked = degree.nonzero().view(-1)
    size = min(ENTITIES, 1 + int(ENTITY_SHARE * len(linked)))
    chosen = linked[torch.randperm(len(linked), generator=generator)]
    found = []
    for entities in chosen[: min(ENTITIES, MAX_ROUNDS * size)].split(size):
        kind, amount = torch.rand(2, len(entities), generator=generator)
        few = (1 + (FEW_FACTS * amount).floor()) / degree[entities]
        usual = 1 - MOST_LOST * amount**SKEW
        kept = torch.ones(graph.num_nodes).index_put_(
            (entities,), few.where(kind < FEW_SHARE, usual)
        )
        stays = (torch.rand(len(pairs), generator=generator) < kept[ends].amin(0))[pair]
        if stays.any():
            train, val = graph.train[stays], Triples.cat([graph.train[~stays], graph.val])
            found.append((replace(graph, train=train, val=val, test=val[:0]), entities))
    return found
