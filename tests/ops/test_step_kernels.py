"""The kernels of an embedding's step and of the layer's plan, against their definitions."""

import inspect

import pytest
import torch
from torch.testing import assert_close

from pyg_relkg.nn import ConvE, TuckER
from pyg_relkg.ops import bags, dispatch, gather, products
from pyg_relkg.ops import threads as threads_module
from pyg_relkg.ops.blocks import Blocks, block_products
from pyg_relkg.ops.buckets import into_buckets
from pyg_relkg.ops.complex import complex_product
from pyg_relkg.ops.descent import Rule, descend_rows
from pyg_relkg.ops.gather import Lookup, gather_rows
from pyg_relkg.ops.grouped import grouped_matmul


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request, monkeypatch):
    monkeypatch.setattr(dispatch, "LARGE", 0)
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def assert_kernel_is_definition(function, arguments, leaves, finish=lambda out: out):
    results = []
    for each in function, inspect.unwrap(function):
        out = finish(each(*arguments))
        outs = out if isinstance(out, tuple) else (out,)
        total = sum(part.sin().sum() for part in outs)
        grads = torch.autograd.grad(total, leaves)
        results.append((outs, [g.is_sparse for g in grads], [g.to_dense() for g in grads]))
    assert_close(*results, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(
    "power, rate, is_sparse", [(None, 0, True), (2, 0.3, False), (3, 0.3, True), (3, 0, False)]
)
def test_gathering(is_complex, power, rate, is_sparse, monkeypatch):
    tables = [(0.3 * torch.randn(30, 19)).requires_grad_() for _ in range(1 + is_complex)]
    ids, rows = torch.randint(30, (50,)).unique(return_inverse=True)
    lookup = Lookup(ids, torch.randint(3, ids.shape), rows, [20, 30, 0, 0])
    arguments = tables[0], tables[1] if is_complex else None, lookup, rate, power, is_sparse
    with torch.random.fork_rng():  # The definition gets the masks that the kernel is about to draw.
        is_kept = torch.cat(gather_rows(*arguments)[:-1]) != 0
    monkeypatch.setattr(gather, "dropout", lambda x, rate: x * is_kept / (1 - rate))
    assert_kernel_is_definition(gather_rows, arguments, tables)


def test_dropout_drops_its_share_of_each_channel_and_keeps_the_mean():
    table, ids = torch.ones(1, 8), torch.zeros(1).long()
    lookup = Lookup(ids, ids, ids.repeat(5000), [5000])
    rows, _ = gather_rows(table, None, lookup, 0.25, None, False)
    assert_close((rows == 0).float().mean(0), torch.full((8,), 0.25), atol=0.03, rtol=0)
    assert rows.mean() == pytest.approx(1, abs=0.02)
    assert (torch.corrcoef(rows.T) - torch.eye(8)).abs().max() < 0.06


@pytest.mark.parametrize("kind", ["dot", "distance"])
def test_block_products(kind):
    query, candidates = (torch.randn(n, 7, requires_grad=True) for n in (9, 12))
    blocks = Blocks([4, 1, 4], [2, 6, 4])
    is_used = torch.arange(6) < torch.tensor([2] * 4 + [6] + [4] * 4).unsqueeze(1)
    arguments = query, candidates, blocks, kind
    assert_kernel_is_definition(block_products, arguments, arguments[:2], lambda y: y[is_used])


@pytest.mark.parametrize("conjugate", [False, True])
def test_complex_product(conjugate):
    x, y = (torch.randn(5, 22, requires_grad=True) for _ in "xy")
    assert_kernel_is_definition(complex_product, (x, y, conjugate), [x, y])
    first, second = (torch.complex(*each.chunk(2, 1)) for each in (x, y))
    expected = (first.conj() if conjugate else first) * second
    assert_close(complex_product(x, y, conjugate), torch.cat([expected.real, expected.imag], 1))


@pytest.mark.parametrize("name, moments", [("adam", 2), ("adagrad", 1)])
def test_descent(name, moments):
    results = []
    for function in descend_rows, inspect.unwrap(descend_rows):
        torch.manual_seed(0)
        step, tables = torch.zeros(()), [torch.randn(9, 21), *torch.zeros(moments, 9, 21)]
        for _ in range(4):
            function(
                Rule(name, 0.1, 0.01), step, torch.randint(9, (6,)), torch.randn(6, 21), *tables
            )
        results.append((step, tables))
    assert_close(*results)


def test_counting_sort():
    key, value = torch.randint(8, (100,)), torch.arange(100).flip(0)
    arguments = key, value, 7, int((key < 7).sum())
    assert_close(into_buckets(*arguments), inspect.unwrap(into_buckets)(*arguments))


def test_long_bags_are_summed_in_short_pieces(monkeypatch):
    monkeypatch.setattr(bags, "LONGEST_BAG", 4)
    x, index, values = torch.randn(6, 3), torch.randint(6, (24,)), torch.randn(24)
    ptr = torch.tensor([0, 0, 1, 1, 20, 24, 24])
    expected, longest, plain = bags._bags(x, index, ptr, values), [], bags._bags
    monkeypatch.setattr(bags, "_bags", lambda *a: longest.append(a[2].diff().max()) or plain(*a))
    assert_close(bags._bags_in_pieces(x, index, ptr, values), expected)
    assert_close(bags.sum_large_bags(x, index, ptr, values), expected)
    assert longest[0] == 4 and longest[1] < 8


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_quick_products_round_only_where_the_cpu_has_bfloat16(has_bfloat16, monkeypatch):
    monkeypatch.setattr(products, "LEAST_COST", 0)
    monkeypatch.setattr(products, "cpu_has_bfloat16", lambda: has_bfloat16)
    a, b, out = torch.randn(37, 5).T, torch.randn(37, 9), torch.empty(5, 12)[:, :9]
    products.quick_product(a, b, out, True)
    error = (out - a.double() @ b.double()).abs().max()
    assert 1e-3 < error < 0.2 if has_bfloat16 else error < 1e-4


def test_ranking_products_keep_full_precision(monkeypatch):
    monkeypatch.setattr(products, "WIDE", 0)
    x, table = torch.randn(7, 100)[:, :50], torch.randn(300, 50)
    with torch.no_grad():
        assert_close(products.dot_products(x, table), (x.double() @ table.double().T).float())
    assert products.dot_products(x.requires_grad_(), table).requires_grad


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_threads_share_whole_products(mode, monkeypatch):
    monkeypatch.setattr(threads_module, "LEAST_MEAN_COST", 0)
    group = torch.cat([torch.randint(20, (100,)), torch.zeros(100).long()])
    x, weight = torch.randn(200, 6, requires_grad=True), torch.randn(20, 6, 4, requires_grad=True)
    expected = (x.unsqueeze(1) @ weight[group]).squeeze(1)
    with mode():
        assert_close(found := grouped_matmul(x, weight, group), expected)
    if found.requires_grad:
        assert_close(*(torch.autograd.grad(y.sin().sum(), [x, weight]) for y in (found, expected)))


@pytest.mark.parametrize("cls", [ConvE, TuckER])
def test_heads_round_only_while_they_train(cls, monkeypatch):
    head, x = cls(9, 50, 64, query_dropout=0.0), torch.randn(200, 65)
    x, rel = x[:, : head.entity_channels], torch.arange(200) % 100

    def change(training):
        found = []
        for has_bfloat16 in False, True:
            monkeypatch.setattr(products, "cpu_has_bfloat16", lambda has=has_bfloat16: has)
            found.append(head.train(training).query(x, rel))
        assert found[1].dtype == torch.float32
        return (found[0] - found[1]).abs().max() / found[0].abs().max()

    assert 0 < change(True) < 0.03
    assert change(False) == 0


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("turn_a, turn_b", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_onednn_multiplies_any_layout_in_full_precision(turn_a, turn_b, monkeypatch):
    monkeypatch.setattr(products, "mkl_ignores_avx512", lambda: True)
    monkeypatch.setattr(products, "ONEDNN_COST", 0)
    a, b, out = torch.randn(250, 250), torch.randn(250, 260)[:, :250], torch.empty(250, 250)
    for right in b, b.contiguous():
        left, right = a.T if turn_a else a, right.T if turn_b else right
        expected = left.double() @ right.double()
        with monkeypatch.context() as patch:
            patch.setattr(torch, "mm", None)
            products.quick_product(left, right, out)
        assert (out - expected).abs().max() < 2e-4
