"""The function of ``search`` as a Numba kernel for the CPU, which seldom misses the cache."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from pyg_relkg.ops.cpu.jit import kernel, launch, share


def count_between(keys: Tensor, ptr: Tensor, group: Tensor, low: Tensor, high: Tensor) -> Tensor:
    out = torch.empty_like(low, memory_format=torch.contiguous_format)
    launch(_count, len(out), keys, ptr, group, low, high, out)
    return out


@kernel
def _count(
    thread: int,
    threads: int,
    keys: Array,
    ptr: Array,
    group: Array,
    low: Array,
    high: Array,
    out: Array,
) -> None:
    for i in share(len(out), thread, threads):
        own = keys[ptr[group[i]] : ptr[group[i] + 1]]
        out[i] = np.searchsorted(own, high[i]) - np.searchsorted(own, low[i])
