"""Ways in which a held-out edge could stay visible."""

from dataclasses import replace

import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected
from torch_geometric.utils import to_undirected

import pyg_relkg as relkg
from pyg_relkg.data.preparation import with_splits
from pyg_relkg.data.read import read_graph
from pyg_relkg.data.twins import given_away
from pyg_relkg.training.hiding_groups import hiding_groups
from pyg_relkg.transforms import RelationLinkSplit
from pyg_relkg.triples import Triples
from tests.training.steps import trainer_of


def pairs(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


def test_twins_within_one_of_a_relations_edge_types():
    data = HeteroData()
    data["u"].num_nodes = data["i"].num_nodes = 100
    data["u", "u"].edge_index = to_undirected(torch.randint(100, (2, 300)))
    data["u", "i"].edge_index = bought = torch.randint(100, (2, 600))
    data["i", "u"].edge_index = bought.flip(0)
    data["i", "i"].edge_index = torch.randint(100, (2, 1500))
    test = RelationLinkSplit()(data)[2]
    for src, dst in "uu", "ui", "iu":
        held = pairs(test[src, dst].edge_label_index.flip(0))
        assert len(held) > 10 and not held & pairs(test[dst, src].edge_index)
    graph = with_splits(read_graph(data), {})
    assert given_away(graph.train, graph.test, graph.num_nodes)["total"] == 0


@pytest.mark.parametrize("name", ["binds", "binds to", "biolink:binds"])
@pytest.mark.parametrize("split_labels", [False, True])
def test_reverse_edge_types_of_a_users_split(name, split_labels):
    rows = [
        (f"d{a}", name, f"g{b}", "drug", "gene") for a, b in torch.randint(30, (300, 2)).tolist()
    ]
    data = ToUndirected()(relkg.read_triples(rows, columns=[1, 2, 3, 4, 5]))
    splits = RandomLinkSplit(edge_types=data.edge_types[0], split_labels=split_labels)(data)
    graph = read_graph(splits)
    assert len(graph.test) == int(0.2 * data[data.edge_types[0]].num_edges)
    assert not pairs(graph.test.edge_index.flip(0)) & pairs(graph.train.edge_index)


def test_one_stray_validation_triple_leaves_twins_hidden():
    couples = [
        (f"p{a}", "spouse", f"p{b}") for a, b in torch.randint(60, (200, 2)).tolist() if a != b
    ]
    graph = with_splits(read_graph(couples + [fact[::-1] for fact in couples]), {})
    graph = replace(graph, train=graph.train[1:], val=Triples.cat([graph.val, graph.train[:1]]))
    assert (hiding_groups(graph).bincount() == 1).sum() == 1


def test_a_full_batch_leaves_the_encoder_half_of_the_edges():
    run = relkg.train("family", "rgcn-distmult", batch_size=10_000, epochs=1, hidden_channels=8)
    objective = trainer_of(run).objective
    seen, encode = [], run.model.encode
    run.model.encode = lambda graph: seen.append(len(graph.triples)) or encode(graph)
    objective.loss(objective.draw(objective.batches()[0]))
    assert seen[0] > 0.49 * len(run.graph.train)
