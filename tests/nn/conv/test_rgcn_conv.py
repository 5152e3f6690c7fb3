import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import softmax

from pyg_relkg.nn import RGCN, FastRGCNConv, RGCNConv
from pyg_relkg.ops import basic
from pyg_relkg.ops.matmul import grouped, products
from pyg_relkg.ops.relational import bags

FORMS = [{}, {"num_bases": 3}, {"num_blocks": 2}]
forms = pytest.mark.parametrize("form", FORMS, ids=["full", "bases", "blocks"])
aggrs = pytest.mark.parametrize("aggr", ["mean", "add", "max"])


def graph(sources=9, targets=9, edges=60, relations=5):
    """Relation 0 fans out, 1 fans in, and the last is unused."""
    src, dst = torch.randint(sources, (edges,)), torch.randint(targets, (edges,))
    rel = torch.randint(relations - 1, (edges,))
    return torch.stack([src.where(rel != 0, 0), dst.where(rel != 1, 0)]), rel


def layer(*arguments, cls=RGCNConv, **options):
    conv = cls(*arguments, **options).double()
    if conv.bias is not None:
        torch.nn.init.normal_(conv.bias)
    return conv


def features(*shape):
    return torch.randn(*shape, dtype=torch.double, requires_grad=True)


def dense(conv, x, edge_index, edge_type, weight=None, normalise=True):
    """The formula, written out with one adjacency matrix for each relation."""
    out = x @ conv.root + conv.bias
    weight = x.new_ones(len(edge_type)) if weight is None else weight
    for r in range(conv.num_relations):
        if conv.num_bases:
            matrix = sum(a * basis for a, basis in zip(conv.comp[r], conv.weight, strict=True))
        else:
            matrix = torch.block_diag(*conv.weight[r]) if conv.num_blocks else conv.weight[r]
        src, dst = edge_index[:, edge_type == r]
        adjacency = x.new_zeros(len(x), len(x)).index_put((dst, src), weight[edge_type == r], True)
        count = dst.bincount(minlength=len(x)).clamp(min=1).unsqueeze(1) if normalise else 1
        out = out + adjacency @ x @ matrix / count
    return out


def assert_same(ours, theirs, our_inputs, their_inputs=None):
    assert_close(ours, theirs)
    seed = torch.randn_like(ours)
    expected = torch.autograd.grad(theirs, list(their_inputs or our_inputs), seed)
    assert_close(torch.autograd.grad(ours, list(our_inputs), seed), expected)


@forms
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_equals_the_dense_formula(form, fuse, seed, layout):
    torch.manual_seed(seed)
    nodes, edges, relations = (int(torch.randint(2, high, ())) for high in (30, 200, 9))
    conv, x = layer(4, 6, relations, **form), features(nodes, 4)
    conv.fuse = fuse
    edges = graph(nodes, nodes, edges, relations)
    assert_same(conv(x, *edges), dense(conv, x, *edges), [x, *conv.parameters()])


@pytest.mark.parametrize("width, blocks", [(40, 20), (48, 2), (35, 7), (12, 1)])
def test_merged_blocks_and_chunked_sums(width, blocks, layout, monkeypatch):
    monkeypatch.setattr(products, "LEAST_COST", 0)
    for module in basic, bags:
        monkeypatch.setattr(module, "HUGE_BYTES", 1024)
    conv, x, edges = (
        layer(width, width, 5, num_blocks=blocks),
        features(40, width),
        graph(40, 40, 300),
    )
    assert_same(conv(x, *edges), dense(conv, x, *edges), [x, *conv.parameters()])


@forms
@aggrs
@pytest.mark.parametrize(
    "options", [{}, {"root_weight": False, "bias": False}, {"flow": "target_to_source"}]
)
def test_equals_pyg_with_its_weights(form, aggr, options, layout):
    theirs = layer(4, 6, 5, cls=pyg.RGCNConv, aggr=aggr, **form, **options)
    ours = layer(4, 6, 5, aggr=aggr, **form, **options)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    x, edges = features(9, 4), graph()
    assert repr(ours) == repr(theirs)
    assert_same(
        ours(x, *edges), theirs(x, *edges), [x, *ours.parameters()], [x, *theirs.parameters()]
    )


@forms
def test_same_seed_gives_pygs_weights(form):
    weights = []
    for cls in FastRGCNConv, pyg.RGCNConv:
        torch.manual_seed(1)
        weights.append(cls(4, 6, 5, **form).state_dict())
    assert_close(*weights)


