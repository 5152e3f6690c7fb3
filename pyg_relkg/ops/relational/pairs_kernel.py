"""The function of ``pairs`` as a Numba kernel for the CPU, which sorts by relation alone."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from pyg_relkg.ops.basic import narrow
from pyg_relkg.ops.buckets_kernel import into_buckets
from pyg_relkg.ops.cpu.jit import kernel, launch
from pyg_relkg.ops.relational.pairs import EdgeRows, Shape, check_edges


def edge_rows(src: Tensor, dst: Tensor, rel: Tensor, shape: Shape) -> EdgeRows:
    check_edges(src, dst, rel, shape)
    bound = max(*shape, len(rel))
    edge, _, source, ptr = into_buckets(rel, narrow(src, bound), shape.num_relations, len(rel))
    target = narrow(dst, bound).index_select(0, edge)
    row, degree = torch.empty_like(target), torch.empty_like(target)
    by_source = torch.empty_like(row, dtype=torch.bool)
    sizes, entries = torch.zeros(shape.num_relations).long(), torch.zeros(2).long()
    launch(_edge_rows, 1, shape, ptr, (source, target, row, by_source, degree, sizes, entries))
    return EdgeRows(edge, row, by_source, degree, source, target, sizes.tolist(), entries.tolist())


@kernel
def _edge_rows(thread: int, threads: int, shape: tuple, ptr: Array, out: tuple) -> None:
    num_sources, num_targets, num_relations, featureless = shape
    source, target, row, by_source, degree, sizes, entries = out
    # These count a node's edges of one relation, and are zero again after it.
    sent, received = np.zeros(num_sources, row.dtype), np.zeros(num_targets, row.dtype)
    latest_row = np.full(max(num_sources, num_targets), -1, row.dtype)
    num_rows = 0
    for rel in range(num_relations):
        edges, sources, targets = range(ptr[rel], ptr[rel + 1]), 0, 0
        for i in edges:
            sources += sent[source[i]] == 0
            targets += received[target[i]] == 0
            sent[source[i]] += 1
            received[target[i]] += 1
        for i in edges:
            degree[i] = received[target[i]]
        for i in edges:
            sent[source[i]] = received[target[i]] = 0

        takes_sources, first_row = featureless or sources < targets, num_rows
        node, no_node = (source, num_sources) if takes_sources else (target, num_targets)
        for i in edges:
            is_new = latest_row[node[i]] < first_row
            row[i] = latest_row[node[i]] = num_rows if is_new else latest_row[node[i]]
            node[i] = node[i] if is_new else no_node
            by_source[i] = takes_sources
            num_rows += is_new
        sizes[rel] = num_rows - first_row
        entries[0] += sources if takes_sources else len(edges)
        entries[1] += len(edges) if takes_sources else targets
