"""The function of ``gather`` as a Numba kernel for the CPU: one pass over the rows each way."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_relkg.ops.basic import dropout, empty
from pyg_relkg.ops.buckets_kernel import into_buckets
from pyg_relkg.ops.cpu.jit import fetch_row, in_any_order, inline, kernel, launch, share
from pyg_relkg.ops.embedding.gather import Lookup

NUM_MASKS = 1 << 14
AHEAD = 2


def gather_rows(
    table: Tensor,
    imaginary: Tensor | None,
    lookup: Lookup,
    rate: float,
    power: int | None,
    sparse: bool,
) -> tuple[Tensor, ...]:
    tables = [table] if imaginary is None else [table, imaginary]
    # Random numbers are slow to draw, so each vector's mask is a window of one short sequence.
    sequence = dropout(table.new_ones(NUM_MASKS + len(tables) * table.size(1)), rate)
    masks = sequence, torch.randint_like(lookup.rows, NUM_MASKS) if rate else 0 * lookup.rows
    return _Gather.apply(lookup, masks, power or 0, sparse, *tables)


class _Gather(torch.autograd.Function):
    """The kernels always get two tables. For real vectors, ``halves`` is 1 and they are one."""

    @staticmethod
    def forward(
        ctx: Any, lookup: Lookup, masks: tuple, power: int, sparse: bool, *tables: Tensor
    ) -> tuple[Tensor, ...]:
        ids, rows, halves, width = lookup.ids, lookup.rows, len(tables), tables[0].size(1)
        readers = into_buckets(rows, rows.int(), len(ids), len(rows))
        ctx.save_for_backward(*tables)
        ctx.lookup, ctx.sparse = lookup, sparse
        ctx.shared = ids, readers.ptr, readers.order, *masks, halves, power
        out, penalties = empty(tables[0], len(rows), halves * width), tables[0].new_zeros(len(ids))
        pair = tables[0], tables[-1]
        launch(_gather, len(ids), ctx.shared, pair, out.view(-1, width), penalties)
        return *out.split(lookup.sizes), (penalties * lookup.uses).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        tables, (ids, uses, _, sizes), (*d_parts, d_penalty) = ctx.saved_tensors, ctx.lookup, grads
        shape = tables[0].shape
        outs = [empty(table, len(ids), shape[1]) for table in tables]
        launch(
            _gather_backward,
            len(ids),
            ctx.shared,
            (tables[0], tables[-1]),
            tuple(part.reshape(-1, shape[1]) for part in d_parts),
            np.array([*accumulate(sizes, initial=0)]),
            d_penalty * uses,
            (outs[0], outs[-1]),
        )
        return None, None, None, None, *(_of_table(out, ids, shape, ctx.sparse) for out in outs)


def _of_table(rows: Tensor, ids: Tensor, shape: torch.Size, sparse: bool) -> Tensor:
    if sparse:
        return torch.sparse_coo_tensor(
            ids.unsqueeze(0).clone(), rows, shape, check_invariants=False
        )
    return rows if len(ids) == shape[0] else empty(rows, *shape).zero_().index_copy_(0, ids, rows)


@inline
def _squared_modulus(real: Array, imaginary: Array, halves: int, j: int) -> Any:
    return real[j] * real[j] + np.float32(halves - 1) * imaginary[j] * imaginary[j]


@inline
def _place(part_ptr: Array, reader: int) -> tuple[Any, Any]:
    """The part that has a wanted vector, and its row there."""
    part = np.searchsorted(part_ptr, reader, side="right") - 1
    return part, reader - part_ptr[part]


@in_any_order
def _power_sum(real: Array, imaginary: Array, halves: int, power: int) -> Any:
    total = np.float32(0)
    for j in range(len(real)):
        square = _squared_modulus(real, imaginary, halves, j)
        total += square * np.sqrt(square) if power == 3 else square
    return total


@kernel
def _gather(
    thread: int,
    threads: int,
    shared: tuple,
    tables: tuple[Array, Array],
    out: Array,
    penalties: Array,
) -> None:
    ids, ptr, readers, sequence, start, halves, power = shared
    width = out.shape[1]
    for i in share(len(ids), thread, threads):
        later = min(i + AHEAD, len(ids) - 1)
        for half in range(halves):
            fetch_row(tables[half], ids[later])
            fetch_row(out, halves * readers[min(ptr[later], len(readers) - 1)] + half)
            vector = tables[half][ids[i]]
            for reader in readers[ptr[i] : ptr[i + 1]]:
                mask, row = sequence[start[reader] + half * width :], out[halves * reader + half]
                for j in range(width):
                    row[j] = vector[j] * mask[j]
        if power > 0:
            penalties[i] = _power_sum(tables[0][ids[i]], tables[1][ids[i]], halves, power)


@kernel
def _gather_backward(
    thread: int,
    threads: int,
    shared: tuple,
    tables: tuple[Array, Array],
    d_parts: tuple[Array, ...],
    part_ptr: Array,
    d_penalties: Array,
    outs: tuple[Array, Array],
) -> None:
    ids, ptr, readers, sequence, start, halves, power = shared
    width = outs[0].shape[1]
    modulus = np.ones(width, np.float32)  # To the power less 2.
    for i in share(len(ids), thread, threads):
        real, imaginary = tables[0][ids[i]], tables[1][ids[i]]
        factor = np.float32(power) * d_penalties[i]
        if power == 3 and factor != 0:
            for j in range(width):
                modulus[j] = np.sqrt(_squared_modulus(real, imaginary, halves, j))
        later = min(i + AHEAD, len(ids) - 1)
        for half in range(halves):
            fetch_row(tables[half], ids[later])
            total, vector = outs[half][i], tables[half][ids[i]]
            if factor == 0:
                total[:] = 0
            else:
                for j in range(width):
                    total[j] = factor * modulus[j] * vector[j]
            for entry in range(ptr[i], ptr[i + 1]):
                part, row = _place(part_ptr, readers[min(entry + AHEAD, len(readers) - 1)])
                fetch_row(d_parts[part], halves * row + half)
                part, row = _place(part_ptr, readers[entry])
                grad = d_parts[part][halves * row + half]
                mask = sequence[start[readers[entry]] + half * width :]
                for j in range(width):
                    total[j] += grad[j] * mask[j]
