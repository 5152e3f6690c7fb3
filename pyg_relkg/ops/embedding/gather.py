"""All that a training step takes from an entity table. ``gather_kernel`` has the CPU's twin."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.basic import dropout
from pyg_relkg.ops.dispatch import with_kernel_if_large
from pyg_relkg.ops.embedding.powers import power_sum


class Lookup(NamedTuple):
    """Each distinct row of the table is read once, and so has one row of the gradient."""

    ids: Tensor
    """The distinct rows, in rising order."""
    uses: Tensor
    """How often the penalty counts each of them."""
    rows: Tensor
    """The wanted vectors, as positions in ``ids``."""
    sizes: list[int]
    """The lengths of the parts into which those are split."""


@with_kernel_if_large
def gather_rows(
    table: Tensor,
    imaginary: Tensor | None,
    lookup: Lookup,
    rate: float,
    power: int | None,
    sparse: bool,
) -> tuple[Tensor, ...]:
    """Returns the parts of ``lookup`` after dropout, and then the penalty.

    Args:
        table: ``[entities, width]``.
        imaginary: For complex vectors, the table of their second halves.
        lookup: The rows to take.
        rate: That of the dropout.
        power: That of the penalty. Without one, the penalty is 0.
        sparse: Whether the tables' gradients are sparse.
    """
    x = F.embedding(lookup.ids, table, sparse=sparse)
    if imaginary is not None:
        x = torch.cat([x, F.embedding(lookup.ids, imaginary, sparse=sparse)], dim=1)
    rows, penalty = dropout(x.index_select(0, lookup.rows), rate), x.new_zeros(())
    if power is not None:
        penalty = (power_sum(x, power, imaginary is not None) * lookup.uses).sum()
    return *rows.split(lookup.sizes), penalty
