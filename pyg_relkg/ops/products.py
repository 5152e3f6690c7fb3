"""Matrix products by the quickest route. That depends only on CPU and shapes, so runs repeat."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from pyg_relkg._utils.torch_internals import cpu_has_bfloat16, mkl_ignores_avx512, onednn_linear

LEAST_COST = 1 << 23
"""A product of fewer multiplications would not earn its casts back."""
ONEDNN_COST = 1 << 28
"""From this many, oneDNN gains in float32, although it generates code for each shape."""
MULTIPLE = 32
WIDE = 1 << 20


def dot_products(x: Tensor, table: Tensor) -> Tensor:
    """``x @ table.T`` in full precision. With a large table, oneDNN is well ahead of MKL."""
    is_plain = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    is_float = all(t.is_cpu and t.dtype == torch.float32 and t.dim() == 2 for t in (x, table))
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    if is_plain and is_float and has_both and table.numel() >= WIDE and len(x) > 0:
        return onednn_linear(x.contiguous(), table.contiguous())
    return x @ table.T


def quick_product(a: Tensor, b: Tensor, out: Tensor, may_round: bool = False) -> None:
    """Writes ``a @ b`` into ``out``, through bfloat16 if it may and the CPU has that.

    Rounding is for training, and not for distances, which are small differences of large products.
    """
    cost = a.numel() * b.size(1)
    pays = _is_large_on_cpu(a, cost) and b.dtype == a.dtype
    if pays and may_round and cpu_has_bfloat16():
        out.copy_((_rounded(a) @ _rounded(b))[: a.size(0), : b.size(1)])
    elif pays and cost >= ONEDNN_COST and mkl_ignores_avx512():
        out.copy_(onednn_linear(a, b.T if b.is_contiguous() else b.T.contiguous()))
    else:
        torch.mm(a, b, out=out)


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
