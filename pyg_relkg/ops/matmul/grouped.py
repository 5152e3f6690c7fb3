"""Multiplies each row by the matrix of its group, without a matrix per row."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_relkg._utils.torch_internals import is_transforming
from pyg_relkg.ops.basic import empty, expand_ranges, narrow, send
from pyg_relkg.ops.matmul import products
from pyg_relkg.ops.matmul.matrices import Runs

MAX_TILE = 512
MERGED_WIDTH = 32


def use_tiles(device: torch.device) -> bool:
    """A CPU is quickest with a product per group; accelerators need few, large kernels."""
    return device.type != "cpu"


class Groups:
    """A layout for rows that are sorted by group. ``sizes`` has the number in each group.

    With tiles, each group is padded to whole tiles of about the mean group size, so that a single
    ``bmm`` serves any number of groups while rows and matrices at most double.
    """

    def __init__(self, sizes: list[int], device: torch.device) -> None:
        self.sizes, self.num_rows = sizes, sum(sizes)
        self._tile_group: Tensor | None = None
        if use_tiles(device):
            count = torch.tensor(sizes, dtype=torch.long)
            self._tile = _tile_size(self.num_rows, int(count.count_nonzero()))
            tiles = (count + self._tile - 1) // self._tile
            room = tiles * self._tile
            self._tile_group = send(torch.repeat_interleave(tiles), device)
            self._place = send(expand_ranges(room.cumsum(0) - room, count)[1], device)
            self.num_rows = int(room.sum())

    def place(self, row: Tensor) -> Tensor:
        """Where these of the sorted rows lie among ``num_rows``."""
        return row if self._tile_group is None else self._place.index_select(0, row)

    def matmul(self, x: Tensor, weight: Tensor) -> Tensor:
        """Laid-out rows ``x`` times ``[groups, in, out]`` or ``[groups, blocks, in, out]``."""
        weight = weight.unsqueeze(1) if weight.dim() == 3 else _merge_blocks(weight)
        if self._tile_group is None:
            return _Products.apply(self.sizes, x, weight, False)
        _, blocks, width_in, width_out = weight.shape
        x = x.reshape(-1, self._tile, blocks, width_in).transpose(1, 2)
        out = x @ weight.index_select(0, self._tile_group)
        return out.transpose(1, 2).reshape(-1, blocks * width_out)


def _tile_size(num_rows: int, num_groups: int) -> int:
    return min(MAX_TILE, max(1, num_rows // max(1, num_groups)))


def grouped_matmul(x: Tensor, weight: Tensor, group: Tensor) -> Tensor:
    """``x[i] @ weight[group[i]]`` for every row ``i``, in any order of groups."""
    sizes = group.bincount(minlength=len(weight)).tolist()
    if group.is_cpu and (group.diff() >= 0).all():
        return sorted_matmul(x, weight, sizes)
    order = narrow(group, len(weight)).argsort(stable=True)
    return sorted_matmul(x.index_select(0, order), weight, sizes).index_select(0, _inverse(order))


def sorted_matmul(x: Tensor, weight: Tensor, sizes: list[int]) -> Tensor:
    """Multiplies the first ``sizes[0]`` rows by ``weight[0]``, and so on."""
    groups = Groups(sizes, x.device)
    if not use_tiles(x.device):
        return groups.matmul(x, weight)
    place = groups.place(torch.arange(len(x), device=x.device))
    rows = x.new_zeros(groups.num_rows, x.size(1)).index_copy_(0, place, x)
    return groups.matmul(rows, weight).index_select(0, place)


def looked_up_matmul(
    x: Tensor, matrices: Callable[[Tensor], Tensor], group: Tensor, num_groups: int
) -> Tensor:
    """``x[i] @ matrices(group)[i]``, which looks up few matrices and reads nothing back."""
    if not use_tiles(x.device) or len(x) == 0:
        used, group = group.unique(return_inverse=True)
        return grouped_matmul(x, matrices(used).to(x.dtype), group)
    size = _tile_size(len(x), num_groups)
    most_tiles = min(len(x), len(x) // size + num_groups)
    group, order = group.sort(stable=True)
    in_tile = (torch.arange(len(x), device=x.device) - torch.searchsorted(group, group)) % size
    tile = (in_tile == 0).cumsum(0) - 1
    tile_group = group[:1].repeat(most_tiles).scatter_(0, tile, group)
    place = (tile * size + in_tile).index_select(0, _inverse(order))
    rows = x.new_zeros(most_tiles * size, x.size(1)).index_copy_(0, place, x)
    out = rows.view(most_tiles, size, -1) @ matrices(tile_group).to(x.dtype)
    return out.flatten(0, 1).index_select(0, place)


def _inverse(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def matmul(x: Tensor, weight: Tensor, may_round: bool = False) -> Tensor:
    """``x @ weight``. On a CPU, a large one is by ``products.multiply`` and into :func:`empty`."""
    is_plain = x.is_cpu and x.dim() == 2 and x.dtype == weight.dtype and not is_transforming()
    is_large = x.numel() * weight.size(1) >= 4 * products.LEAST_COST  # Pays for the Function too.
    is_cast = torch.is_autocast_enabled("cpu") and x.dtype == torch.float32
    if not (is_plain and is_large) or is_cast:
        return x @ weight
    return _Products.apply([x.size(0)], x, weight[None, None], may_round)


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


class _Products(torch.autograd.Function):
    """``x_g @ weight[g]`` for every group ``g``."""

    @staticmethod
    def forward(ctx: Any, sizes: list[int], x: Tensor, weight: Tensor, may_round: bool) -> Tensor:
        ctx.sizes, ctx.may_round = sizes, may_round
        ctx.save_for_backward(x, weight)
        blocks = weight.size(1)
        out = empty(x, x.size(0), blocks * weight.size(3))
        rows, results = (Runs(each, sizes, blocks=blocks) for each in (x, out))
        products.multiply(rows, weight, results, may_round=may_round)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        grad_x = grad_weight = None
        if ctx.needs_input_grad[2] and weight.mT.is_contiguous():  # Spares transposing it later.
            grad_weight = _Outers.apply(ctx.sizes, grad, x, weight.size(1), ctx.may_round).mT
        elif ctx.needs_input_grad[2]:
            grad_weight = _Outers.apply(ctx.sizes, x, grad, weight.size(1), ctx.may_round)
        if ctx.needs_input_grad[1]:
            grad_x = _Products.apply(ctx.sizes, grad, weight.mT, ctx.may_round)
        return None, grad_x, grad_weight, None


class _Outers(torch.autograd.Function):
    """``x_g.T @ y_g`` for every group ``g``: the gradient of the matrices."""

    @staticmethod
    def forward(
        ctx: Any, sizes: list[int], x: Tensor, y: Tensor, blocks: int, may_round: bool
    ) -> Tensor:
        ctx.sizes, ctx.may_round = sizes, may_round
        ctx.save_for_backward(x, y)
        out = empty(x, len(sizes), blocks, x.size(1) // blocks, y.size(1) // blocks)
        left, right = (Runs(each, sizes, blocks=blocks) for each in (x, y))
        products.multiply(left.mT, right, out, may_round=may_round)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        grad_x = _Products.apply(ctx.sizes, y, grad.mT, ctx.may_round)
        return None, grad_x, _Products.apply(ctx.sizes, x, grad, ctx.may_round), None, None
