"""Embedding an entity's counts of edges. ``counts_kernel`` has the CPU's twin."""

import torch
from torch import Tensor

from pyg_relkg.ops.dispatch import with_kernel
from pyg_relkg.ops.paths.walk import Adjacency, rows_of
from pyg_relkg.ops.relational.sparse import Pattern, spmm


@with_kernel
def embed_counts(
    weight: Tensor, graph: Adjacency, count: Tensor, node: Tensor
) -> tuple[Tensor, Tensor]:
    """Sums ``(c > 0) * weight[r, 0] + log(1 + c) * weight[r, 1]`` over each entity's rows.

    Args:
        weight: ``[relations, 2, channels]``.
        graph: Gives each row's relation ``r``.
        count: ``[rows]``, each row's ``c``.
        node: ``[entities]``.

    Returns:
        The ``[entities, channels]`` sums, and the ``[entities]`` sums of ``c``.
    """
    owner, row = rows_of(graph, node)
    count = count[row].to(weight.dtype)
    pattern = Pattern(owner, graph.row_rel[row], (len(node), len(weight)))
    x = spmm(pattern, count.clamp(max=1), weight[:, 0]) + spmm(pattern, count.log1p(), weight[:, 1])
    return x, torch.zeros_like(node, dtype=x.dtype).index_add_(0, owner, count)