@forms
@aggrs
def test_bipartite(form, aggr, layout):
    ours, theirs = (layer((4, 3), 6, 5, cls=c, aggr=aggr, **form) for c in (RGCNConv, pyg.RGCNConv))
    ours.load_state_dict(theirs.state_dict())
    x, edges = (features(9, 4), features(5, 3)), graph(9, 5)
    assert_same(ours(x, *edges), theirs(x, *edges), x)


@aggrs
@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("ids", [None, torch.tensor([11, 3, 3, 0, 7, 9, 1, 2, 5])])
def test_featureless(form, aggr, ids):
    ours, theirs = (layer(12, 6, 5, cls=c, aggr=aggr, **form) for c in (RGCNConv, pyg.RGCNConv))
    ours.load_state_dict(theirs.state_dict())
    edges = graph()
    assert_same(
        ours(ids, *edges), theirs(ids, *edges), ours.parameters(), list(theirs.parameters())
    )
    if aggr != "max":
        one_hot = torch.eye(12, dtype=torch.double)[slice(None) if ids is None else ids]
        assert_close(ours(ids, *edges), ours(one_hot, *edges))


class Watch(TorchDispatchMode):
    """Counts kernels, and notes the largest tensor."""

    calls = largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **(kwargs or {}))
        self.calls += 1
        if isinstance(out, torch.Tensor):
            self.largest = max(self.largest, out.numel())
        return out


@pytest.mark.parametrize("fuse", [True, False])
def test_featureless_bases_build_no_table_of_all_relations(fuse):
    conv, edges = RGCNConv(500, 8, 100, num_bases=2), graph(500, 500, 300, 100)
    conv.fuse = fuse
    with Watch() as watch:
        conv(None, *edges).sum().backward()
    assert watch.largest <= conv.weight.numel()


@forms
@aggrs
def test_kernel_count_on_accelerators_ignores_relations(form, aggr, monkeypatch):
    monkeypatch.setattr(grouped, "use_tiles", lambda device: True)
    monkeypatch.setattr("pyg_relkg.ops.relational.dense.MAX_MESSAGE_ELEMENTS", 0)
    calls = []
    for relations in 4, 400:
        conv, edges = RGCNConv(4, 4, relations, aggr=aggr, **form), graph(50, 50, 2000, relations)
        with Watch() as watch:
            conv(torch.randn(50, 4, requires_grad=True), *edges).sum().backward()
        calls.append(watch.calls)
    assert calls[1] <= calls[0] + 2  # A reshape copies or not, depending on the tile's size.


@forms
@aggrs
@pytest.mark.parametrize("nodes", [0, 3])
def test_no_edges(form, aggr, nodes, layout):
    conv, x = layer(4, 6, 5, aggr=aggr, **form), features(nodes, 4)
    out = conv(x, torch.empty(2, 0, dtype=torch.long), torch.empty(0, dtype=torch.long))
    assert_close(out, x @ conv.root + conv.bias)
    out.sum().backward()
    assert not conv.weight.grad.any()


@forms
@pytest.mark.parametrize("fuse", [True, False])
def test_edge_weight_and_own_normalisation(form, fuse, layout):
    conv, x, edges, weight = layer(4, 6, 5, **form), features(9, 4), graph(), features(60)
    conv.fuse = fuse
    assert_same(conv(x, *edges, weight), dense(conv, x, *edges, weight), [x, weight, conv.weight])
    expected = dense(conv, x, *edges, weight, normalise=False)
    assert_same(conv(x, *edges, edge_norm=weight), expected, [x, weight, conv.weight])


@pytest.mark.parametrize("form, ids", [*((form, False) for form in FORMS), (FORMS[1], True)])
def test_second_derivatives(form, ids, layout):
    conv, edges = layer(4, 2, 3, **form), graph(4, 4, 10, 3)
    names = [name for name, _ in conv.named_parameters()]

    def call(x, weight, *values):
        inputs = (None if ids else x, *edges, weight)
        return torch.func.functional_call(conv, dict(zip(names, values, strict=True)), inputs)

    inputs = features(4, 4), features(10), *conv.parameters()
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


