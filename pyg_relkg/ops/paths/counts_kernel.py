"""The function of ``counts`` as a Numba kernel for the CPU, which lists and sorts no rows."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray as Array
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_relkg.ops.cpu.jit import inline, kernel, launch, sum_of_threads, zeros_by_thread
from pyg_relkg.ops.cpu.simd import Matrix, Rows
from pyg_relkg.ops.paths.walk import Adjacency

LOG1P = np.log1p(np.arange(256, dtype=np.float32))


def embed_counts(
    weight: Tensor, graph: Adjacency, count: Tensor, node: Tensor
) -> tuple[Tensor, Tensor]:
    start = graph.node_ptr[node]
    ptr = F.pad((graph.node_ptr[node + 1] - start).cumsum(0), (1, 0))
    return _EmbedCounts.apply(weight, start, ptr, graph.row_rel, count)


class _EmbedCounts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, start: Tensor, ptr: Tensor, row_rel: Tensor, count: Tensor
    ) -> tuple[Tensor, Tensor]:
        # The logarithms are kept, since edges may no longer be hidden in the backward pass.
        ctx.rows = start, ptr, row_rel, weight.new_empty(int(ptr[-1]))
        ctx.save_for_backward(weight)
        x, degree = weight.new_empty(len(start), weight.size(2)), weight.new_empty(len(start))
        launch(_embed, len(x), *ctx.rows, count, Rows(weight), Rows(x), degree)
        ctx.mark_non_differentiable(degree)
        return x, degree

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_x: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        d_weight = zeros_by_thread(len(d_x), weight)
        launch(_embed_backward, len(d_x), *ctx.rows, len(weight), Rows(d_x), Rows(d_weight))
        return sum_of_threads(d_weight), None, None, None, None


@inline
def log1p(count: int) -> float:
    return LOG1P[count] if count < len(LOG1P) else np.log1p(np.float32(count))


@kernel
def _embed(
    thread: int,
    threads: int,
    start: Array,
    ptr: Array,
    row_rel: Array,
    log_count: Array,
    count: Array,
    weight: Matrix,
    x: Matrix,
    degree: Array,
) -> None:
    for i in range(thread * len(start) // threads, (thread + 1) * len(start) // threads):
        x[i], edges = 0, 0
        total = x[i]
        for entry in range(ptr[i], ptr[i + 1]):
            row = start[i] + entry - ptr[i]
            c, rel = count[row], row_rel[row]
            log_count[entry] = log1p(c)
            if c > 0:
                total += weight[2 * rel] + weight[2 * rel + 1] * log_count[entry]
                edges += c
        x[i], degree[i] = total, edges


@kernel
def _embed_backward(
    thread: int,
    threads: int,
    start: Array,
    ptr: Array,
    row_rel: Array,
    log_count: Array,
    num_relations: int,
    d_x: Matrix,
    d_weight: Matrix,
) -> None:
    for i in range(thread * len(start) // threads, (thread + 1) * len(start) // threads):
        for entry in range(ptr[i], ptr[i + 1]):
            if log_count[entry] > 0:
                rel = thread * num_relations + row_rel[start[i] + entry - ptr[i]]
                d_weight[2 * rel] += d_x[i]
                d_weight[2 * rel + 1] += d_x[i] * log_count[entry]
