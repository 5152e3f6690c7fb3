"""Allocation, sorting and dropout, in the forms that are quick on a CPU."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

HUGE_BYTES = 4 << 20
MAX_SPARE_BYTES = 64 << 20
_SPARE: deque[np.ndarray] = deque(maxlen=6)


def empty(like: Tensor, *shape: int) -> Tensor:
    """Like ``like.new_empty(shape)``, in memory that is quick to touch.

    Touching a fresh torch buffer faults once every 4 KiB, which costs as much as the matrix
    product that fills it. NumPy asks for huge pages from 4 MiB up, and a few freed
    buffers are kept for the next call.
    """
    count = math.prod(shape)
    size = count * like.element_size()
    if not like.is_cpu or size < HUGE_BYTES:
        return like.new_empty(shape)
    buffer = _buffer(size + 64)
    lent = buffer[-buffer.ctypes.data % 64 :]  # BLAS rounds differently at other alignments.
    if buffer.size <= MAX_SPARE_BYTES:  # The tensor's storage holds `lent` for as long as it lives.
        weakref.finalize(lent, _SPARE.append, buffer)
    return torch.frombuffer(lent, dtype=like.dtype, count=count).view(shape).detach()


def _buffer(size: int) -> np.ndarray:
    with suppress(IndexError):  # There is none, or another thread took the last.
        for _ in range(len(_SPARE)):
            if size <= (spare := _SPARE.popleft()).size <= 1.5 * size:
                return spare
            _SPARE.append(spare)
        _SPARE.popleft()  # One goes for each new one, so spares add little to the peak.
    return np.empty(size + size // 32, np.uint8)


def narrow(index: Tensor, bound: int) -> Tensor:
    """Integers below ``bound`` as int32 if they fit, which halves the cost of sorting them."""
    return index.int() if bound < 2**31 else index.long()


def sorted_values(keys: Tensor) -> Tensor:
    """NumPy sorts bare values several times as fast as torch."""
    return torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values


def sorted_distinct(keys: Tensor) -> Tensor:
    return sorted_values(keys).unique_consecutive()


def pointers(index: Tensor, size: int) -> Tensor:
    """Where each value in ``range(size)`` starts in the sorted ``index``, and the end."""
    ptr = index.new_zeros(size + 1)
    ptr[1:] = torch.bincount(index, minlength=size).cumsum(0)
    return ptr


def expand_ranges(start: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Lists the ranges ``[start, start + count)``: which range, and the value, for each member."""
    owner = torch.repeat_interleave(count)
    shift = (start - count.cumsum(0) + count).index_select(0, owner)
    return owner, torch.arange(owner.numel(), device=owner.device) + shift


def check_range(name: str, index: Tensor, size: int) -> None:
    """Raises unless ``index`` holds integers in ``[0, size)``."""
    if index.is_floating_point() or index.dtype == torch.bool:
        raise ValueError(f"Expected '{name}' to hold integers (got {index.dtype})")
    if index.numel() > 0:
        low, high = (int(value) for value in index.aminmax())
        if low < 0 or high >= size:
            raise ValueError(
                f"Expected '{name}' in the range [0, {size - 1}] (got {low if low < 0 else high})"
            )


def dropout(x: Tensor, p: float, training: bool = True) -> Tensor:
    """Dropout. The CPU draws random numbers one at a time, so each is cut into four."""
    if not training or p == 0:
        return x
    if not x.is_cpu or p == 1:
        return torch.nn.functional.dropout(x, p)
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    keep = bits.view(torch.int16)[: x.numel()].view(x.shape) >= int((p - 0.5) * 2**16)
    return x * keep.view(torch.uint8).to(x.dtype).mul_(1 / (1 - p))
