"""Counts values in ranges of sorted lists. ``search_kernel`` has the CPU's twin."""

import torch
from torch import Tensor

from pyg_relkg.ops.dispatch import with_kernel_if_large


@with_kernel_if_large
def count_between(keys: Tensor, ptr: Tensor, group: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """How many of the sorted ``keys`` are in each range ``[low, high)``.

    A range's keys all lie in ``keys[ptr[group] : ptr[group + 1]]``, so the kernel looks only there.
    """
    return torch.searchsorted(keys, high) - torch.searchsorted(keys, low)
