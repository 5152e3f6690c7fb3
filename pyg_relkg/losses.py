"""Losses and penalties. ``pos`` is ``[batch]`` and ``neg`` is ``[batch, negatives]``.

``mask`` is true for the negatives that count. Each loss is a mean over the batch.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.embedding.powers import negative_root, power_sum


def margin_loss(
    pos: Tensor, neg: Tensor, margin: float = 1.0, mask: Tensor | None = None
) -> Tensor:
    """Returns ``max(0, margin - pos + neg)``, averaged over each row's negatives."""
    return (_shares(neg, 0.0, mask) * F.relu(margin - pos.unsqueeze(1) + neg)).sum(1).mean()


def bce_loss(
    pos: Tensor,
    neg: Tensor,
    adversarial: float = 0.0,
    mask: Tensor | None = None,
    negative_weight: float = 1.0,
) -> Tensor:
    """Returns the mean of ``-log s(pos) - log(1 - s(neg))``.

    A row's negatives are weighted by ``softmax(adversarial * neg)``, which at 0 is their mean. The
    weights carry no gradient, and add up to ``negative_weight``.
    """
    wrong = (_shares(neg, adversarial, mask) * F.softplus(neg)).sum(1)
    return (F.softplus(-pos) + negative_weight * wrong).mean()


def softmax_loss(pos: Tensor, neg: Tensor, mask: Tensor | None = None) -> Tensor:
    """Returns the cross-entropy of picking the positive from among it and its negatives."""
    if mask is not None:
        neg = neg.masked_fill(~mask, -torch.inf)
    return -torch.cat([pos.unsqueeze(1), neg], dim=1).log_softmax(1)[:, 0].mean()


def _shares(neg: Tensor, temperature: float, mask: Tensor | None) -> Tensor:
    logits = neg.detach() * temperature
    if mask is None:
        return logits.softmax(1)
    return logits.masked_fill(~mask, -torch.inf).softmax(1).masked_fill(~mask, 0)


def shared_softmax_loss(
    query: Tensor,
    candidates: Tensor | None,
    answers: tuple[Tensor, Tensor],
    log_weight: Tensor,
    allowed: Tensor | None = None,
    euclidean: bool = False,
    own_negative: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Returns the mean cross-entropy of ``answers`` under the scores ``query @ candidates.T``.

    Args:
        query: ``[queries, d]``, or the scores themselves if ``candidates`` is ``None``.
        candidates: ``[C, d]``.
        answers: The rows and columns of the true cells. A row may have several.
        log_weight: ``[C]`` or ``[queries, C]``, without gradient. It is added to all scores but
            the answers'.
        allowed: ``[queries, C]``. Which candidates compete.
        euclidean: Whether the products are squared distances. The score is then minus their root.
        own_negative: One more negative for each query, which counts once. It is given as its
            column, or -1 if it is no candidate, and as its score for the latter case.
    """
    if own_negative is None:
        size = (len(query),)
        own_negative = answers[0].new_full(size, -1), query.new_full(size, -torch.inf)
    own_column, own_score = own_negative
    outside_score = own_score.masked_fill(own_column >= 0, -torch.inf)
    scores = query if candidates is None else query @ candidates.T
    scores = negative_root(scores) if euclidean else scores
    log_weight = log_weight.to(scores.dtype).expand_as(scores)
    return _SharedSoftmax.apply(scores, outside_score, own_column, *answers, log_weight, allowed)


class _SharedSoftmax(torch.autograd.Function):
    """Finds the gradient with the loss, in half the passes that autograd would take."""

    @staticmethod
    def forward(
        ctx: Any,
        scores: Tensor,  # [queries, C]
        outside_score: Tensor,  # [queries]: an own negative that is no candidate, or -inf
        own_column: Tensor,  # [queries]: an own negative that is a candidate, or -1
        row: Tensor,  # [answers]
        column: Tensor,  # [answers]
        log_weight: Tensor,  # [queries, C]
        allowed: Tensor | None,  # [queries, C]
    ) -> Tensor:
        # A drawn candidate stands for many entities. Answers and own negatives count once.
        logits, own = scores + log_weight, own_column.clamp(min=0).unsqueeze(1)
        undo = (-log_weight.gather(1, own)).where(own_column.unsqueeze(1) >= 0, 0)
        logits.scatter_add_(1, own, undo)
        if allowed is not None:
            logits.masked_fill_(~allowed, -torch.inf)
        logits[row, column] = answer_score = scores[row, column]

        # The softmax gives the log of each row's sum too, without a second pass of `exp`.
        shares = logits.softmax(1)
        log_shared = logits.amax(1) - shares.amax(1).log()
        log_total = log_shared.logaddexp(outside_score)

        # Each answer of a query adds the query's probabilities, less 1 at its own cell.
        num_answers = torch.zeros_like(own_column).index_add_(0, row, torch.ones_like(row))
        inside, outside = ((log - log_total).exp() for log in (log_shared, outside_score))
        cell = row * scores.size(1) + column
        ctx.save_for_backward(shares, num_answers * inside, num_answers * outside, cell)
        return (log_total[row] - answer_score).mean()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        shares, inside, outside, cell = ctx.saved_tensors
        grad = grad / len(cell)
        d_scores = shares * (grad * inside).unsqueeze(1)
        d_scores.view(-1).index_add_(0, cell, -grad.expand(len(cell)))
        return d_scores, grad * outside, *[None] * 5


def power_penalty(x: Tensor, p: int, is_complex: bool = False) -> Tensor:
    """Returns ``sum_i |x_i|^p`` for each row: the L2 penalty for ``p=2``, N3 for ``p=3``.

    A complex row holds its real parts, then its imaginary parts.
    """
    if p not in (2, 3):
        raise ValueError(f"Expected 'p' to be 2 or 3 (got {p})")
    return power_sum(x, p, is_complex)
