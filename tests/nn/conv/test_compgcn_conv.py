import pytest
import torch
from torch.testing import assert_close

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn import CompGCN, CompGCNConv, DistMult, LinkPredictor
from pyg_relkg.triples import Triples

COMPOSE = {
    "mult": torch.mul,
    "sub": torch.sub,
    "corr": lambda x, z: torch.stack([x @ z.roll(-k) for k in range(len(x))]),
}


@pytest.mark.parametrize("composition", COMPOSE)
@pytest.mark.parametrize("width, fuse", [(5, True), (6, True), (6, False)])
def test_equals_its_formula(composition, width, fuse, layout):
    conv, compose = CompGCNConv(width, 3, 4, composition).double(), COMPOSE[composition]
    conv.fuse, conv.bias.data = fuse, torch.randn(3).double()
    x, z, weight = (torch.randn(n).double().requires_grad_() for n in ((7, width), (4, width), 30))
    edge_index, edge_type = torch.randint(6, (2, 30)), torch.randint(4, (30,))
    rows = [compose(own, conv.root_rel[0]) @ conv.root for own in x]
    for (u, v), r, scale in zip(edge_index.T, edge_type, weight, strict=True):
        count = ((edge_index[1] == v) & (edge_type // 2 == r // 2)).sum()
        rows[v] = rows[v] + scale / count * compose(x[u], z[r]) @ conv.weight[r // 2]
    results = []
    expected = torch.stack(rows) / 3 + conv.bias, z @ conv.rel_weight
    for outs in conv(x, edge_index, edge_type, z, weight), expected:
        total = sum(out.sin().sum() for out in outs)
        results.append((outs, torch.autograd.grad(total, [x, z, weight, *conv.parameters()])))
    assert_close(*results)


def test_the_head_scores_with_the_encoders_relations():
    model = LinkPredictor(DistMult(7, 2, 6, learn_reverse=True), CompGCN(6, 6, 2, 4))
    torch.nn.init.normal_(model.relation_lin.weight)
    graph = MessageGraph(Triples(*torch.randint(2, (3, 9)) * torch.tensor([[3], [1], [5]])), 7, 2)
    first, second = model.encoder.convs
    given = model.encoder.rel_emb.weight @ first.rel_weight @ second.rel_weight
    rel, z = model.head.rel_emb.weight + given @ model.relation_lin.weight.T, model.encode(graph)
    ids = torch.arange(4)
    assert_close(model.bind(graph)(ids, ids), z[:4] * rel @ z.T)
    assert model.head.relation_shift is None


def test_a_sampled_hub_keeps_its_mean():
    spokes = torch.arange(1, 101)
    sampler = MessageGraph(Triples(spokes, spokes - 1, 0 * spokes), 101, 100).sampler
    model, x = CompGCN(4, 4, 1, 200).eval(), torch.ones(101, 4)
    torch.nn.init.ones_(model.rel_emb.weight)  # So that all messages are alike.
    subgraph = sampler(torch.tensor([0]), [1])
    assert_close(
        model.forward_sampled(x[subgraph.nodes], subgraph), model.inference(x, sampler)[:1]
    )
