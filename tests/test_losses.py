import pytest
import torch
from torch.testing import assert_close

from pyg_relkg import losses


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]


def assert_same(ours, expected, inputs):
    assert_close(ours, expected)
    assert_close(*(torch.autograd.grad(3 * y, inputs, retain_graph=True) for y in (ours, expected)))


@pytest.mark.parametrize("temperature, total", [(0.0, 1), (0.7, 1), (0.0, 4)])
def test_bce(temperature, total):
    pos, neg = leaves(5, (5, 4))
    weight = (temperature * neg.detach()).exp()
    terms = (weight * (1 - neg.sigmoid()).log()).sum(1) / weight.sum(1)
    expected = (-pos.sigmoid().log() - total * terms).mean()
    assert_same(losses.bce_loss(pos, neg, temperature, None, total), expected, [pos, neg])


def test_margin_and_rows_without_negatives():
    pos, neg = torch.tensor([1.0, 0]), torch.tensor([[0.5, -4, 9], [7, 7, 7]])
    mask = torch.tensor([[True, True, False], [False] * 3])
    assert losses.margin_loss(pos, neg, 2, mask) == pytest.approx(1.5 / 2 / 2)
    assert losses.bce_loss(pos[1:], neg[1:], 1.0, mask[1:]) == pytest.approx(0.6931, abs=1e-4)
    assert losses.softmax_loss(pos[1:], neg[1:], mask[1:]) == 0


@pytest.mark.parametrize("form", ["dot", "euclidean", "scores"])
@pytest.mark.parametrize("scale", [1, 300])
def test_fused_softmax(form, scale):
    inputs = query, candidates = leaves((30, 5), (7, 5))
    query = query * scale
    true = torch.rand(30, 7) < 0.3
    allowed, log_weight = torch.rand(30, 7) < 0.7, torch.rand(7).double()
    scores = -torch.cdist(query, candidates) if form == "euclidean" else query @ candidates.T
    logits = scores.where(true, (scores + log_weight).where(allowed, -1e9))
    factors = {
        "dot": (query, candidates),
        "euclidean": (scores.square(), None),
        "scores": (scores, None),
    }
    answers = true.nonzero(as_tuple=True)
    ours = losses.shared_softmax_loss(*factors[form], answers, log_weight, allowed, form[0] == "e")
    assert_same(ours, -logits.log_softmax(1)[true].mean(), inputs)


@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize("is_complex", [False, True])
def test_penalties(p, is_complex):
    (x,) = leaves((4, 6))
    x.data[0] = 0
    values = x[:, :3] + 1j * x[:, 3:] if is_complex else x
    assert_same(losses.power_penalty(x, p, is_complex).sum(), (values.abs() ** p).sum(), [x])
