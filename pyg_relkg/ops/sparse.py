"""Sparse times dense, differentiable any number of times, on any device."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg._utils.torch_internals import entry_dots
from pyg_relkg.ops.basic import HUGE_BYTES, empty, narrow, pointers


class Pattern:
    """Where a sparse matrix has entries. ``row`` must be sorted."""

    def __init__(self, row: Tensor, col: Tensor, shape: tuple[int, int]) -> None:
        bound = max(*shape, row.numel())
        self.row, self.col, self.shape = narrow(row, bound), narrow(col, bound), shape
        self.row_ptr = pointers(self.row, shape[0])

    @cached_property
    def by_column(self) -> tuple[Tensor, Tensor, Tensor]:
        """The entries' order by column, their rows in that order, and the column pointers."""
        order = self.col.sort(stable=True).indices.to(self.col.dtype)
        return order, self.row.index_select(0, order), pointers(self.col, self.shape[1])


def spmm(pattern: Pattern, values: Tensor | None, x: Tensor, transpose: bool = False) -> Tensor:
    """``S @ x`` or ``S.T @ x``, where ``S`` has ``values`` (default: ones) at ``pattern``."""
    return _Product.apply(pattern, values, x, transpose)


def _sum_bags(x: Tensor, index: Tensor, ptr: Tensor, values: Tensor | None) -> Tensor:
    def bags(index: Tensor, ptr: Tensor, values: Tensor | None) -> Tensor:
        return F.embedding_bag(
            index, x, ptr, mode="sum", per_sample_weights=values, include_last_offset=True
        )

    rows, width = ptr.numel() - 1, x.size(1)
    if index.numel() == 0 or width == 0:
        return x.new_zeros(rows, width)
    step = max(1, HUGE_BYTES // (width * x.element_size()))
    if not x.is_cpu or rows <= 2 * step:
        return bags(index, ptr, values)
    # `embedding_bag` has no `out`, so a large result goes to huge pages in cache-sized pieces.
    out = empty(x, rows, width)
    for start in range(0, rows, step):
        part = ptr[start : start + step + 1]
        span = slice(int(part[0]), int(part[-1]))
        out[start : start + step] = bags(
            index[span], part - span.start, None if values is None else values[span]
        )
    return out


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
            return _sum_bags(x, pattern.col, pattern.row_ptr, values)
        order, row, ptr = pattern.by_column
        return _sum_bags(x, row, ptr, None if values is None else values.index_select(0, order))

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
