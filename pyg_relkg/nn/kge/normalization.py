"""Batch normalisation that learns only from real queries."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

QUERY_SCALE = 0.2
"""A query's channels start this small, since a penalty on long queries would drown the loss."""


class QueryNorm(torch.nn.BatchNorm1d):
    """Normalises ``[queries, channels, ...]``. A single query takes the running statistics."""

    def __init__(self, channels: int, scale: float = 1.0) -> None:
        self.scale = scale
        super().__init__(channels)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.constant_(self.weight, self.scale)

    def forward(self, x: Tensor) -> Tensor:
        learns = self.training and len(x) > 1
        statistics = self.running_mean, self.running_var
        return F.batch_norm(
            x, *statistics, self.weight, self.bias, learns, self.momentum or 0, self.eps
        )


@contextmanager
def running_statistics(module: torch.nn.Module) -> Iterator[None]:
    """Within it, the module's normalisations neither use nor learn a batch's statistics."""
    norms = [each for each in module.modules() if isinstance(each, QueryNorm) and each.training]
    for norm in norms:
        norm.eval()
    try:
        yield
    finally:
        for norm in norms:
            norm.train()
