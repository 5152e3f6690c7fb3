"""Lists of matrices that lie in one tensor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Runs(NamedTuple):
    """The matrices that consecutive rows of ``x`` make up."""

    x: Tensor
    sizes: list[int]
    """The rows of each."""
    widths: list[int] | None = None
    """If given, each has only so many of the first columns."""
    blocks: int = 1
    """Cuts the columns into equal parts, so that each run is ``[blocks, rows, columns]``."""
    is_transposed: bool = False

    @property
    def mT(self) -> "Runs":
        return self._replace(is_transposed=not self.is_transposed)


Matrices = Runs | Tensor
"""A tensor is one matrix, ``[matrices, rows, columns]``, or that with blocks before the rows."""


class Layout(NamedTuple):
    """Where matrices are in memory. The arrays have a value for each, and steps are in bytes."""

    address: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    blocks: int
    block_step: int
    down: int
    across: int


def whole(matrices: Matrices) -> Tensor:
    return matrices.x if isinstance(matrices, Runs) else matrices


def listed(matrices: Matrices) -> Sequence[Tensor]:
    """Views of each, which are ``[blocks, rows, columns]`` only if there are several blocks."""
    x = whole(matrices).detach()
    if not isinstance(matrices, Runs):
        return [x] if x.dim() == 2 else (x.squeeze(1) if x.dim() == 4 else x).unbind()
    _, sizes, widths, blocks, is_transposed = matrices
    x = x if blocks == 1 else x.unflatten(1, (blocks, -1)).transpose(0, 1)
    runs = x.mT.split(sizes, dim=-1) if is_transposed else x.split(sizes, dim=-2)
    if widths is None:
        return runs
    across = -2 if is_transposed else -1
    return [run.narrow(across, 0, width) for run, width in zip(runs, widths, strict=True)]


def layout(matrices: Matrices) -> Layout:
    return _of_runs(matrices) if isinstance(matrices, Runs) else _of_stack(matrices)


def _steps(x: Tensor) -> list[int]:
    return [stride * x.element_size() for stride in x.stride()]


def _of_stack(x: Tensor) -> Layout:
    if x.dim() < 4:
        x = x[None, None] if x.dim() == 2 else x.unsqueeze(1)
    (count, blocks, rows, columns), (step, *inner_steps) = x.shape, _steps(x)
    address = x.data_ptr() + step * np.arange(count)
    return Layout(address, np.full(count, rows), np.full(count, columns), blocks, *inner_steps)


def _of_runs(runs: Runs) -> Layout:
    (x, sizes, widths, blocks, is_transposed), (down, across) = runs, _steps(runs.x)
    rows, width = np.array(sizes), x.size(1) // blocks
    columns = np.full(len(sizes), width) if widths is None else np.array(widths)
    if rows.sum() != len(x) or rows.shape != columns.shape or columns.max() > width:
        raise ValueError(f"Expected runs that make up {list(x.shape)} (got {sizes} and {widths})")
    address, block_step = x.data_ptr() + down * (rows.cumsum() - rows), width * across
    if is_transposed:
        return Layout(address, columns, rows, blocks, block_step, across, down)
    return Layout(address, rows, columns, blocks, block_step, down, across)
