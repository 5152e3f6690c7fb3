"""Both routes of `multiply`, against products in float64."""

import random

import pytest
import torch
from torch.testing import assert_close

from pyg_relkg.nn import ConvE, TransE, TransR, TuckER
from pyg_relkg.ops.cpu import threads as threads_module
from pyg_relkg.ops.embedding.blocks import Blocks
from pyg_relkg.ops.matmul import products, products_kernel
from pyg_relkg.ops.matmul.grouped import grouped_matmul, matmul
from pyg_relkg.ops.matmul.matrices import Runs
from pyg_relkg.ops.matmul.products import multiply

# Around the sizes of a register, a tile, a panel and a task.
SIZES = 0, 1, 2, 5, 6, 7, 15, 16, 17, 33, 48, 49, 64, 65, 127, 129, 253, 257, 513


@pytest.fixture(params=["blas", "kernel"])
def route(request, monkeypatch):
    """The kernel compiles for any CPU, so it is tested on all."""
    monkeypatch.setattr(products, "LEAST_COST", 0)
    monkeypatch.setattr(products, "mkl_ignores_avx512", lambda: request.param == "kernel")
    monkeypatch.setattr(products, "_compiles_with", lambda _: True)
    launches, launch = [], products_kernel.launch
    monkeypatch.setattr(products_kernel, "launch", lambda *a: launches.append(launch(*a)))
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield request.param
    torch.set_num_threads(before)
    assert bool(launches) == (request.param == "kernel")


def framed(*shape, turned=False):
    """Whole numbers, whose products are exact even in bfloat16, with NaN all around them."""
    *outer, rows, columns = (*shape[:-2], *shape[:-3:-1]) if turned else shape
    frame = torch.full((*outer, rows + 2, columns + 19), torch.nan)
    inside = frame[..., 1:-1, 2:-17].random_(-9, 10)
    return inside.mT if turned else inside, frame


@pytest.mark.parametrize("may_round", [False, True])
def test_any_shape_and_layout_is_exact_and_stays_within_its_matrices(route, may_round, monkeypatch):
    monkeypatch.setattr(products, "cpu_has_bfloat16", lambda: route == "kernel")
    pick = random.Random(0).choice
    for _ in range(150):
        outer, (m, n, k) = pick([(), (), (2,), (2, 1), (1, 3)]), (pick(SIZES) for _ in "mnk")
        a, b = (framed(*outer, *s, turned=pick([0, 1]))[0] for s in [(m, k), (k, n)])
        (out, frame), factor, adds = framed(*outer, m, n), pick([1, -2]), pick([False, True])
        expected = factor * a.double() @ b.double() + adds * out
        multiply(a, b, out if adds else out.fill_(torch.nan), factor, adds, may_round)
        assert out.equal(expected.float())
        assert frame.isnan().sum() == frame.numel() - out.numel()


@pytest.mark.parametrize("blocks", [1, 3])
def test_runs_of_rows(route, blocks):
    sizes = [7, 0, 300, 1]
    x, weight = torch.randn(308, blocks * 5), torch.randn(4, blocks, 5, 20)
    group = torch.repeat_interleave(torch.tensor(sizes))
    out, outers = torch.full((308, blocks * 20), torch.nan), torch.full_like(weight, torch.nan)
    multiply(Runs(x, sizes, blocks=blocks), weight, Runs(out, sizes, blocks=blocks))
    multiply(Runs(x, sizes, blocks=blocks).mT, Runs(out, sizes, blocks=blocks), outers)

    rows = x.double().view(308, blocks, 1, 5)
    expected = rows @ weight.double()[group]
    assert_close(out, expected.flatten(1).float())
    summed = torch.zeros_like(weight).double().index_add_(0, group, rows.mT @ expected)
    assert_close(outers, summed.float(), atol=1e-3, rtol=1e-4)


def test_runs_of_their_own_widths(route):
    x, y, out = torch.randn(5, 9), torch.randn(7, 9), torch.full((5, 6), 7.0)
    multiply(Runs(x, [2, 3]), Runs(y, [6, 1]).mT, Runs(out, [2, 3], [6, 1]))
    assert_close(out[:2], x[:2] @ y[:6].T)
    assert_close(out[2:, :1], x[2:] @ y[6:].T)
    assert (out[2:, 1:] == 7).all()


