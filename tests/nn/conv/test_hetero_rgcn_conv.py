import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import to_hetero

from pyg_relkg.nn import RGCN, HeteroRGCNConv

SIZES = {"drug": 5, "gene": 7, "lab": 3}
EDGE_TYPES = [("drug", "binds", "gene"), ("gene", "binds", "gene"), ("lab", "makes", "drug")]
METADATA = list(SIZES), EDGE_TYPES


def inputs():
    edges = {
        key: torch.stack([torch.randint(SIZES[end], (15,)) for end in key[::2]])
        for key in EDGE_TYPES
    }
    return {"drug": torch.randn(5, 6), "gene": torch.randn(7, 2)}, edges


@pytest.mark.parametrize("widths", [{"drug": 6, "gene": 2}, -1])
@pytest.mark.parametrize("num_bases", [None, 2])
def test_equals_a_mean_for_each_edge_type(widths, num_bases, layout):
    conv = HeteroRGCNConv(widths, 4, METADATA, num_bases, num_nodes={"lab": 3})
    torch.nn.init.normal_(conv.bias)
    xs, edges = inputs()
    out = conv(xs, dict(reversed(edges.items())))

    xs["lab"], inner = conv.embeddings["lab"].weight, conv.conv
    matrices = torch.einsum("rb,bio->rio", inner.comp, inner.weight) if num_bases else inner.weight
    expected = {t: conv.roots[i](xs[t]) + conv.bias[i] for i, t in enumerate(SIZES)}
    for matrix, ((src, _, dst), (u, v)) in zip(matrices, edges.items(), strict=True):
        for node in v.unique():
            expected[dst][node] += xs[src][u[v == node]].mean(0) @ matrix[: xs[src].size(1)]
    assert_close(out, expected)
    gradients = [
        torch.autograd.grad(sum(x.square().sum() for x in each.values()), list(conv.parameters()))
        for each in (out, expected)
    ]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_bad_input():
    xs, edges = inputs()
    with pytest.raises(ValueError, match="num_nodes"):
        HeteroRGCNConv(-1, 4, METADATA)(xs, edges)
    conv = HeteroRGCNConv({"drug": 6, "gene": 2}, 4, METADATA, num_nodes={"lab": 3})
    with pytest.raises(ValueError, match=r"\[nodes, 2\] for 'gene'"):
        conv(xs | {"gene": torch.randn(7, 3)}, edges)
    edges[EDGE_TYPES[0]][0, 0] = 5
    with pytest.raises(ValueError, match=r"range \[0, 4\] \(got 5\)"):
        conv(xs, edges)


def test_explainer():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = HeteroRGCNConv(-1, 4, METADATA)

        def forward(self, x_dict, edge_index_dict):
            return self.conv(x_dict, edge_index_dict)["gene"]

    xs, edges = inputs()
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(Model(), GNNExplainer(epochs=2), "model", config, edge_mask_type="object")
    explanation = explainer(xs | {"lab": torch.randn(3, 1)}, edges, index=1)
    for key in EDGE_TYPES[:2]:
        assert torch.equal(explanation[key].edge_mask > 0, edges[key][1] == 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_dtype_follows_the_features_and_bad_input_is_named(dtype):
    key, x = ("a", "to", "b"), {"a": torch.randn(3, 4, dtype=dtype)}
    conv = HeteroRGCNConv({"a": 4}, 2, (["a", "b"], [key]), num_nodes={"b": 3})
    edges = {key: torch.randint(3, (2, 5))}
    assert {out.dtype for out in conv(x, edges).values()} == {dtype}
    for arguments, match in [
        ((x, edges, {key: torch.ones(4)}), "one weight for each"),
        ((x, edges, {("a", "too", "b"): torch.ones(5)}), "too"),
        ((x, {key: edges[key].T}), r"\[2, edges\]"),
        ((x | {"b": torch.tensor([3])}, edges), "range"),
    ]:
        with pytest.raises(ValueError, match=match):
            conv(*arguments)


def test_to_hetero_points_to_this_layer():
    with pytest.raises(ValueError, match="Use HeteroRGCNConv"):
        to_hetero(RGCN(4, 4, 2, 1), (["a"], [("a", "r", "a")]))
