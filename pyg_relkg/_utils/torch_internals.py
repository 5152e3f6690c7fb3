"""Every private API of torch that we use. ``tests/_utils/test_internals.py`` checks each one."""

import torch
from torch import Tensor

rebuild_tensor = torch._utils._rebuild_tensor_v2
"""What a pickled tensor calls to be rebuilt."""


def touched_rows(grad: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the distinct rows of a sparse gradient, and their values."""
    # The public accessors need a coalesced tensor, and coalescing copies even sorted rows.
    if not (grad._indices()[0].diff() > 0).all():
        grad = grad.coalesce()
    return grad._indices()[0], grad._values().contiguous()


def entry_dots(left: Tensor, right: Tensor, row: Tensor, col: Tensor, row_ptr: Tensor) -> Tensor:
    """Returns ``(left[row] * right[col]).sum(1)`` for sorted rows, without gathering either."""
    mode_sum = 0
    return torch.ops.aten._embedding_bag_per_sample_weights_backward(
        left, right, col, row_ptr[:-1], row, mode_sum
    )


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


@torch.no_grad()
def weights_version(module: torch.nn.Module) -> list[object]:
    """Returns a value that changes with the module's mode, and with its weights or their place."""
    weights = *module.parameters(), *module.buffers()
    counted = [(w.data_ptr(), 0 if w.is_inference() else w._version) for w in weights]
    # Fused optimisers and edits of `.data` are not counted. A sum costs less than one query.
    sums = torch.stack([weight.sum().float() for weight in module.parameters()])
    return [module.training, counted, sums.tolist()]
