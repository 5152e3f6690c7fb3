"""Sorts small integers. ``buckets_kernel`` has the CPU's counting sort."""

from typing import NamedTuple

from torch import Tensor

from pyg_relkg.ops.basic import narrow, pointers
from pyg_relkg.ops.dispatch import with_kernel_if_large


class Buckets(NamedTuple):
    """Pairs of key and value, sorted by key. Those of one key keep their order."""

    order: Tensor
    """Where each pair was before."""
    key: Tensor
    value: Tensor
    ptr: Tensor
    """Where each key starts, and the end."""


@with_kernel_if_large
def into_buckets(key: Tensor, value: Tensor, size: int, count: int) -> Buckets:
    """Sorts the ``count`` pairs whose key is below ``size``. The others have the key ``size``."""
    key, order = narrow(key, max(size, len(key))).sort(stable=True)
    key, order = key[:count], order[:count].to(key.dtype)
    return Buckets(order, key, value.index_select(0, order), pointers(key, size))
