"""Sparse times dense, differentiable any number of times, on any device."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyg_relkg._utils.torch_internals import entry_dots
from pyg_relkg.ops.basic import narrow, pointers
from pyg_relkg.ops.buckets import into_buckets
from pyg_relkg.ops.relational.bags import sum_bags


class Pattern:
    """Where a sparse matrix has entries. ``row`` must be sorted."""

    def __init__(
        self, row: Tensor, col: Tensor, shape: tuple[int, int], row_ptr: Tensor | None = None
    ) -> None:
        bound = max(*shape, row.numel())
        self.row, self.col, self.shape = narrow(row, bound), narrow(col, bound), shape
        self.row_ptr = pointers(self.row, shape[0]) if row_ptr is None else narrow(row_ptr, bound)

    @cached_property
    def by_column(self) -> tuple[Tensor, Tensor, Tensor]:
        """The entries' order by column, their rows in that order, and the column pointers."""
        order, _, row, ptr = into_buckets(self.col, self.row, self.shape[1], len(self.col))
        return order, row, ptr.to(row.dtype)


def spmm(pattern: Pattern, values: Tensor | None, x: Tensor, transpose: bool = False) -> Tensor:
    """``S @ x`` or ``S.T @ x``, where ``S`` has ``values`` (default: ones) at ``pattern``."""
    return _Product.apply(pattern, values, x, transpose)


def sampled_dots(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """``left @ right.T`` at the entries of ``pattern``."""
    return _EntryDots.apply(pattern, left, right)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, values: Tensor | None, x: Tensor, transpose: bool
    ) -> Tensor:
        ctx.pattern, ctx.transpose = pattern, transpose
        ctx.save_for_backward(values, x if ctx.needs_input_grad[1] else None)
        x = x.detach().contiguous()
        values = None if values is None else values.detach()
        if not transpose:
            return sum_bags(x, pattern.col, pattern.row_ptr, values)
        order, row, ptr = pattern.by_column
        return sum_bags(x, row, ptr, None if values is None else values.index_select(0, order))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, x = ctx.saved_tensors
        grad_values = grad_x = None
        if ctx.needs_input_grad[1]:
            grad_values = _EntryDots.apply(
                ctx.pattern, *((x, grad) if ctx.transpose else (grad, x))
            )
        if ctx.needs_input_grad[2]:
            grad_x = spmm(ctx.pattern, values, grad, not ctx.transpose)
        return None, grad_values, grad_x, None


class _EntryDots(torch.autograd.Function):
    """``(left[row] * right[col]).sum(1)``, without gathering either."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        if pattern.col.numel() == 0:
            return left.new_zeros(0)
        dtype = torch.promote_types(left.dtype, torch.float32)  # Not every device has half.
        factors = left.to(dtype).contiguous(), right.to(dtype).contiguous()
        return entry_dots(*factors, pattern.row, pattern.col, pattern.row_ptr).to(left.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        return None, spmm(ctx.pattern, grad, right), spmm(ctx.pattern, grad, left, True)
