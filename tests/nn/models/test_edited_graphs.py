"""What is built from a graph follows edits in place."""

import copy
from dataclasses import replace

import pytest
import torch

from pyg_relkg.neighbors import WATCHED, MessageGraph
from pyg_relkg.nn.models.paths.graph import PathGraph
from tests.nn.models.test_path_net import (
    NODES,
    assert_close,
    random_graph,
    random_queries,
    tight_model,
)

EDITS = {
    "tails": lambda graph: graph.triples.tail[:50].fill_(3),
    "relations": lambda graph: graph.triples.rel.zero_(),
    "by NumPy": lambda graph: graph.triples.head.numpy()[7:8].fill(NODES - 1),
    "by .data": lambda graph: graph.triples.tail.data[:50].fill_(3),
    "types": lambda graph: graph.node_type[150:].fill_(0),
    "features": lambda graph: graph.features[0][:20].mul_(-3),
    "other features": lambda graph: graph.features.update({0: torch.randn(100, 2)}),
}


def anew(graph):
    parts = copy.deepcopy((graph.triples, graph.node_type, graph.features))
    return MessageGraph(parts[0], graph.num_nodes, graph.num_relations, *parts[1:])


@pytest.mark.parametrize("edit", EDITS)
def test_a_path_model_sees_an_edit(edit):
    features = {0: torch.randn(100, 2).double()}
    graph = replace(random_graph(), node_type=torch.arange(NODES) // 100, features=features)
    graph.triples.head[7] = 0
    model = tight_model(num_node_types=2, feature_channels={0: 2}).eval()
    queries = random_queries(graph)
    before = model(graph, *queries)
    EDITS[edit](graph)
    assert_close(after := model(graph, *queries), model(anew(graph), *queries))
    assert not torch.equal(before, after)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_one_edit_of_a_large_graph_is_seen_and_nothing_else_rebuilds(mode):
    with mode():
        graph = random_graph(size=3 * WATCHED)
        graph = replace(graph, features={0: torch.full((NODES, 1), torch.nan)})
        index, sampler = PathGraph.of(graph), graph.sampler
        assert PathGraph.of(graph) is index and graph.sampler is sampler
        graph.triples.tail[1] = (graph.triples.tail[1] + 1) % NODES
        assert PathGraph.of(graph) is not index
        nodes = graph.triples.tail[1:2]
        edges = [each.sampler(nodes, [-1]).edges[0].stack() for each in (graph, anew(graph))]
        assert torch.equal(*edges)
