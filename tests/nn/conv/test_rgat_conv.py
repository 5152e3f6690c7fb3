import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from pyg_relkg.nn import RGATConv
from tests.nn.conv.test_rgcn_conv import Watch

MULTIPLY = {"attention_mode": "multiplicative-self-attention"}
OPTIONS = [
    {},
    {"heads": 3, "attention_mechanism": "within-relation"},
    {"heads": 2, "dim": 3, "concat": False, "edge_dim": 2, **MULTIPLY},
    {"heads": 2, "num_bases": 2, "edge_dim": 1, "bias": False},
    {"heads": 3, "num_blocks": 2, "flow": "target_to_source"},
    {"aggr": "max", "mod": "scaled"},
    *({"mod": mod, "heads": 2} for mod in ("additive", "scaled", "f-additive", "f-scaled")),
    *({"mod": mod, "dim": 2, **MULTIPLY} for mod in ("additive", "scaled")),
]


def graph(nodes=9, edges=50):
    return torch.randint(nodes - 1, (2, edges)), torch.randint(4, (edges,))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("fuse", [True, False])
def test_equals_pyg_in_values_and_gradients(options, fuse, layout):
    ours, theirs = (cls(6, 4, 5, **options).double() for cls in (RGATConv, pyg.RGATConv))
    for weight in ours.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    theirs.load_state_dict(ours.state_dict())
    ours.load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    ours.fuse, edges, x = fuse, graph(), torch.randn(9, 6).double().requires_grad_()
    attr = torch.randn(50, ours.edge_dim).double().squeeze(1) if ours.edge_dim else None
    results = []
    for conv in ours, theirs:
        out, (index, alpha) = conv(x, *edges, attr, return_attention_weights=True)
        inputs = [x, *dict(sorted(conv.named_parameters())).values()]
        total = out.sin().sum() + alpha.sin().sum()
        results.append((out, index, alpha, torch.autograd.grad(total, inputs, allow_unused=True)))
    assert_close(*results)


def test_equals_its_formula_on_a_bipartite_graph():
    conv, sources, targets = RGATConv(6, 4, 5), torch.randn(9, 6), torch.randn(8, 6)
    (src, dst), rel = edges = graph()
    values, own = (
        torch.einsum("ei,eio->eo", x, conv.weight[rel]) for x in (sources[src], targets[dst])
    )
    weight = torch.nn.functional.leaky_relu(own @ conv.q + values @ conv.k, 0.2).exp()
    shares = weight.T * (dst == torch.arange(8).unsqueeze(1))
    expected = shares / shares.sum(1, keepdim=True).clamp(min=1e-9) @ values
    assert_close(conv((sources, targets), *edges), expected)
    assert copy.deepcopy(conv)._plan is None


def test_every_parameter_is_initialised():
    conv = RGATConv(6, 4, 5, num_bases=2, edge_dim=3, mod="scaled")
    for weight in conv.parameters():
        weight.data.fill_(torch.nan)
    conv.reset_parameters()
    assert all(weight.isfinite().all() for weight in conv.parameters())


def test_no_vector_is_built_for_each_edge():
    conv, x, edges = RGATConv(32, 32, 4), torch.randn(50, 32), graph(50, 20_000)
    with Watch() as watch:
        conv(x, *edges).sum().backward()
    assert watch.largest < 20_000 * 32 / 4


def test_autocast_dropout_no_edges_and_bad_input():
    conv, x, (edge_index, edge_type) = RGATConv(6, 4, 5, dropout=0.5), torch.randn(9, 6), graph()
    assert not torch.equal(conv(x, edge_index, edge_type), conv.eval()(x, edge_index, edge_type))
    with torch.autocast("cpu"):
        half = conv(x, edge_index, edge_type)
    assert half.dtype == torch.bfloat16
    assert_close(half.float(), conv(x, edge_index, edge_type), atol=0.1, rtol=0.1)
    assert conv(x, edge_index[:, :0], edge_type[:0]).equal(torch.zeros(9, 4))
    with pytest.raises(ValueError, match=r"'edge_type' in the range \[0, 4\]"):
        conv(x, edge_index, edge_type + 2)
    with pytest.raises(ValueError, match="edge_dim"):
        conv(x, edge_index, edge_type, torch.randn(50, 2))
