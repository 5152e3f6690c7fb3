"""Losses and penalties. ``pos`` is ``[batch]`` and ``neg`` is ``[batch, negatives]``.

``mask`` is true for the negatives that count. Each loss is a mean over the batch.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TILE_ELEMENTS = 1 << 20


def margin_loss(
    pos: Tensor, neg: Tensor, margin: float = 1.0, mask: Tensor | None = None
) -> Tensor:
    """``max(0, margin - pos + neg)``, averaged over each row's negatives."""
    return (_shares(neg, 0.0, mask) * F.relu(margin - pos.unsqueeze(1) + neg)).sum(1).mean()


def bce_loss(
    pos: Tensor, neg: Tensor, adversarial: float = 0.0, mask: Tensor | None = None
) -> Tensor:
    """``-log s(pos) - log(1 - s(neg))``, a row's negatives weighted by ``softmax(a * neg)``.

    With ``adversarial`` (``a``) at 0 that is their mean. The weights carry no gradient.
    """
    return (F.softplus(-pos) + (_shares(neg, adversarial, mask) * F.softplus(neg)).sum(1)).mean()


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
    pos: Tensor,
    query: Tensor,
    candidates: Tensor,
    own: Tensor,
    bias: Tensor | None = None,
    euclidean: bool = False,
) -> Tensor:
    """:func:`softmax_loss` with ``neg = query @ candidates.T + bias``, which is never stored.

    Args:
        pos: ``[batch]``.
        query: ``[batch, d]``.
        candidates: ``[negatives, d]``.
        own: ``[batch]``. The candidate that is the row's own answer, and masked; or -1.
        bias: ``[batch, negatives]``, without gradient. ``-inf`` masks a negative.
        euclidean: Whether the products are squared distances, as from a head's ``factors``.
            The score is then minus their root.
    """
    return _SharedSoftmax.apply(pos, query, candidates, own, bias, euclidean)


class _SharedSoftmax(torch.autograd.Function):
    """Finds the gradients with the loss, while each tile of logits is still in the cache."""

    @staticmethod
    def forward(
        ctx: Any,
        pos: Tensor,
        query: Tensor,
        candidates: Tensor,
        own: Tensor,
        bias: Tensor | None,
        euclidean: bool,
    ) -> Tensor:
        padded = F.pad(candidates, (0, 0, 0, 1))  # The last column of logits holds `pos`.
        own = (own % padded.size(0)).unsqueeze(1)
        log_p, grad_query = torch.empty_like(pos), query.new_empty(query.shape)
        grad_padded = torch.zeros_like(padded)
        step = max(256, TILE_ELEMENTS * (1 if query.is_cpu else 64) // padded.size(0))
        for start in range(0, query.size(0), step):
            rows = slice(start, start + step)
            logits = query[rows] @ padded.T
            if euclidean:
                slope = logits.clamp_(min=1e-8).rsqrt().neg_()
                logits.mul_(slope)
            if bias is not None:
                logits[:, :-1] += bias[rows]
            logits.scatter_(1, own[rows], -torch.inf)[:, -1] = pos[rows]
            logits = logits.log_softmax(1)
            log_p[rows] = logits[:, -1]
            grad = logits.exp_().mul_(slope) if euclidean else logits.exp_()
            torch.mm(grad, padded, out=grad_query[rows])
            grad_padded.addmm_(grad.T, query[rows])
        ctx.save_for_backward(log_p.expm1(), grad_query, grad_padded[:-1])
        ctx.factor = 0.5 if euclidean else 1.0  # From the derivative of the square root.
        return -log_p.mean()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pos, query, candidates = ctx.saved_tensors
        grad = grad / pos.numel()
        scale = grad * ctx.factor
        return pos * grad, query * scale, candidates * scale, None, None, None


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
