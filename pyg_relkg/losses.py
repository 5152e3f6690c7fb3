"""Losses and penalties. ``pos`` is ``[batch]`` and ``neg`` is ``[batch, negatives]``.

``mask`` is true for the negatives that count. Each loss is a mean over the batch.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def margin_loss(
    pos: Tensor, neg: Tensor, margin: float = 1.0, mask: Tensor | None = None
) -> Tensor:
    """``max(0, margin - pos + neg)``, averaged over each row's negatives."""
    return (_shares(neg, 0.0, mask) * F.relu(margin - pos.unsqueeze(1) + neg)).sum(1).mean()


def bce_loss(
    pos: Tensor,
    neg: Tensor,
    adversarial: float = 0.0,
    mask: Tensor | None = None,
    negative_weight: float = 1.0,
) -> Tensor:
    """``-log s(pos) - log(1 - s(neg))``, a row's negatives weighted by ``softmax(a * neg)``.

    With ``adversarial`` (``a``) at 0 that is their mean. The weights carry no gradient, and add
    up to ``negative_weight``.
    """
    wrong = (_shares(neg, adversarial, mask) * F.softplus(neg)).sum(1)
    return (F.softplus(-pos) + negative_weight * wrong).mean()


def softmax_loss(pos: Tensor, neg: Tensor, mask: Tensor | None = None) -> Tensor:
    """The cross-entropy of picking the positive from among it and its negatives."""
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
    rival: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """The mean cross-entropy of ``answers`` under the scores ``query @ candidates.T``.

    Args:
        query: ``[queries, d]``, or the scores themselves if ``candidates`` is ``None``.
        candidates: ``[C, d]``.
        answers: The rows and columns of the true cells. A row may have several.
        log_weight: ``[C]``, without gradient. It is added to all scores but the answers'.
        allowed: ``[queries, C]``. Which candidates compete.
        euclidean: Whether the products are squared distances, as from a head's ``factors``.
            The score is then minus their root.
        rival: A rival of weight 1 for each row: its column, and its score for a column of -1.
    """
    if rival is None:
        rival = answers[0].new_full((len(query),), -1), query.new_full((len(query),), -torch.inf)
    column, extra = rival[0], rival[1].masked_fill(rival[0] >= 0, -torch.inf)
    return _SharedSoftmax.apply(
        query, candidates, extra, column, *answers, log_weight, allowed, euclidean
    )


class _SharedSoftmax(torch.autograd.Function):
    """Finds the gradients with the loss, while the scores are in the cache, and keeps none."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        candidates: Tensor | None,
        extra: Tensor,
        rival: Tensor,
        row: Tensor,
        column: Tensor,
        log_weight: Tensor,
        allowed: Tensor | None,
        euclidean: bool,
    ) -> Tensor:
        logits = query.clone() if candidates is None else query @ candidates.T
        if euclidean:  # Below this floor, a squared distance is rounding error.
            slope = logits.clamp_(min=1e-4).rsqrt().neg_()
            logits.mul_(slope)
        own = logits[row, column]
        logits += log_weight
        undo = -log_weight[rival].to(logits.dtype) * (rival >= 0)
        logits.scatter_add_(1, rival.clamp(min=0).unsqueeze(1), undo.unsqueeze(1))
        if allowed is not None:
            logits.masked_fill_(~allowed, -torch.inf)
        logits[row, column] = own
        grad = logits.softmax(1)
        log_shared = logits.amax(1) - grad.amax(1).log()
        log_total, repeats = log_shared.logaddexp(extra), row.bincount(minlength=len(grad))
        grad *= (repeats * (log_shared - log_total).exp()).unsqueeze(1)
        grad.index_put_((row, column), grad.new_tensor(-1), accumulate=True)
        if euclidean:
            grad *= slope
        scale = (0.5 if euclidean else 1.0) / row.numel()  # The root's derivative halves.
        ctx.scales = scale, scale, 1 / row.numel()
        factors = (grad, None) if candidates is None else (grad @ candidates, grad.T @ query)
        ctx.save_for_backward(*factors, repeats * (extra - log_total).exp())
        return (log_total[row] - own).mean()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        found = zip(ctx.saved_tensors, ctx.scales, strict=True)
        return *(None if g is None else g * (grad * scale) for g, scale in found), *[None] * 6


def power_penalty(x: Tensor, p: int, is_complex: bool = False) -> Tensor:
    """``sum_i |x_i|^p`` for each row: the L2 penalty for ``p=2``, N3 for ``p=3``.

    A complex row holds its real parts, then its imaginary parts.
    """
    if p not in (2, 3):
        raise ValueError(f"Expected 'p' to be 2 or 3 (got {p})")
    return _Power.apply(x.unflatten(1, (2 if is_complex else 1, -1)), p)


class _Power(torch.autograd.Function):
    """Autograd would take several passes more, and divide by a modulus of zero."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: int) -> Tensor:
        squares = x[:, 0] * x[:, 0]
        if x.size(1) == 2:
            squares.addcmul_(x[:, 1], x[:, 1])
        modulus = squares.sqrt() if p == 3 else None
        ctx.save_for_backward(x, modulus)
        return (squares if modulus is None else squares.mul_(modulus)).sum(1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        x, modulus = ctx.saved_tensors
        grad = grad.unsqueeze(1)
        return x * (2 * grad if modulus is None else 3 * grad * modulus).unsqueeze(1), None
