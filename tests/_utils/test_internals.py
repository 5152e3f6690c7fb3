"""Each private API of torch and PyG that we use. A failure here means that it has changed."""

import pickletools
import re
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import MessagePassing

import pyg_relkg
from pyg_relkg._utils import torch_internals
from pyg_relkg._utils.pyg_internals import MessagePassingMixin


class PlainMessagePassing(MessagePassingMixin, MessagePassing):
    pass


def test_torch_gives_the_rows_of_an_uncoalesced_gradient():
    grad = torch.sparse_coo_tensor([[2, 0, 2]], [[1.0], [2], [3]], (3, 1), check_invariants=True)
    rows, values = torch_internals.sparse_rows(grad)
    assert rows.tolist() == [2, 0, 2] and values.flatten().tolist() == [1, 2, 3]


def test_torchs_embedding_bag_gives_the_dots_of_entries():
    left, right = torch.randn(3, 4), torch.randn(5, 4)
    row, col, ptr = map(torch.tensor, ([0, 0, 2], [1, 4, 1], [0, 2, 2, 3]))
    found = torch_internals.entry_dots(left, right, row, col, ptr)
    assert_close(found, (left[row] * right[col]).sum(1))


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_torch_keeps_a_modules_hooks(kind):
    module = torch.nn.Identity()
    assert not torch_internals.has_forward_hooks(module)
    getattr(module, f"register_{kind}")(print)
    assert torch_internals.has_forward_hooks(module)


def test_torch_counts_updates_in_place():
    module = torch.nn.Linear(2, 2)
    before = torch_internals.weights_version(module, [])
    assert torch_internals.weights_version(module, []) == before
    module.load_state_dict(module.state_dict())
    assert torch_internals.weights_version(module, []) != before


def test_torch_pickles_tensors_through_the_function_that_we_allow():
    torch.save(torch.ones(1), file := BytesIO())
    with ZipFile(file) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith(".pkl")))
    names = [argument for _, argument, _ in pickletools.genops(pickled)]
    assert f"torch._utils {torch_internals.rebuild_tensor.__name__}" in names


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "message_and_aggregate"])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_pyg_keeps_a_layers_hooks(step, kind):
    layer = PlainMessagePassing()
    assert not layer.has_hooks(step)
    getattr(layer, f"register_{step}_{kind}")(print)
    assert layer.has_hooks(step)


def test_torch_has_onednns_product_and_knows_the_cpu():
    x, weight = torch.randn(3, 4), torch.randn(5, 4)
    if torch.backends.mkldnn.is_available():
        assert_close(torch_internals.onednn_linear(x, weight), x @ weight.T)
    if (info := Path("/proc/cpuinfo")).exists():
        assert torch_internals.cpu_has_bfloat16() == ("avx512_bf16" in info.read_text())
        if torch.__version__ >= "2.13":
            is_amds = all(word in info.read_text() for word in ("AuthenticAMD", "avx512f"))
            assert torch_internals.mkl_ignores_avx512() == is_amds


def test_pyg_keeps_an_explainers_mask():
    layer = PlainMessagePassing()
    assert layer.explanation_mask() is None
    set_masks(layer, torch.zeros(2), torch.tensor([[0, 1], [1, 0]]))
    assert layer.explanation_mask().tolist() == [0.5, 0.5]


def test_pyg_collects_arguments_and_leaves_propagate_alone():
    class Layer(PlainMessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x, gain=3)

        def message(self, x_j, call):
            return call["gain"] * x_j

    layer = Layer()
    assert layer.argument_names("message") == ["x_j", "call"]
    assert layer(torch.ones(2, 1), torch.tensor([[0], [1]])).flatten().tolist() == [0, 3]
    assert Layer.propagate is MessagePassing.propagate
    assert hasattr(MessagePassing, "_set_jittable_templates")


def test_no_other_module_reaches_for_a_private_name():
    # torch documents the two `state_dict` methods as ones to override.
    ours = r"(?<!self)(?<!super\(\))(?<!pyg_relkg)(?<![\"' ])"
    private = re.compile(ours + r"\._(?!_|replace|asdict|save_to_state|load_from_state)\w+")
    for path in Path(pyg_relkg.__file__).parent.rglob("*.py"):
        code = re.sub(r'"[^"\n]*"', "", path.read_text())
        assert path.stem.endswith("_internals") or not private.findall(code), path
