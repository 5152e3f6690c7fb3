"""The function of ``buckets`` as a counting sort for the CPU."""

from numpy import ndarray as Array
from torch import Tensor

from pyg_relkg.ops.basic import empty, narrow
from pyg_relkg.ops.buckets import Buckets
from pyg_relkg.ops.cpu.jit import kernel, launch


def into_buckets(key: Tensor, value: Tensor, size: int, count: int) -> Buckets:
    key = narrow(key, max(size, len(key)))
    order, ptr, sorted_value = empty(key, count), key.new_zeros(size + 3), empty(value, count)
    launch(_counting_sort, 1, key, value, order, sorted_key := empty(key, count), sorted_value, ptr)
    return Buckets(order, sorted_key, sorted_value, ptr[: size + 1])


@kernel
def _counting_sort(
    thread: int,
    threads: int,
    key: Array,
    value: Array,
    order: Array,
    sorted_key: Array,
    sorted_value: Array,
    ptr: Array,
) -> None:
    # Counts lie two places late, and cursors one, so that the cursors end as the pointers.
    for k in key:
        ptr[k + 2] += 1
    for k in range(2, len(ptr)):
        ptr[k] += ptr[k - 1]
    for i in range(len(key)):
        place = ptr[key[i] + 1]
        if place < len(order):
            order[place], sorted_value[place] = i, value[i]
            ptr[key[i] + 1] = place + 1
    for k in range(len(ptr) - 3):
        for place in range(ptr[k], ptr[k + 1]):
            sorted_key[place] = k
