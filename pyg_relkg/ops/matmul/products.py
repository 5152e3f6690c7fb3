"""Matrix products by the quickest route. That depends only on CPU and shapes, so runs repeat."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from pyg_relkg._utils.torch_internals import (
    cpu_has_bfloat16,
    is_transforming,
    may_use_onednn,
    mkl_ignores_avx512,
    onednn_linear,
)
from pyg_relkg.ops.cpu.threads import run_products
from pyg_relkg.ops.dispatch import uses_kernels
from pyg_relkg.ops.matmul.matrices import Matrices, listed, whole

LEAST_COST = 1 << 22
"""A product of fewer multiplications would not earn back its casts, or a kernel's launch."""
MULTIPLE = 32
WIDE, MANY = 1 << 20, 128
"""oneDNN pays for a table of this many numbers, or for as much work as this many queries on it."""


def dot_products(x: Tensor, table: Tensor) -> Tensor:
    """``x @ table.T`` in full precision. With a large table, oneDNN is well ahead of MKL."""
    is_plain = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    is_float = all(t.is_cpu and t.dtype == torch.float32 and t.dim() == 2 for t in (x, table))
    has_both = torch.backends.mkl.is_available() and may_use_onednn()
    is_large = len(x) > 0 and (table.numel() >= WIDE or len(x) * table.numel() >= MANY * WIDE)
    if is_plain and is_float and has_both and is_large:
        return onednn_linear(x.contiguous(), table.contiguous())
    return x @ table.T


def multiply(
    a: Matrices,
    b: Matrices,
    out: Matrices,
    factor: float = 1,
    adds: bool = False,
    may_round: bool = False,
) -> None:
    """Writes ``factor * a[i] @ b[i]`` into each ``out[i]``, without a gradient.

    Args:
        a: The left factors.
        b: The right factors.
        out: The results. They must not overlap.
        factor: Scales the products.
        adds: Whether the products are added to what ``out`` holds.
        may_round: Whether the factors may be rounded to bfloat16, if the CPU is quicker with that.
            That is for training, and not for a small difference of large products.
    """
    if _suits_kernel(a, b, out):
        from pyg_relkg.ops.matmul import products_kernel

        rounds = may_round and cpu_has_bfloat16() and _compiles_with("avx512bf16")
        return products_kernel.multiply(a, b, out, factor, adds, rounds)
    is_batch = all(isinstance(x, Tensor) and x.dim() == 3 for x in (a, b, out))  # One `bmm`.
    lists = ([whole(x).detach()] if is_batch else listed(x) for x in (a, b, out))
    jobs = [job for job in zip(*lists, strict=True) if job[2].numel() > 0]
    costs = [result.numel() * left.size(-1) for left, _, result in jobs]

    def multiply_one(i: int) -> None:
        left, right, result = jobs[i]
        if result.dim() == 3 and not result.is_contiguous():  # BLAS would take them one by one.
            result.copy_(torch.baddbmm(result, left, right, beta=int(adds), alpha=factor))
        elif result.dim() == 3:
            result.baddbmm_(left, right, beta=int(adds), alpha=factor)
        elif may_round and _is_large_on_cpu(left, costs[i]) and cpu_has_bfloat16():
            product = (_rounded(left) @ _rounded(right))[: len(left), : right.size(1)]
            (result if adds else result.zero_()).add_(product, alpha=factor)
        else:
            result.addmm_(left, right, beta=int(adds), alpha=factor)

    return run_products(multiply_one, costs, whole(out).device)


def _suits_kernel(a: Matrices, b: Matrices, out: Matrices) -> bool:
    """Where MKL leaves AVX-512 unused, the kernel is twice as fast."""
    left, right, result = tensors = whole(a), whole(b), whole(out)
    cost = left.numel() * result.size(-1)
    return (
        all(_is_large_on_cpu(tensor, cost) for tensor in tensors)
        and 1 in left.stride()[-2:]
        and 1 in right.stride()[-2:]
        and result.stride(-1) == 1
        and not (is_transforming() or any(map(Tensor.is_neg, tensors)))
        and mkl_ignores_avx512()
        and _compiles_with("avx512f")
    )


def _compiles_with(feature: str) -> bool:
    if not uses_kernels():
        return False
    from pyg_relkg._utils.numba_internals import compiles_with

    return compiles_with(feature)


def rounding(x: Tensor, cost: int, is_training: bool) -> AbstractContextManager:
    """Autocast to bfloat16 for a training step's ``cost`` multiplications on ``x``, if it pays."""
    if is_training and torch.is_grad_enabled() and _is_large_on_cpu(x, cost) and cpu_has_bfloat16():
        return torch.autocast("cpu", torch.bfloat16)
    return nullcontext()


def _is_large_on_cpu(x: Tensor, cost: int) -> bool:
    """Whether another route than torch's usual one could pay for a product with ``x``."""
    return cost >= LEAST_COST and x.is_cpu and x.dtype == torch.float32


def _rounded(x: Tensor) -> Tensor:
    """oneDNN generates code for each new shape, so the shapes are padded to a few."""
    if x.stride(0) < x.stride(1):
        return _rounded(x.T).T
    out = x.new_zeros([-(-size // MULTIPLE) * MULTIPLE for size in x.shape], dtype=torch.bfloat16)
    out[: x.size(0), : x.size(1)] = x
    return out
