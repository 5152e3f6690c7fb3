"""The function of ``products`` as a Numba kernel for AVX-512: one launch for all matrices.

A *tile* of 6 rows and up to 64 columns of the result stays in 24 registers while the products add
up. The right factor's 64 columns are first copied to a *panel*, which stays in the first cache.
No sum is split among threads, so their number does not change the result.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from pyg_relkg.ops.cpu.jit import MAX_THREADS, inline, kernel, launch, num_threads
from pyg_relkg.ops.cpu.simd import Row
from pyg_relkg.ops.matmul import registers as r
from pyg_relkg.ops.matmul.matrices import Layout, Matrices, layout, whole
from pyg_relkg.ops.matmul.registers import BYTES, LANES

TILE_ROWS, PANEL_WIDTH, PANEL_DEPTH = 6, 4 * LANES, 128
PANEL_STEP = BYTES * PANEL_WIDTH
TASK_ROWS, TASK_COLUMNS = 42 * TILE_ROWS, 8 * PANEL_WIDTH
"""The part of a result that a thread takes at a time. Its factors fit in the second cache."""
PAIRS_WIDTH = 2 * PANEL_DEPTH + LANES
"""Of the buffers for rounded factors. A power of two would use few of the cache's sets."""


class View(NamedTuple):
    """A matrix in memory. ``down`` and ``across`` are the bytes to the next row and column."""

    address: int
    rows: int
    columns: int
    down: int
    across: int


class Writing(NamedTuple):
    factor: Any
    adds: bool


def multiply(
    a: Matrices, b: Matrices, out: Matrices, factor: float, adds: bool, rounds: bool
) -> None:
    _check(*(layouts := (layout(a), layout(b), layout(out))))
    threads = num_threads(MAX_THREADS)
    scratch = whole(out).new_empty
    panels = scratch(threads, PANEL_DEPTH, PANEL_WIDTH)
    pairs = scratch(threads, 2, PAIRS_WIDTH, PAIRS_WIDTH) if rounds else None
    writing, counter = Writing(np.float32(factor), bool(adds)), np.zeros(1, np.int64)
    launch(_multiply, threads, *layouts, writing, counter, panels, pairs)


def _check(a: Layout, b: Layout, out: Layout) -> None:
    """The kernel trusts its addresses."""
    equal = (a.rows, out.rows), (a.columns, b.rows), (b.columns, out.columns)
    if not (a.blocks == b.blocks == out.blocks and all(np.array_equal(*pair) for pair in equal)):
        shapes = [(x.blocks, x.rows, x.columns) for x in (a, b, out)]
        raise ValueError(f"Expected matrices that can be multiplied (got {shapes})")


