"""The layers on the batches of PyG's own loaders."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import typing
from torch_geometric.loader import NeighborLoader, NodeLoader
from torch_geometric.sampler import BaseSampler, SamplerOutput
from torch_geometric.utils import k_hop_subgraph

import pyg_relkg as relkg
from pyg_relkg.nn import RGCN, HeteroRGCNConv

needs_sampler = pytest.mark.skipif(
    not (typing.WITH_PYG_LIB or typing.WITH_TORCH_SPARSE),
    reason="NeighborLoader needs pyg-lib or torch-sparse",
)


def graph():
    facts = [(f"u{i % 17}", f"r.{i % 3}", f"i{i * i % 23}", "user", "item") for i in range(40)]
    facts += [(f"i{i % 11}", "r.0", f"u{i}", "item", "user") for i in range(12)]
    return relkg.read_triples(facts, columns=[1, 2, 3, 4, 5], header=False)


class TwoHops(BaseSampler):
    """Stands in for the compiled sampler under ``NodeLoader``, which ``NeighborLoader`` extends."""

    sample_from_edges = None

    def __init__(self, data):
        self.data = data

    def sample_from_nodes(self, index):
        seeds, edges = index.node, self.data.edge_index
        nodes, _, _, kept = k_hop_subgraph(seeds, 2, edges, num_nodes=self.data.num_nodes)
        nodes = torch.cat([seeds, nodes[~torch.isin(nodes, seeds)].flip(0)])
        position = (
            torch.empty(self.data.num_nodes).long().index_copy(0, nodes, torch.arange(len(nodes)))
        )
        row, col = position[edges[:, kept]]
        return SamplerOutput(nodes, row, col, kept.nonzero()[:, 0], metadata=(index.input_id, None))


@pytest.mark.parametrize("featureless", [False, True])
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_sampler)])
def test_homogeneous_batches(featureless, compiled):
    data = relkg.to_relational(graph(), add_reverse=True)
    data.x = torch.randn(data.num_nodes, 4)
    model = RGCN(data.num_nodes if featureless else 4, 5, 2, data.num_relations, num_bases=2)
    whole = model(None if featureless else data.x, data.edge_index, data.edge_type)
    loader = NodeLoader(data, TwoHops(data), batch_size=3, shuffle=True)
    if compiled:
        loader = NeighborLoader(data, [-1, -1], batch_size=3, shuffle=True)
    for batch in loader:
        out = model(batch.n_id if featureless else batch.x, batch.edge_index, batch.edge_type)
        assert_close(out[: batch.batch_size], whole[batch.n_id[: batch.batch_size]])


@needs_sampler
def test_heterogeneous_batches():
    data = graph()
    conv = HeteroRGCNConv(4, 5, data.metadata(), num_nodes=data.num_nodes_dict)
    whole = conv(None, data.edge_index_dict)["user"]
    for batch in NeighborLoader(data, [-1], input_nodes="user", batch_size=3, shuffle=True):
        seeds = batch["user"].n_id[: batch["user"].batch_size]
        out = conv(batch.n_id_dict, batch.edge_index_dict)["user"]
        assert_close(out[: len(seeds)], whole[seeds])