@forms
@aggrs
def test_dtype_follows_the_input(form, aggr, layout):
    conv, x, (edge_index, edge_type) = (
        RGCNConv(4, 6, 5, aggr=aggr, **form),
        torch.randn(9, 4),
        graph(),
    )
    expected = conv(x, edge_index, edge_type)
    assert_close(conv(x, edge_index.int(), edge_type.int()), expected)
    with torch.autocast("cpu", torch.bfloat16):
        outs = [(torch.bfloat16, conv(x, edge_index, edge_type))]
    for dtype in torch.bfloat16, torch.float16, torch.float64:
        outs.append((dtype, copy.deepcopy(conv).to(dtype)(x.to(dtype), edge_index, edge_type)))
    for dtype, out in outs:
        assert out.dtype == dtype
        assert_close(out.float(), expected, atol=0.2, rtol=0.05)
        out.sum().backward()
    assert conv.weight.grad.dtype == torch.float32


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("bad", [-1, 5])
def test_ids_out_of_range(fuse, bad, layout):
    conv, (edge_index, edge_type) = RGCNConv(4, 6, 5), graph(5, 5)
    conv.fuse = fuse
    with pytest.raises(ValueError, match=rf"'edge_type' in the range \[0, 4\] \(got {bad}\)"):
        conv(torch.randn(5, 4), edge_index, edge_type.index_fill(0, torch.tensor(3), bad))
    with pytest.raises(ValueError, match=rf"'edge_index' in the range \[0, 4\] \(got {bad}\)"):
        conv(torch.randn(5, 4), edge_index.index_fill(1, torch.tensor(3), bad), edge_type)


def test_what_is_not_served_says_so():
    x, (edge_index, edge_type) = torch.randn(9, 4), graph()
    adjacency = torch.sparse_coo_tensor(edge_index, edge_type, (9, 9), check_invariants=True)
    for match, call in {
        "aggr": lambda: RGCNConv(4, 6, 5, aggr="std"),
        "at most one": lambda: RGCNConv(4, 6, 5, 2, 2),
        "divide": lambda: RGCNConv(4, 6, 5, num_blocks=4),
        "sparse": lambda: RGCNConv(4, 6, 5)(x, adjacency, edge_type),
        "edge_type": lambda: RGCNConv(4, 6, 5)(x, edge_index),
        "one value for each": lambda: RGCNConv(4, 6, 5)(x, edge_index, edge_type[1:]),
        r"\[nodes, 3\]": lambda: RGCNConv(3, 6, 5)(x, edge_index, edge_type),
        "needs node features": lambda: RGCNConv(10, 6, 5, num_blocks=2)(
            None, edge_index, edge_type
        ),
    }.items():
        with pytest.raises(ValueError, match=match):
            call()


@forms
def test_reset_overwrites_everything(form):
    model = RGCN(4, 6, 2, 5, act="prelu", **form)
    for parameter in model.parameters():
        parameter.data.fill_(torch.nan)
    model.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in model.parameters())


@forms
def test_lazy_width(form):
    conv, x, edges = RGCNConv(-1, 6, 5, **form), torch.randn(9, 4), graph()
    other = copy.deepcopy(conv)
    other.load_state_dict(conv.state_dict())
    with torch.inference_mode():
        expected = conv(x, *edges)
    conv(x, *edges).sum().backward()
    for target in other, pyg.RGCNConv(4, 6, 5, **form):
        target.load_state_dict(conv.state_dict())
        assert_close(target(x, *edges), expected)


def test_edge_index_class_and_sorted_edges():
    conv, x, (edge_index, edge_type) = layer(4, 6, 5, is_sorted=True), features(9, 4), graph()
    wrapped, order = EdgeIndex(edge_index, sparse_size=(9, 9)).sort_by("col")
    assert_close(conv(x, wrapped, edge_type[order]), dense(conv, x, edge_index, edge_type))


def test_two_graphs_before_backward_and_edits_in_place(layout):
    conv, x, first, second = layer(4, 6, 5), features(9, 4), graph(), graph()
    ours, expected = (
        conv(x, *first) * conv(x, *second),
        dense(conv, x, *first) * dense(conv, x, *second),
    )
    second[0].numpy()[0] = 3  # Not even the version counter sees this.
    assert_same(ours, expected, [x, conv.weight])
    assert_close(conv(x, *second), dense(conv, x, *second))


