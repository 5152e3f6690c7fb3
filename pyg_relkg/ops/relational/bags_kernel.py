"""The function of ``bags`` as a Numba kernel for the CPU, which writes into memory of our own."""

import numpy as np
from numpy import ndarray as Array
from torch import Tensor

from pyg_relkg.ops.basic import empty
from pyg_relkg.ops.cpu.jit import fetch_row, kernel, launch

NUMBERS_AHEAD = 1536
"""Rows are fetched early, by as many entries as have this many numbers."""


def sum_large_bags(x: Tensor, index: Tensor, ptr: Tensor, values: Tensor | None) -> Tensor:
    out = empty(x, len(ptr) - 1, x.size(1))
    launch(_sum, len(out), x, index, ptr, x.new_ones(len(index)) if values is None else values, out)
    return out


@kernel
def _sum(
    thread: int, threads: int, x: Array, index: Array, ptr: Array, values: Array, out: Array
) -> None:
    width = x.shape[1]
    ahead = max(4, NUMBERS_AHEAD // max(16, width))
    # Each thread takes the rows that start in its share of the entries.
    first = np.searchsorted(ptr, len(index) * thread // threads)
    last = np.searchsorted(ptr, len(index) * (thread + 1) // threads)
    for i in range(first, last if thread < threads - 1 else len(out)):
        total = out[i]
        for j in range(width):
            total[j] = 0
        for entry in range(ptr[i], ptr[i + 1]):
            fetch_row(x, index[min(entry + ahead, len(index) - 1)])
            row, value = x[index[entry]], values[entry]
            for j in range(width):
                total[j] += value * row[j]
