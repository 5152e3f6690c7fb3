import torch
from torch import Tensor


def mean_and_spread(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column. A constant one has an infinite spread, and so standardises to 0."""
    mean, spread = x.mean(0), x.std(0, correction=0)
    if not (mean + spread).isfinite().all():  # The sum of huge numbers has overflowed.
        mean, spread = x.double().mean(0).to(x), x.double().std(0, correction=0).to(x)
    return mean, spread.where(spread > 1e-6 * x.abs().amax(0), torch.inf)


class NodeFeatures(torch.nn.Module):
    """Adds projected features to the rows of a table from ``start`` on."""

    x: Tensor

    def __init__(self, x: Tensor, start: int, channels: int) -> None:
        super().__init__()
        x = x.float()
        mean, spread = mean_and_spread(x)
        x = (x - mean) / spread
        self.register_buffer("x", x / x.size(1) ** 0.5, persistent=False)
        self.start = start
        self.weight = torch.nn.Parameter(torch.randn(x.size(1), channels) * 0.1)

    def forward(self, table: Tensor, nodes: Tensor | None = None) -> Tensor:
        """``table`` has a row for each of ``nodes``, or for every entity."""
        if nodes is not None:
            row = nodes - self.start
            own = ((row >= 0) & (row < self.x.size(0))).nonzero().view(-1)
            return table.index_add(0, own, self.x[row[own]] @ self.weight)
        after = table.size(0) - self.start - self.x.size(0)
        return table + torch.nn.functional.pad(self.x @ self.weight, (0, 0, self.start, after))