def test_layers_share_a_plan_that_is_never_saved(monkeypatch):
    monkeypatch.setattr("pyg_relkg.ops.relational.dense.MAX_MESSAGE_ELEMENTS", 0)
    model, x, edges = RGCN(4, 4, 2, 5), torch.randn(9, 4), graph()
    with torch.inference_mode():
        expected = model(x, *edges)
    model(x, *edges).sum().backward()
    assert model.convs[0]._plan is model.convs[1]._plan is not None
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert twin.convs[0]._plan is None
        assert_close(twin(x, *edges), expected)


def test_compile():
    model, x, edges = RGCN(4, 6, 2, 5).double(), features(9, 4), graph()
    compiled = torch.compile(model, backend="aot_eager")
    for each in edges, graph(edges=33):
        assert_same(compiled(x, *each), model(x, *each), [x, *model.parameters()])


def test_sequential_and_batches():
    conv = RGCNConv(4, 6, 5)
    model = pyg.Sequential(
        "x, edge_index, edge_type", [(conv, "x, edge_index, edge_type -> x"), torch.nn.ReLU()]
    )
    graphs = [(torch.randn(n, 4), *graph(n, n, 3 * n)) for n in (3, 8, 5)]
    batch = Batch.from_data_list([Data(x, edges, edge_type=rel) for x, edges, rel in graphs])
    expected = torch.cat([conv(*each).relu() for each in graphs])
    assert_close(model(batch.x, batch.edge_index, batch.edge_type), expected)


def test_hooks():
    conv, x, (edge_index, edge_type) = layer(4, 6, 5), features(9, 4), graph()
    seen = []
    conv.register_message_and_aggregate_forward_hook(lambda _, given, __: seen.append(given[0]))
    conv(x, edge_index, edge_type)
    with conv.register_propagate_forward_hook(lambda _, inputs, __: seen.append(inputs[0])):
        conv(x, edge_index, edge_type)
    assert sorted(seen[0].T.tolist()) == sorted(edge_index.T.tolist())
    assert torch.equal(seen[1], edge_index)

    weight = features(60)
    with conv.register_message_forward_hook(lambda _, __, out: out * weight.unsqueeze(1)):
        assert_close(conv(x, edge_index, edge_type), dense(conv, x, edge_index, edge_type, weight))

    def first_ten(_, inputs):
        return inputs[0][:, :10], inputs[1], inputs[2] | {"edge_type": edge_type[:10]}

    with conv.register_propagate_forward_pre_hook(first_ten):
        assert_close(
            conv(x, edge_index, edge_type), dense(conv, x, edge_index[:, :10], edge_type[:10])
        )


def test_subclass_with_its_own_message():
    class Gated(RGCNConv):
        def message(self, x_j, x_i, edge_type):
            return x_j * (x_i[:, :1] + edge_type.unsqueeze(1))

    conv, x, (edge_index, edge_type) = layer(4, 6, 5, cls=Gated), features(9, 4), graph()
    expected = dense(conv, x, edge_index, edge_type, x[edge_index[1], 0] + edge_type)
    assert_same(conv(x, edge_index, edge_type), expected, [x, conv.weight])


@pytest.mark.parametrize("subclass_first", [False, True])
@pytest.mark.parametrize("featureless", [False, True])
def test_explanation_masks_follow_the_callers_order(subclass_first, featureless):
    class Parent(RGCNConv):
        pass

    class Child(Parent):
        pass

    x, edges, mask = features(9, 9), graph(), features(60)
    x = torch.eye(9).double() if featureless else x
    for cls in [Child, Parent] if subclass_first else [Parent, Child]:
        conv = layer(9, 6, 5, cls=cls)
        set_masks(conv, mask, edges[0], apply_sigmoid=False)
        assert_same(conv(None if featureless else x, *edges), dense(conv, x, *edges, mask), [mask])
        clear_masks(conv)
        assert_close(conv(x, *edges), dense(conv, x, *edges))


def test_gnn_explainer_marks_only_edges_that_reach_the_node():
    model, x, (edge_index, edge_type) = RGCN(4, 3, 1, 5), torch.randn(9, 4), graph()
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=3), "model", config, edge_mask_type="object")
    mask = explainer(x, edge_index, edge_type=edge_type, index=2).edge_mask
    assert torch.equal(mask > 0, edge_index[1] == 2)


