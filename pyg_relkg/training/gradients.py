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
    large, sparse = [], {}
    for weight, each in zip(weights, world.sum(counts).tolist(), strict=True):
        if DENSE in each and weight.numel() < JOINED_BELOW:
            small.setdefault(weight.dtype, []).append(weight)
        elif DENSE in each:
            large.append([weight])
        elif max(each) >= 0:  # NCCL cannot reduce sparse tensors.
            sparse[weight] = [max(0, count) for count in each]
    _sum_dense([*large, *small.values()], world)
    _join_sparse(sparse, world)


def _rows_in(grad: Tensor | None) -> int:
    if grad is None:
        return NO_GRADIENT
    return len(sparse_rows(grad)[0]) if grad.is_sparse else DENSE


def _sum_dense(groups: list[list[Tensor]], world: World) -> None:
    messages = []
    for group in groups:
        grads = [torch.zeros_like(w) if w.grad is None else w.grad.to_dense() for w in group]
        messages.append(
            torch.cat([g.flatten() for g in grads]) if len(grads) > 1 else grads[0].flatten()
        )
    world.sum_in_place(messages)
    for group, total in zip(groups, messages, strict=True):
        for weight, part in zip(group, total.split([w.numel() for w in group]), strict=True):
            weight.grad = part.view_as(weight)


def _join_sparse(counts: dict[Tensor, list[int]], world: World) -> None:
    """``counts`` has each rank's number of rows for each weight."""
    parts = []
    for weight, each in counts.items():
        nothing = weight.new_empty(0, dtype=torch.long), weight.detach()[:0]
        parts += [
            (own, each) for own in (nothing if weight.grad is None else sparse_rows(weight.grad))
        ]
    joined = world.concatenate(parts)
    for weight, rows, values in zip(counts, joined[::2], joined[1::2], strict=True):
        weight.grad = torch.sparse_coo_tensor(
            rows.unsqueeze(0), values, weight.shape, check_invariants=False
        )
