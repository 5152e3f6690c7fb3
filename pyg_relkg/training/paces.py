"""Lets what has changed learn quickly while the other weights move little."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor


class Pace(NamedTuple):
    """Factors on the learning rate of some rows of a weight."""

    dim: int
    rows: Tensor
    factors: Tensor  # Broadcasts over the selected rows.


Paces = Mapping[Tensor, Pace]


def set_paces(optimizer: torch.optim.Optimizer, paces: Paces) -> None:
    """Lengthens the steps of these rows, since adaptive optimisers ignore a gradient's scale."""
    weights = [w for group in optimizer.param_groups for w in group["params"] if w in paces]
    own = [(weight, paces[weight]) for weight in weights]
    before: list[Tensor] = []

    @torch.no_grad()
    def remember(*_: object) -> None:
        before[:] = [weight.index_select(pace.dim, pace.rows) for weight, pace in own]
        for weight, pace in own:  # From zero, even a tiny step is not lost to rounding.
            weight.index_fill_(pace.dim, pace.rows, 0)

    @torch.no_grad()
    def lengthen(*_: object) -> None:
        for (weight, (dim, rows, factors)), start in zip(own, before, strict=True):
            weight.index_copy_(dim, rows, start.addcmul_(weight.index_select(dim, rows), factors))

    optimizer.register_step_pre_hook(remember)
    optimizer.register_step_post_hook(lengthen)
