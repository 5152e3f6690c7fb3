"""Adds up the gradients of all ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.torch_internals import sparse_rows

NO_GRADIENT, DENSE = -2, -1
JOINED_BELOW = 1 << 18
"""Smaller gradients travel in one message, since each message takes a round trip."""


def sum_gradients(weights: Sequence[Tensor], world: World) -> None:
    """Gives each rank the sum of all ranks' gradients. A rank may lack any of them."""
    if world.size == 1:
        return
    counts = torch.zeros(len(weights), world.size, dtype=torch.long)
    counts[:, world.rank] = torch.tensor([_rows_in(weight.grad) for weight in weights])
    small: dict[torch.dtype, list[Tensor]] = {}
    for weight, each in zip(weights, world.sum(counts).tolist(), strict=True):
        if DENSE in each and weight.numel() < JOINED_BELOW:
            small.setdefault(weight.dtype, []).append(weight)
        elif DENSE in each:
            weight.grad = world.sum(_dense(weight).contiguous())
        elif max(each) >= 0:  # NCCL cannot reduce sparse tensors.
            weight.grad = _joined_rows(weight, [max(0, count) for count in each], world)
    for group in small.values():
        total = world.sum(torch.cat([_dense(weight).flatten() for weight in group]))
        for weight, part in zip(group, total.split([w.numel() for w in group]), strict=True):
            weight.grad = part.view_as(weight)


def _rows_in(grad: Tensor | None) -> int:
    if grad is None:
        return NO_GRADIENT
    return len(sparse_rows(grad)[0]) if grad.is_sparse else DENSE


def _dense(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense()


def _joined_rows(weight: Tensor, counts: list[int], world: World) -> Tensor:
    """``counts`` has each rank's number of rows."""
    nothing = weight.new_empty(0, dtype=torch.long), weight.detach()[:0]
    own = nothing if weight.grad is None else sparse_rows(weight.grad)
    rows, values = (world.concatenate(part, counts) for part in own)
    return torch.sparse_coo_tensor(rows[None], values, weight.shape, check_invariants=False)
