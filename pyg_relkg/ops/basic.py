"""Allocation, sorting and dropout, in the forms that are quick on a CPU."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

HUGE_BYTES = 4 << 20
MAX_SPARE_BYTES = 448 << 20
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
    weakref.finalize(lent, _keep, buffer)  # The tensor's storage holds `lent` while it lives.
    return torch.frombuffer(lent, dtype=like.dtype, count=count).view(shape).detach()


def _keep(buffer: np.ndarray) -> None:
    if buffer.size + sum(spare.size for spare in _SPARE.copy()) <= MAX_SPARE_BYTES:
        _SPARE.append(buffer)


def _buffer(size: int) -> np.ndarray:
    with suppress(IndexError):  # There is none, or another thread took the last.
        for _ in range(len(_SPARE)):
            if size <= (spare := _SPARE.popleft()).size <= 1.5 * size:
                return spare
            _SPARE.append(spare)
        _SPARE.popleft()  # One goes for each new one, so spares add little to the peak.
    return np.empty(size + size // 32, np.uint8)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies from the CPU. On CUDA it does not wait for the work that is queued there."""
    if device.type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def narrow(index: Tensor, bound: int) -> Tensor:
    """Integers below ``bound`` as int32 if they fit, which halves the cost of sorting them."""
    return index.int() if bound < 2**31 else index.long()


def sorted_values(keys: Tensor) -> Tensor:
    """NumPy sorts bare values several times as fast as torch."""
    return torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values


def sorted_distinct(keys: Tensor) -> Tensor:
    return sorted_values(keys).unique_consecutive()


def find_keys(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where the sorted ``keys`` have each of ``wanted``, and whether they have it at all."""
    place = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    return place, keys[place] == wanted if len(keys) else place >= 0


def key_ranges(keys: Tensor, first: Tensor, span: int) -> tuple[Tensor, Tensor]:
    """Where the sorted ``keys`` in each ``[first, first + span)`` start, and their number."""
    start = torch.searchsorted(keys, first)
    return start, torch.searchsorted(keys, first + span) - start


def pointers(index: Tensor, size: int) -> Tensor:
    """Where each value in ``range(size)`` would start if ``index`` were sorted, and the end."""
    if index.is_cpu:
        counts = torch.bincount(index, minlength=size)
    else:  # `bincount` would read the largest value back.
        counts = index.new_zeros(size).index_add_(0, index, torch.ones_like(index))
    ptr = index.new_zeros(size + 1)
    ptr[1:] = counts.cumsum(0)
    return ptr


def expand_ranges(start: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Lists the ranges ``[start, start + count)``: which range, and the value, for each member."""
    owner = torch.repeat_interleave(count)
    shift = (start - count.cumsum(0) + count).index_select(0, owner)
    return owner, torch.arange(owner.numel(), device=owner.device) + shift


def check_range(name: str, index: Tensor, size: int) -> None:
    """Raises unless ``index`` holds integers in ``[0, size)``."""
    check_bounds(name, bounds(name, index).tolist(), size)


def bounds(name: str, index: Tensor) -> Tensor:
    """The least and the greatest of some integers, or 0 and -1 if there are none."""
    if index.is_floating_point() or index.dtype == torch.bool:
        raise ValueError(f"Expected '{name}' to hold integers (got {index.dtype})")
    if index.numel() == 0:
        return torch.tensor([0, -1], device=index.device)
    return torch.stack(index.aminmax())


def check_bounds(name: str, found: list[int], size: int) -> None:
    low, high = found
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
