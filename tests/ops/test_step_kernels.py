"""The kernels of an embedding's step and of the layer's plan, against their definitions."""

import inspect

import pytest
import torch
from torch.testing import assert_close

from pyg_relkg.ops import dispatch
from pyg_relkg.ops.basic import pointers
from pyg_relkg.ops.buckets import into_buckets
from pyg_relkg.ops.embedding import gather
from pyg_relkg.ops.embedding.blocks import Blocks, block_products
from pyg_relkg.ops.embedding.complex import complex_product
from pyg_relkg.ops.embedding.descent import Rule, descend_rows
from pyg_relkg.ops.embedding.gather import Lookup, gather_rows
from pyg_relkg.ops.relational import bags
from pyg_relkg.ops.search import count_between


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


@pytest.mark.parametrize("kind", ["dot", "exact dot", "distance"])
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


def test_counting_within_groups():
    keys, group = torch.randint(500, (300,)).sort().values, torch.randint(12, (80,))
    low, high = 50 * group + torch.randint(51, (2, 80)).sort(0).values
    expected = ((low[:, None] <= keys) & (keys < high[:, None])).sum(1)
    for function in count_between, inspect.unwrap(count_between):
        assert function(keys, pointers(keys // 50, 12), group, low, high).equal(expected)
