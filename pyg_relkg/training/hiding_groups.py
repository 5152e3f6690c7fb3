"""Which training triples a model must not see while it predicts one of them.

The groups and their numbers decide the batches of a run. Any change to them takes a resumed run to
other weights, so an encoder's follow a rule of their own and not the splitter's.
"""

import numpy as np
import torch
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.twins import SharedPairs, components, edge_types, find_twins, twin_groups
from pyg_relkg.triples import Triples

HIDING_SHARE = 0.8
PRIOR_TRIPLES = 2


def hiding_groups(graph: KnowledgeGraph) -> Tensor:
    """A group number for each mirrored training triple. A group hides from the encoder together.

    Training should resemble validation. If most of a relation's validation triples have twins in
    training, as in WN18RR, the encoder may learn to use them; otherwise it must do without.
    """
    train, val = graph.mirrored(graph.train), graph.val
    both = Triples.cat([train, val])
    group = _family_groups(both, graph)
    train_group, val_group = group.split([len(train), len(val)])

    helped = val.rel[torch.isin(val_group, train_group)].bincount(minlength=graph.num_relations)
    may_use_twins = 2 * helped > val.rel.bincount(minlength=graph.num_relations)
    hides_alone = torch.isin(train_group, group[may_use_twins[both.rel]])
    return _alone_where(hides_alone, train, train_group, graph)


def _alone_where(
    hides_alone: Tensor, train: Triples, train_group: Tensor, graph: KnowledgeGraph
) -> Tensor:
    # Even alone, the two directions of a declared symmetric fact are one fact.
    fact = _undirected(train, graph.is_symmetric(train.rel)).keys(graph.num_nodes)
    own_group = -1 - fact  # Negative, to stay apart from the other groups.
    return torch.where(hides_alone, own_group, train_group).unique(return_inverse=True)[1]


def _family_groups(triples: Triples, graph: KnowledgeGraph) -> Tensor:
    """A number for each triple, shared by those of one family on one pair of entities."""
    edge_type = edge_types(triples, graph.node_type)
    family, has_twin = _families(triples, edge_type, graph)
    family, has_twin = family[edge_type], has_twin[edge_type]
    crowded = torch.from_numpy(SharedPairs(triples, graph.num_nodes).crowded)
    if len(crowded) > 0:
        family[crowded], has_twin[crowded] = family[crowded].min(), True
    merged = _undirected(Triples(triples.head, family, triples.tail), has_twin)
    return merged.keys(graph.num_nodes).unique(return_inverse=True)[1]


def _families(triples: Triples, edge_type: Tensor, graph: KnowledgeGraph) -> tuple[Tensor, Tensor]:
    """For each edge type: its family of twins and their twins, and whether it has any twin."""
    relation_of = np.zeros(int(edge_type.max()) + 1, np.int64)
    relation_of[edge_type.numpy()] = triples.rel.numpy()
    # A family's members are the relations and, numbered after them, the edge types.
    offset = graph.num_relations
    relation_links = _close_twins(triples, graph.num_nodes)
    twinned = np.flatnonzero(np.isin(relation_of, [*np.unique(relation_links), *graph.symmetric]))
    links = [relation_links, np.stack([relation_of[twinned], offset + twinned])]
    if len(graph.entities) > 1:
        typed = Triples(triples.head, edge_type, triples.tail)
        links.append(offset + _close_twins(typed, graph.num_nodes))
    ends, size = np.concatenate(links, axis=1), offset + len(relation_of)
    is_linked = torch.from_numpy(np.isin(np.arange(size), ends))
    return components(ends, size)[offset:], is_linked[offset:]


def _close_twins(triples: Triples, num_nodes: int) -> np.ndarray:
    """``[2, links]`` relations, of which one has nearly all edges of the other."""
    distinct = triples.unique(num_nodes)
    twins = find_twins(SharedPairs(distinct, num_nodes), distinct.rel, min_edges=1)
    return twins.loc[twins["share"] >= HIDING_SHARE, ["first", "second"]].to_numpy(np.int64).T


def _undirected(triples: Triples, where: Tensor) -> Triples:
    """The triples, with the lower entity first ``where`` the direction does not matter."""
    swap = where & (triples.head > triples.tail)
    head = torch.where(swap, triples.tail, triples.head)
    tail = torch.where(swap, triples.head, triples.tail)
    return Triples(head, triples.rel, tail)


def groups_like_validation(graph: KnowledgeGraph) -> Tensor:
    """Groups for the path model, which would lean on any twin that training leaves in sight.

    They are the splitter's. A relation's triples hide alone only if its validation triples have a
    twin in training at least half as often as its training triples do.
    """
    train, val, count = graph.messages_on("cpu").triples, graph.val, graph.num_relations
    group = twin_groups(Triples.cat([train, val]), graph.node_type)
    train_group, val_group = group.split([len(train), len(val)])
    in_training = train_group.bincount(minlength=int(group.max()) + 1)

    with_twin = train.rel[in_training[train_group] > 1].bincount(minlength=count)
    share_with_twin = with_twin / train.rel.bincount(minlength=count).clamp(min=1)
    expected = share_with_twin * val.rel.bincount(minlength=count)
    helped = val.rel[in_training[val_group] > 0].bincount(minlength=count)
    # A relation with few validation triples follows the others.
    overall = helped.sum() / expected.sum().clamp(min=1)
    may_use_twins = helped + PRIOR_TRIPLES * overall > (expected + PRIOR_TRIPLES) / 2
    return _alone_where(may_use_twins[train.rel], train, train_group, graph)