@kernel
def _multiply(
    thread: int,
    threads: int,
    a: Layout,
    b: Layout,
    out: Layout,
    writing: Writing,
    counter: Array,
    panels: Array,
    buffers: Array | None,
) -> None:
    """All threads list the tasks, and each does those whose number it draws from ``counter``."""
    panel, costs = np.intp(panels[thread].ctypes.data), out.rows * out.columns * a.columns
    fair_share, task, ticket = costs.sum() // threads, 0, r.next_ticket(counter)
    for i in range(len(costs)):
        most = -(-out.rows[i] // threads) if costs[i] > fair_share else TASK_ROWS
        height = _even_part(out.rows[i], min(most, TASK_ROWS), TILE_ROWS)
        for left in range(0, out.columns[i], TASK_COLUMNS):
            for top in range(0, out.rows[i], height):
                if task == ticket:
                    views = (
                        _part(_view(a, i), top, 0, height, a.columns[i]),
                        _part(_view(b, i), 0, left, b.rows[i], TASK_COLUMNS),
                        _part(_view(out, i), top, left, height, TASK_COLUMNS),
                    )
                    steps = a.block_step, b.block_step, out.block_step
                    if buffers is None:
                        _task(views, a.blocks, steps, writing, panel, None)
                    else:
                        own = buffers[thread]
                        pairs = np.intp(own[0].ctypes.data), np.intp(own[1].ctypes.data)
                        _task(views, a.blocks, steps, writing, panel, pairs)
                    ticket = r.next_ticket(counter)
                task += 1


@inline
def _task(
    views: tuple, blocks: int, steps: tuple, writing: Writing, panel: int, pairs: Any
) -> None:
    """``views`` are of the first block, and ``steps`` lead from each block to the next."""
    a, b, out = views
    depth = _even_part(a.columns, PANEL_DEPTH if pairs is None else 2 * PANEL_DEPTH, LANES)
    for k in range(0, max(1, a.columns), depth):
        left, right = _part(a, 0, k, a.rows, depth), _part(b, k, 0, depth, b.columns)
        result, how = out, Writing(writing.factor, writing.adds or k > 0)
        for block in range(blocks):
            later = _moved(right, steps[1])
            if block == blocks - 1:
                later = _part(b, k + depth, 0, depth, b.columns)
            _product(left, right, result, later, how, panel, pairs)
            left, right, result = _moved(left, steps[0]), later, _moved(result, steps[2])


@inline
def _product(
    a: View, b: View, out: View, next_b: View, writing: Writing, panel: int, pairs: Any
) -> None:
    """For at most a task's rows and a panel's depth, or twice that depth in pairs."""
    if pairs is not None:
        a = _in_pairs(a, pairs[0])
    for left in range(0, b.columns, PANEL_WIDTH):
        right = _part(b, 0, left, b.rows, PANEL_WIDTH)
        later = _part(b, 0, left + PANEL_WIDTH, b.rows, PANEL_WIDTH)
        if later.columns <= 0:
            later = _part(next_b, 0, 0, next_b.rows, PANEL_WIDTH)
        if pairs is not None:
            right = _turned(_in_pairs(_turned(right), pairs[1]))
        _fill_panel(right, panel)
        result = _part(out, 0, left, out.rows, PANEL_WIDTH)
        if result.columns > 3 * LANES:
            _tiles(r.zeros(4), a, panel, result, later, writing, pairs)
        elif result.columns > 2 * LANES:
            _tiles(r.zeros(3), a, panel, result, later, writing, pairs)
        elif result.columns > LANES:
            _tiles(r.zeros(2), a, panel, result, later, writing, pairs)
        else:
            _tiles(r.zeros(1), a, panel, result, later, writing, pairs)


@inline
def _tiles(
    zero: Row, a: View, panel: int, out: View, later: View, writing: Writing, pairs: Any
) -> None:
    """Multiplies ``a`` by as many of the panel's columns as ``zero`` has, and fetches ``later``."""
    later = _by_rows(later)
    share = -(-later.rows // -(-a.rows // TILE_ROWS))
    for top in range(0, a.rows, TILE_ROWS):
        _fetch(_part(later, top // TILE_ROWS * share, 0, share, later.columns))
        _fetch(_part(out, top + TILE_ROWS, 0, TILE_ROWS, out.columns))
        _fetch(_by_rows(_part(a, top + 3 * TILE_ROWS, 0, TILE_ROWS, a.columns)))

        # Where fewer rows are left, the last one is multiplied again and not written.
        last, start = min(TILE_ROWS, a.rows - top) - 1, a.address + top * a.down
        down1, down2, down3 = min(1, last) * a.down, min(2, last) * a.down, min(3, last) * a.down
        down4, down5 = min(4, last) * a.down, last * a.down
        t0 = t1 = t2 = t3 = t4 = t5 = zero
        for k in range(a.columns):
            row, column = r.load(zero, panel + k * PANEL_STEP), start + k * a.across
            t0 = r.add_times(t0, row, r.number_at(column), pairs)
            t1 = r.add_times(t1, row, r.number_at(column + down1), pairs)
            t2 = r.add_times(t2, row, r.number_at(column + down2), pairs)
            t3 = r.add_times(t3, row, r.number_at(column + down3), pairs)
            t4 = r.add_times(t4, row, r.number_at(column + down4), pairs)
            t5 = r.add_times(t5, row, r.number_at(column + down5), pairs)
        _write(t0, out, top, writing)
        _write(t1, out, top + 1, writing)
        _write(t2, out, top + 2, writing)
        _write(t3, out, top + 3, writing)
        _write(t4, out, top + 4, writing)
        _write(t5, out, top + 5, writing)


@inline
def _write(total: Row, out: View, row: int, writing: Writing) -> None:
    if row < out.rows:
        address = out.address + row * out.down
        before = r.load_first(total, address, out.columns if writing.adds else 0)
        r.store_first(r.add_times(before, total, writing.factor, None), address, out.columns)


@inline
def _fill_panel(b: View, panel: int) -> None:
    if b.across == BYTES:
        for k in range(b.rows):
            row = r.load_first(r.zeros(4), b.address + k * b.down, b.columns)
            r.store_first(row, panel + k * PANEL_STEP, PANEL_WIDTH)
    else:
        for j in range(0, b.columns, LANES):
            for k in range(0, b.rows, LANES):
                x, target = (
                    _turned(_part(b, k, j, LANES, LANES)),
                    panel + k * PANEL_STEP + j * BYTES,
                )
                r.transpose(x.address, x.down, x.rows, x.columns, target, PANEL_STEP)


@inline
def _in_pairs(x: View, buffer: int) -> View:
    """Rounds ``x`` into ``buffer``, and pairs the columns of its first half with the others."""
    half, step, zero = (x.columns + 1) // 2, BYTES * PAIRS_WIDTH, r.zeros(1)
    first = _by_rows(_part(x, 0, 0, x.rows, half))
    second = _by_rows(_part(x, 0, half, x.rows, half))
    for i in range(first.rows):
        with_partner = second.columns if i < second.rows else 0
        for j in range(0, first.columns, LANES):
            offset = i * first.down + j * BYTES
            low = r.load_first(zero, first.address + offset, first.columns - j)
            high = r.load_first(zero, second.address + offset, with_partner - j)
            r.store_first(r.paired(low, high), buffer + i * step + j * BYTES, LANES)
    if x.across == BYTES:
        return View(buffer, x.rows, half, step, BYTES)
    return View(buffer, x.rows, half, BYTES, step)


@inline
def _fetch(x: View) -> None:
    for i in range(x.rows):
        for j in range(0, x.columns, LANES):
            r.fetch(x.address + i * x.down + j * BYTES)


@inline
def _view(x: Layout, i: int) -> View:
    return View(x.address[i], x.rows[i], x.columns[i], x.down, x.across)


@inline
def _part(x: View, top: int, left: int, rows: int, columns: int) -> View:
    """Cut off at the edges of ``x``. Beyond them, a size is negative."""
    address = x.address + top * x.down + left * x.across
    return View(address, min(rows, x.rows - top), min(columns, x.columns - left), x.down, x.across)


@inline
def _moved(x: View, step: int) -> View:
    return View(x.address + step, x.rows, x.columns, x.down, x.across)


@inline
def _turned(x: View) -> View:
    return View(x.address, x.columns, x.rows, x.across, x.down)


@inline
def _by_rows(x: View) -> View:
    """``x`` or its transpose, whichever has its rows in one piece."""
    return x if x.across == BYTES else _turned(x)


@inline
def _even_part(size: int, most: int, multiple: int) -> int:
    """The size of about equal parts, which is at most ``most`` rounded up to a ``multiple``."""
    parts = max(1, -(-size // max(1, most)))
    return max(1, -(-size // (parts * multiple))) * multiple
