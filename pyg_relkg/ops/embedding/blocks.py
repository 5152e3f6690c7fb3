"""Products of queries with the candidates of their own block. ``blocks_kernel`` is the CPU's."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from pyg_relkg.ops.basic import send
from pyg_relkg.ops.dispatch import with_kernel

Kind = Literal["dot", "exact dot", "distance"]
"""A plain dot product may have a lower precision. A distance is squared."""


class Blocks(NamedTuple):
    """How many consecutive queries, and how many consecutive candidates, each block has."""

    rows: list[int]
    columns: list[int]

    def of_row(self) -> Tensor:
        """Each query's block, on the CPU."""
        return torch.repeat_interleave(torch.tensor(self.rows))


@with_kernel
def block_products(query: Tensor, candidates: Tensor, blocks: Blocks, kind: Kind) -> Tensor:
    """Compares ``[queries, d]`` with ``[candidates, d]``, in one product for all blocks.

    Returns:
        ``[queries, most columns]`` values of that ``kind``.
        The values after the end of a block's candidates are finite, and mean nothing.
    """
    left, right = padded(query, blocks.rows), padded(candidates, blocks.columns)
    out = left @ right.mT
    if kind == "distance":
        out = left.square().sum(2).unsqueeze(2) + right.square().sum(2).unsqueeze(1) - 2 * out
    return out.flatten(0, 1).index_select(0, _places(blocks.rows, out.device))


def padded(x: Tensor, sizes: list[int], fill: float = 0) -> Tensor:
    """Stacks the runs of ``x`` that have these sizes, as ``[runs, largest size, ...]``."""
    out = x.new_full((len(sizes) * max(sizes), *x.shape[1:]), fill)
    return out.index_copy_(0, _places(sizes, x.device), x).unflatten(0, (len(sizes), -1))


def _places(sizes: list[int], device: torch.device) -> Tensor:
    is_used = torch.arange(max(sizes)) < torch.tensor(sizes).unsqueeze(1)
    return send(is_used.flatten().nonzero().view(-1), device)
