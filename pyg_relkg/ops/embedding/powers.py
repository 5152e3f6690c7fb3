"""Powers and roots, with gradients that take fewer passes than autograd's."""

from typing import Any

import torch
from torch import Tensor

LEAST_SQUARE = 1e-4
"""Below this, a squared distance from a matrix product is rounding error."""


def power_sum(x: Tensor, p: int, is_complex: bool) -> Tensor:
    """``sum_i |x_i|^p`` for each row, for a ``p`` of 2 or 3."""
    return _Power.apply(x.unflatten(1, (2 if is_complex else 1, -1)), p)


def negative_root(squares: Tensor) -> Tensor:
    """Turns squared distances into scores."""
    return _NegativeRoot.apply(squares)


class _NegativeRoot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, squares: Tensor) -> Tensor:
        ctx.save_for_backward(out := squares.clamp(min=LEAST_SQUARE).sqrt_().neg_())
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return (grad / ctx.saved_tensors[0]).mul_(0.5)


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
