"""Weighted sums of a matrix's rows, in the form that suits the device. See also ``bags_kernel``."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.basic import HUGE_BYTES
from pyg_relkg.ops.dispatch import with_kernel

LONGEST_BAG = 512


def sum_bags(x: Tensor, index: Tensor, ptr: Tensor, values: Tensor | None) -> Tensor:
    """Row ``i`` is the sum of ``values[e] * x[index[e]]`` for ``e`` in ``ptr[i] : ptr[i + 1]``."""
    rows, width = ptr.numel() - 1, x.size(1)
    if index.numel() == 0 or width == 0:
        return x.new_zeros(rows, width)
    if not x.is_cpu and len(index) > LONGEST_BAG:
        return _bags_in_pieces(x, index, ptr, values)
    is_large = rows * width * x.element_size() > 2 * HUGE_BYTES
    return (sum_large_bags if is_large else _bags)(x, index, ptr, values)


@with_kernel
def sum_large_bags(x: Tensor, index: Tensor, ptr: Tensor, values: Tensor | None) -> Tensor:
    """``embedding_bag`` has no ``out``, and a large result of torch's is slow to touch."""
    return _bags(x, index, ptr, values)


def _bags(x: Tensor, index: Tensor, ptr: Tensor, values: Tensor | None) -> Tensor:
    return F.embedding_bag(
        index, x, ptr, mode="sum", per_sample_weights=values, include_last_offset=True
    )


def _bags_in_pieces(x: Tensor, index: Tensor, ptr: Tensor, values: Tensor | None) -> Tensor:
    """A GPU sums each bag serially, so a hub would stall it. This sums short pieces first."""
    cuts = torch.arange(0, len(index), LONGEST_BAG, dtype=ptr.dtype, device=ptr.device)
    piece_ptr = torch.cat([ptr, cuts]).sort().values
    pieces = _bags(x, index, piece_ptr, values)
    first_piece = torch.searchsorted(piece_ptr, ptr)
    return _bags(pieces, torch.arange(len(pieces), device=ptr.device), first_piece, None)