@aggrs
def test_same_with_and_without_torch_scatter(aggr, monkeypatch):
    scatter = pytest.importorskip("torch_scatter").scatter
    conv, x, edges = layer(4, 6, 5, aggr=aggr), features(9, 4), graph()
    conv.fuse = False
    outs = [conv(x, *edges)]
    monkeypatch.setattr("torch_geometric.typing.WITH_TORCH_SCATTER", False)
    outs.append(conv(x, *edges))
    monkeypatch.setattr(
        "pyg_relkg.nn.conv.rgcn_conv.scatter", scatter
    )  # PyG takes it on GPUs only.
    outs.append(conv(x, *edges))
    assert_close(outs[1:], outs[:-1])


def test_stack_with_residual_and_dropout():
    model, x, edges = RGCN(4, 4, 2, 5, 3, 0.5, 0.5, residual=True).double(), features(9, 4), graph()
    hidden = dense(model.convs[0], x, *edges).relu() + x
    assert_close(model.eval()(x, *edges), dense(model.convs[1], hidden, *edges))
    model = RGCN(4, 4, 1, 5, edge_dropout=1.0).double()
    assert_close(model(x, *edges), x @ model.convs[0].root)


def test_dropout_keeps_the_mean():
    out = basic.dropout(torch.ones(301, 333), 0.3)
    assert out.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert (out == 0).float().mean() == pytest.approx(0.3, abs=0.01)


def subclasses(base):
    class Summed(base):
        def aggregate(self, inputs, index, ptr=None, dim_size=None):
            return super().aggregate(inputs, index, ptr, dim_size).square()

    class Updated(base):
        def update(self, inputs):
            return inputs.relu() + 1

    class Attentive(base):
        def message(self, x_j, index, size_i):
            return x_j * softmax(x_j, index, num_nodes=size_i)

    class Difference(base):
        def message(self, x_i, x_j):
            return x_j - x_i

    class Plain(base):
        def forward(self, x, edge_index, edge_type):
            x = self.root if x is None else x
            return self.propagate(edge_index, x=x, edge_type_ptr=None, size=(9, 9))

    return Summed, Updated, Attentive, Difference, Plain


@pytest.mark.parametrize("kind", range(5))
@pytest.mark.parametrize("form, featureless", [(f, False) for f in FORMS] + [({}, True)])
def test_subclasses_give_pygs_values(kind, form, featureless):
    sizes = 9 if featureless else 4, 6, 5
    ours, theirs = (
        layer(*sizes, cls=subclasses(c)[kind], **form) for c in (RGCNConv, pyg.RGCNConv)
    )
    ours.load_state_dict(theirs.state_dict())
    inputs = None if featureless else features(9, 4), *graph()
    assert_close(ours(*inputs), theirs(*inputs))


def test_fast_subclasses_and_torchscript_are_refused():
    class Fast(FastRGCNConv):
        def message(self, x_j, edge_type, edge_index_j):
            return x_j

    with pytest.raises(ValueError, match="FastRGCNConv"):
        Fast(4, 4, 5)
    with pytest.raises(NotImplementedError, match="compile"):
        torch.jit.script(layer(4, 4, 5))
    with pytest.raises(NotImplementedError, match="compile"):
        torch.jit.trace(layer(4, 4, 5), (features(9, 4), *graph()))


def test_a_lazy_layer_takes_only_its_width_from_what_fits():
    with pytest.raises(RuntimeError, match="size mismatch"):
        RGCNConv(-1, 4, 3).load_state_dict(RGCNConv(4, 4, 7).state_dict())
    conv = RGCNConv(-1, 4, 5)
    with pytest.raises(ValueError, match="channels"):
        conv(torch.randn(9), *graph())
    assert conv(torch.randn(9, 3), *graph()).shape == (9, 4)


def test_the_stack_checks_edges_before_it_drops_them():
    edge_index, edge_type = graph()
    with pytest.raises(ValueError, match="edge_type"):
        RGCN(4, 4, 2, 5, edge_dropout=0.1)(torch.randn(9, 4), edge_index, edge_type[:20])


def test_a_buffer_is_reused_only_after_its_last_view_is_gone():
    basic._SPARE.clear()
    like, size = torch.empty(0), basic.HUGE_BYTES
    view = basic.empty(like, size).fill_(1)[:5].numpy()
    address = view.ctypes.data
    other = basic.empty(like, size).fill_(2)
    assert other.data_ptr() != address and view.tolist() == [1] * 5
    del view
    assert basic.empty(like, size).data_ptr() == address