@pytest.mark.parametrize("has_bfloat16", [False, True])
@pytest.mark.parametrize("may_round", [False, True])
def test_it_rounds_only_if_allowed_and_quicker(route, may_round, has_bfloat16, monkeypatch):
    monkeypatch.setattr(products, "cpu_has_bfloat16", lambda: has_bfloat16)
    a, b, out = torch.rand(37, 50).T, torch.rand(37, 90), torch.ones(50, 90)
    multiply(a, b, out, -2, True, may_round)
    error = out - (1 - 2 * a.double() @ b.double())
    assert (
        1e-3 < error.abs().max() < 0.2 if may_round and has_bfloat16 else error.abs().max() < 1e-4
    )
    assert error.mean().abs() < 0.005  # Cutting bits off would give 0.1.


def test_the_kernels_result_does_not_depend_on_the_threads():
    a, b, results, before = (
        torch.randn(100, 3000),
        torch.randn(3000, 70),
        [],
        torch.get_num_threads(),
    )
    for threads in 1, 2, 5, before:
        torch.set_num_threads(threads)
        results.append(torch.empty(100, 70))
        products_kernel.multiply(a, b, results[-1], 1, False, False)
    assert all(result.equal(results[0]) for result in results)


@pytest.mark.parametrize("rounds", [False, True])
def test_the_kernel_passes_on_nan_and_infinity(rounds):
    a, out = torch.ones(3, 3), torch.empty(3, 2)
    a.view(torch.int32)[0, 2], a[1, 0] = -1, -torch.inf  # A NaN that has all bits set.
    products_kernel.multiply(a, torch.ones(3, 2), out, 1, False, rounds)
    assert out[0].isnan().all() and out[1:].tolist() == [[-torch.inf] * 2, [3, 3]]


def test_the_kernel_refuses_what_does_not_fit():
    x = torch.ones(4, 4)
    for a in (
        x[:3],
        x[:, :3],
        x.expand(2, 4, 4),
        Runs(x, [5]),
        Runs(x, [4], [5]),
        Runs(x, [4], None, 2),
    ):
        with pytest.raises(ValueError, match="Expected"):
            products_kernel.multiply(a, x, torch.empty(4, 4), 1, False, False)


def test_matmul_has_second_derivatives_and_follows_autocast(route):
    x, weight = torch.randn(9, 5, requires_grad=True), torch.randn(4, 5, requires_grad=True)
    found = []
    for function in matmul, torch.mm:
        grads = torch.autograd.grad(
            function(x, weight.T).sin().sum(), [x, weight], create_graph=True
        )
        found.append(
            (grads, torch.autograd.grad(sum(g.square().sum() for g in grads), [x, weight]))
        )
    assert_close(*found, atol=1e-4, rtol=1e-4)
    with torch.autocast("cpu"):
        assert matmul(x, weight.T).dtype == torch.bfloat16
    assert_close(matmul(x.view(3, 3, 5), weight.T), x.view(3, 3, 5) @ weight.T)
    with torch.device("meta"):
        assert_close(matmul(x, weight.T), x @ weight.T)
    assert_close(torch.func.vmap(matmul, (0, None))(x[None], weight.T)[0], x @ weight.T)


@pytest.mark.parametrize("cls", [TransE, TransR])
def test_the_gradients_of_distances_are_exact_far_from_the_origin(cls, route, monkeypatch):
    monkeypatch.setattr(products, "cpu_has_bfloat16", lambda: True)
    head, found = cls(9, 2, 32, p_norm=2), []
    query, candidates, weight = (
        3 + torch.randn(20, 32) / 9,
        3 + torch.randn(30, 32) / 9,
        torch.rand(20, 30),
    )
    for dtype in torch.float32, torch.float64:
        inputs = [x.to(dtype).requires_grad_() for x in (query, candidates)]
        scores = head.to(dtype).compare_blocks(*inputs, torch.zeros(20).long(), Blocks([20], [30]))
        found.append([g.float() for g in torch.autograd.grad((scores * weight).sum(), inputs)])
    assert_close(*found, atol=2e-3, rtol=0)


def test_ranking_products_keep_full_precision(monkeypatch):
    monkeypatch.setattr(products, "WIDE", 0)
    x, table = torch.randn(7, 100)[:, :50], torch.randn(300, 50)
    with torch.no_grad():
        assert_close(products.dot_products(x, table), (x.double() @ table.double().T).float())
    assert products.dot_products(x.requires_grad_(), table).requires_grad


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_threads_share_whole_products(route, mode, monkeypatch):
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
