"""Lets new entities learn quickly while the old ones move little."""

import torch
from torch import Tensor


def lengthen_steps(
    optimizer: torch.optim.Optimizer, tables: list[Tensor], rows: Tensor, factor: float
) -> None:
    """Multiplies the learning rate of some rows. Adaptive optimisers ignore a gradient's scale."""
    before: list[Tensor] = []

    def remember(*_: object) -> None:
        before[:] = [table.detach()[rows] for table in tables]

    @torch.no_grad()
    def lengthen(*_: object) -> None:
        for table, start in zip(tables, before, strict=True):
            table[rows] = start.lerp(table[rows], factor)

    optimizer.register_step_pre_hook(remember)
    optimizer.register_step_post_hook(lengthen)
