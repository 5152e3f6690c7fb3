"""The function of ``update`` as a Numba kernel for the CPU: one pass over the states each way."""

import inspect
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_relkg.ops.cpu.jit import as_rows, inline, kernel, launch, sum_of_threads, zeros_by_thread
from pyg_relkg.ops.cpu.simd import Matrix, Row, Rows, add_outer, channel_sum, maximum, product
from pyg_relkg.ops.paths import update as definitions
from pyg_relkg.ops.paths.update import EPSILON

BLOCK = 64
"""Threads take turns at this many states, since the new ones, which come last, cost less."""
MAX_WIDTH = 64
"""The products are unrolled, so the time to compile them grows with the square of the width."""


def update(*arguments: Tensor) -> tuple[Tensor, Tensor]:
    *inputs, index = arguments
    if inputs[0].size(1) > MAX_WIDTH:
        return inspect.unwrap(definitions.update)(*arguments)
    return _Update.apply(index, *inputs)


class _Update(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, index: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(index, *inputs)
        h, aggregate, *_ = inputs
        out, readout = h.new_empty(aggregate.shape), h.new_empty(len(aggregate))
        launch(_update, len(out), *h.shape, index, as_rows(*inputs), Rows(out), readout)
        return out, readout

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor, d_readout: Tensor) -> tuple[Tensor | None, ...]:
        index, *inputs = ctx.saved_tensors
        h, aggregate, weight, norm, _, bias, read = inputs
        transposed = weight.unflatten(0, (2, -1)).mT
        d_h, d_aggregate, d_context = (h.new_empty(x.shape) for x in (h, aggregate, aggregate))
        d_shared = [zeros_by_thread(len(d_out), table) for table in (weight, norm, bias, read)]
        sizes = *h.shape, (len(bias), len(read))
        rows = as_rows(*inputs, transposed), as_rows(d_out, d_h, d_aggregate, d_context, *d_shared)
        launch(_update_backward, len(d_out), *sizes, index, d_readout, *rows)
        d_weight, d_norm, d_bias, d_read = map(sum_of_threads, d_shared)
        return None, d_h, d_aggregate, d_weight, d_norm, d_context, d_bias, d_read


@inline
def _normalize(total: Row, width: int) -> tuple[Row, float]:
    """The row with mean 0 and variance 1, and the factor that it took."""
    centred = total - channel_sum(total) / np.float32(width)
    variance = channel_sum(centred * centred) / np.float32(width)
    factor = np.float32(1) / np.sqrt(variance + np.float32(EPSILON))
    return centred * factor, factor


@kernel
def _update(
    thread: int,
    threads: int,
    num_old: int,
    width: int,
    index: Array,
    inputs: tuple,
    out: Matrix,
    readout: Array,
) -> None:
    h, aggregate, weight, norm, context, bias, read = inputs
    for start in range(thread * BLOCK, len(readout), threads * BLOCK):
        for i in range(start, min(start + BLOCK, len(readout))):
            total = product(aggregate, i, weight, 0) + context[i] + bias[index[0, i]]
            if i < num_old:
                total += product(h, i, weight, width)
            state = maximum(_normalize(total, width)[0] * norm[0] + norm[1], 0)
            if i < num_old:
                state += h[i]
            out[i], readout[i] = state, channel_sum(state * read[index[1, i]])


@kernel
def _update_backward(
    thread: int,
    threads: int,
    num_old: int,
    width: int,
    lengths: tuple,
    index: Array,
    d_readout: Array,
    inputs: tuple,
    grads: tuple,
) -> None:
    num_biases, num_reads = lengths
    h, aggregate, weight, norm, context, bias, read, transposed = inputs
    d_out, d_h, d_aggregate, d_context, d_weight, d_norm, d_bias, d_read = grads
    for start in range(thread * BLOCK, len(d_readout), threads * BLOCK):
        for i in range(start, min(start + BLOCK, len(d_readout))):
            total = product(aggregate, i, weight, 0) + context[i] + bias[index[0, i]]
            if i < num_old:
                total += product(h, i, weight, width)
            normal, factor = _normalize(total, width)
            state = maximum(normal * norm[0] + norm[1], 0)

            d_state = d_out[i] + read[index[1, i]] * d_readout[i]
            d_active = d_state * (state > 0)
            d_norm[2 * thread] += d_active * normal
            d_norm[2 * thread + 1] += d_active
            d_normal = d_active * norm[0]
            along = normal * channel_sum(d_normal * normal) + channel_sum(d_normal)
            d_total = (d_normal - along * (1 / width)) * factor

            d_context[i] = d_total
            d_bias[thread * num_biases + index[0, i]] += d_total
            if i < num_old:
                d_h[i], state = d_state, state + h[i]
            d_read[thread * num_reads + index[1, i]] += state * d_readout[i]

        for i in range(start, min(start + BLOCK, num_old)):
            add_outer(h, i, d_context[i], d_weight, (2 * thread + 1) * width)
            d_h[i] += product(d_context, i, transposed, width)
        for i in range(start, min(start + BLOCK, len(d_readout))):
            add_outer(aggregate, i, d_context[i], d_weight, 2 * thread * width)
            d_aggregate[i] = product(d_context, i, transposed, 0)
