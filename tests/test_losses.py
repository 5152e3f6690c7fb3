import pytest
import torch
from torch.testing import assert_close

from pyg_relkg import losses
from pyg_relkg.ops.distance import euclidean_factors


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]


def assert_same(ours, expected, inputs):
    assert_close(ours, expected)
    assert_close(torch.autograd.grad(3 * ours, inputs), torch.autograd.grad(3 * expected, inputs))


@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_bce(temperature):
    pos, neg = leaves(5, (5, 4))
    weight = (temperature * neg.detach()).exp()
    terms = (weight * (1 - neg.sigmoid()).log()).sum(1) / weight.sum(1)
    expected = (-pos.sigmoid().log() - terms).mean()
    assert_same(losses.bce_loss(pos, neg, temperature), expected, [pos, neg])


def test_margin_and_rows_without_negatives():
    pos, neg = torch.tensor([1.0, 0]), torch.tensor([[0.5, -4, 9], [7, 7, 7]])
    mask = torch.tensor([[True, True, False], [False] * 3])
    assert losses.margin_loss(pos, neg, 2, mask) == pytest.approx(1.5 / 2 / 2)
    assert losses.bce_loss(pos[1:], neg[1:], 1.0, mask[1:]) == pytest.approx(0.6931, abs=1e-4)
    assert losses.softmax_loss(pos[1:], neg[1:], mask[1:]) == 0


@pytest.mark.parametrize("euclidean", [False, True])
@pytest.mark.parametrize("biased", [False, True])
def test_fused_softmax(euclidean, biased, monkeypatch):
    monkeypatch.setattr(losses, "TILE_ELEMENTS", 1)
    inputs = pos, query, candidates = leaves(600, (600, 5), (7, 5))
    own = torch.randint(-1, 7, (600,))
    bias = torch.randint(3, (600, 7)).double().log() if biased else None
    neg = -(query[:, None] - candidates).norm(dim=-1) if euclidean else query @ candidates.T
    rivals = neg.exp() * (own[:, None] != torch.arange(7)) * (bias.exp() if biased else 1)
    expected = -(pos.exp() / (pos.exp() + rivals.sum(1))).log().mean()
    factors = euclidean_factors(query, candidates) if euclidean else (query, candidates)
    assert_same(losses.shared_softmax_loss(pos, *factors, own, bias, euclidean), expected, inputs)


@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize("is_complex", [False, True])
def test_penalties(p, is_complex):
    (x,) = leaves((4, 6))
    x.data[0] = 0
    values = x[:, :3] + 1j * x[:, 3:] if is_complex else x
    assert_same(losses.power_penalty(x, p, is_complex).sum(), (values.abs() ** p).sum(), [x])
