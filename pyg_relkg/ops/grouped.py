"""Multiplies each row by the matrix of its group, without a matrix per row."""

from typing import Any

import torch
from torch import Tensor

from pyg_relkg.ops.basic import HUGE_BYTES, empty, expand_ranges, narrow

MAX_TILE = 512
MERGED_WIDTH = 32


def use_tiles(device: torch.device) -> bool:
    """A CPU is quickest with a product per group; accelerators need few, large kernels."""
    return device.type != "cpu"


class Groups:
    """A layout of rows in which each group's are adjacent.

    Input row ``i`` belongs at ``position[i]`` of ``num_rows``. With tiles, each group is padded
    to whole tiles of about the mean group size, so that a single ``bmm`` serves any number of
    groups while rows and matrices at most double.
    """

    def __init__(self, group: Tensor, num_groups: int) -> None:
        count = torch.bincount(group, minlength=num_groups)
        room = count
        self.tile_group: Tensor | None = None
        if use_tiles(group.device):
            self.tile = min(MAX_TILE, max(1, group.numel() // max(1, int(count.count_nonzero()))))
            tiles = (count + self.tile - 1) // self.tile
            self.tile_group = torch.repeat_interleave(tiles)
            room = tiles * self.tile
        else:
            self.sizes: list[int] = count.tolist()
        self.num_rows = int(room.sum())
        order = narrow(group, num_groups).sort(stable=True).indices
        _, place = expand_ranges(room.cumsum(0) - room, count)
        self.position = torch.empty_like(place).index_copy_(0, order, place)

    def matmul(self, x: Tensor, weight: Tensor) -> Tensor:
        """Laid-out rows ``x`` times ``[groups, in, out]`` or ``[groups, blocks, in, out]``."""
        weight = weight.unsqueeze(1) if weight.dim() == 3 else _merge_blocks(weight)
        if self.tile_group is None:
            return _Products.apply(self.sizes, x, weight)
        _, blocks, width_in, width_out = weight.shape
        x = x.reshape(-1, self.tile, blocks, width_in).transpose(1, 2)
        out = x @ weight.index_select(0, self.tile_group)
        return out.transpose(1, 2).reshape(-1, blocks * width_out)


def grouped_matmul(x: Tensor, weight: Tensor, group: Tensor) -> Tensor:
    """``x[i] @ weight[group[i]]`` for every row ``i``, in any order of groups."""
    groups = Groups(group, weight.size(0))
    rows = x.new_zeros(groups.num_rows, x.size(1)).index_copy(0, groups.position, x)
    return groups.matmul(rows, weight).index_select(0, groups.position)


def matmul(x: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight``, with large results and gradients from :func:`empty`."""
    if not x.is_cpu or len(x) * max(weight.shape[1], x.size(1)) * x.element_size() < HUGE_BYTES:
        return x @ weight
    return _Products.apply([x.size(0)], x, weight[None, None])


def _merge_blocks(weight: Tensor) -> Tensor:
    """Joins small diagonal blocks: multiplying some zeros is quicker than many tiny products."""
    groups, blocks, rows, cols = weight.shape
    width = max(rows, cols)
    if width >= MERGED_WIDTH // 2:
        return weight
    join = max(n for n in range(1, MERGED_WIDTH // width + 1) if blocks % n == 0)
    return _Merge.apply(weight.reshape(groups, blocks // join, join, rows, cols))


class _Merge(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor) -> Tensor:
        ctx.shape = groups, blocks, join, rows, cols = weight.shape
        out = empty(weight, groups, blocks, join * rows, join * cols).zero_()
        _diagonal(out, ctx.shape).copy_(weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _diagonal(grad.contiguous(), ctx.shape).contiguous()


def _diagonal(merged: Tensor, shape: torch.Size) -> Tensor:
    groups, blocks, join, rows, cols = shape
    return merged.view(groups, blocks, join, rows, join, cols).diagonal(0, 2, 4).movedim(-1, 2)


def _split(x: Tensor, sizes: list[int], blocks: int) -> tuple[Tensor, ...]:
    """Each group's rows, as ``[rows, width]`` or ``[blocks, rows, width / blocks]``."""
    if blocks == 1:
        return x.split(sizes)
    return x.unflatten(1, (blocks, -1)).transpose(0, 1).split(sizes, dim=1)


class _Products(torch.autograd.Function):
    """``x_g @ weight[g]`` for every group ``g``."""

    @staticmethod
    def forward(ctx: Any, sizes: list[int], x: Tensor, weight: Tensor) -> Tensor:
        ctx.sizes = sizes
        ctx.save_for_backward(x, weight)
        blocks = weight.size(1)
        out = empty(x, x.size(0), blocks * weight.size(3))
        inputs, outputs = _split(x.detach(), sizes, blocks), _split(out, sizes, blocks)
        matrices = weight.detach().squeeze(1)
        for size, rows, matrix, result in zip(sizes, inputs, matrices, outputs, strict=True):
            if size > 0 and blocks == 1:
                torch.mm(rows, matrix, out=result)
            elif size > 0:  # BLAS takes a batch in one call only if its result is contiguous.
                result.copy_(torch.bmm(rows, matrix))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        grad_x = grad_weight = None
        if ctx.needs_input_grad[2]:
            grad_weight = _Outers.apply(ctx.sizes, x, grad, weight.size(1))
        if ctx.needs_input_grad[1]:
            grad_x = _Products.apply(ctx.sizes, grad, weight.mT)
        return None, grad_x, grad_weight


class _Outers(torch.autograd.Function):
    """``x_g.T @ y_g`` for every group ``g``: the gradient of the matrices."""

    @staticmethod
    def forward(ctx: Any, sizes: list[int], x: Tensor, y: Tensor, blocks: int) -> Tensor:
        ctx.sizes = sizes
        ctx.save_for_backward(x, y)
        out = empty(x, len(sizes), blocks, x.size(1) // blocks, y.size(1) // blocks)
        product = torch.mm if blocks == 1 else torch.bmm
        lefts, rights = _split(x.detach(), sizes, blocks), _split(y.detach(), sizes, blocks)
        for left, right, result in zip(lefts, rights, out.squeeze(1), strict=True):
            product(left.mT, right, out=result)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        grad_x = _Products.apply(ctx.sizes, y, grad.mT)
        return None, grad_x, _Products.apply(ctx.sizes, x, grad), None
