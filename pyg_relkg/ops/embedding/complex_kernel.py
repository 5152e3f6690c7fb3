"""The product of ``complex`` as a Numba kernel for the CPU, which saves training twenty passes."""

import inspect
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from pyg_relkg.ops.basic import empty
from pyg_relkg.ops.cpu.jit import kernel, launch, share
from pyg_relkg.ops.embedding import complex as definitions


def complex_product(x: Tensor, y: Tensor, conjugate_first: bool = False) -> Tensor:
    if x.dim() != 2 or x.shape != y.shape or not x.dtype == y.dtype == torch.float32:
        return inspect.unwrap(definitions.complex_product)(x, y, conjugate_first)
    return _Product.apply(x, y, conjugate_first)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, conjugate_first: bool) -> Tensor:
        ctx.save_for_backward(x, y)
        ctx.conjugate_first = conjugate_first
        out = empty(x, *x.shape)
        launch(_product, len(x), x, y, np.float32(-1 if conjugate_first else 1), out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        if ctx.conjugate_first:
            return _Product.apply(grad, y, True), _Product.apply(x, grad, False), None
        return _Product.apply(y, grad, True), _Product.apply(x, grad, True), None


@kernel
def _product(thread: int, threads: int, x: Array, y: Array, sign: Any, out: Array) -> None:
    rank = x.shape[1] // 2
    for i in share(len(x), thread, threads):
        a, b, c, d = x[i, :rank], x[i, rank:], y[i, :rank], y[i, rank:]
        real, imaginary = out[i, :rank], out[i, rank:]
        for j in range(rank):
            real[j] = a[j] * c[j] - sign * b[j] * d[j]
        for j in range(rank):
            imaginary[j] = a[j] * d[j] + sign * b[j] * c[j]
