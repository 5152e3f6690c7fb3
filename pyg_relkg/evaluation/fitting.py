"""Fits the few numbers that are chosen on validation triples."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

MAX_ITERATIONS = 60


@torch.enable_grad()
def minimize(loss: Callable[..., Tensor], start: Sequence[Tensor]) -> list[Tensor]:
    """Returns the arguments at which a smooth ``loss`` is least, searching from ``start``."""
    values = [value.clone().requires_grad_() for value in start]
    optimizer = torch.optim.LBFGS(values, max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        (total := loss(*values)).backward()
        return total.detach()

    optimizer.step(closure)
    return [value.detach() for value in values]
