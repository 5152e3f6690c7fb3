"""Every private API of torch that we use. ``tests/_utils/test_internals.py`` checks each one."""

from functools import cache

import torch
from torch import Tensor
from torch.autograd import forward_ad

rebuild_tensor = torch._utils._rebuild_tensor_v2
"""What a pickled tensor calls to be rebuilt."""


def sparse_rows(grad: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the rows of a sparse gradient, which may repeat, and their values."""
    # The public accessors need a coalesced tensor, and coalescing copies even sorted rows.
    return grad._indices()[0], grad._values().contiguous()


def entry_dots(left: Tensor, right: Tensor, row: Tensor, col: Tensor, row_ptr: Tensor) -> Tensor:
    """Returns ``(left[row] * right[col]).sum(1)`` for sorted rows, without gathering either."""
    mode_sum = 0
    return torch.ops.aten._embedding_bag_per_sample_weights_backward(
        left, right, col, row_ptr[:-1], row, mode_sum
    )


def may_use_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def cpu_has_bfloat16() -> bool:
    """Whether the CPU has the instructions, and torch may use oneDNN, which alone takes them."""
    return may_use_onednn() and torch.cpu._is_avx512_bf16_supported()


@cache
def mkl_ignores_avx512() -> bool:
    """On AMD's CPUs, which alone have SSE4a, it does."""
    if not (torch.backends.mkl.is_available() and torch.__version__ >= "2.13"):
        return False
    return all(torch.cpu.get_capabilities().get(name) for name in ("avx512_f", "sse4a"))


def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight.T`` by oneDNN, which ``torch.mm`` does not use for float32. No gradient."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def is_transforming() -> bool:
    """Whether a compiler, a tracer, ``torch.func`` or forward-mode AD has to see each operation."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def tensor_version(x: Tensor) -> tuple[object, ...]:
    """Returns a value that changes with a tensor's place, and with each edit that torch counts."""
    return x.device, x.data_ptr(), x.shape, 0 if x.is_inference() else x._version


@torch.no_grad()
def weights_version(module: torch.nn.Module, watched: list[Tensor]) -> list[object]:
    """Returns a value that changes with the module's mode, and with its weights or their place.

    Torch counts neither fused optimisers nor edits of ``.data``, so ``watched`` are also summed,
    and a few rows of the others.
    """
    weights = *module.parameters(), *module.buffers()
    counted = list(map(tensor_version, weights))
    some_rows = [w[:: len(w) // 4 + 1] if w.dim() else w for w in weights]
    sums = torch.stack([weight.sum().float() for weight in (*watched, *some_rows)])
    return [module.training, counted, sums.nan_to_num().tolist()]


def weights_checksum(module: torch.nn.Module) -> list[int]:
    """Returns a value that follows the weights' bits, on whichever device they are."""
    bits = (weight.float().view(torch.int32) for weight in module.state_dict().values())
    return torch.stack([each.sum(dtype=torch.int32) for each in bits]).tolist()
