"""Which of two models ranks the same validation triples better."""

import math
from typing import NamedTuple

from torch import Tensor

from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.nn import LinkModel

SURE = 2.5
"""A gain of this many standard errors is taken to be real."""


class Gain(NamedTuple):
    """In MRR."""

    mean: float
    error: float

    @property
    def is_sure(self) -> bool:
        return self.mean > SURE * self.error


def gain(model: LinkModel, other: LinkModel, held_out: HeldOut, rows: Tensor) -> Gain:
    """Returns how far ``model`` is ahead of ``other`` on these rows of the validation split."""
    own, its = (
        1 / held_out.rank(held_out.bind(each.eval()), "val", rows=rows, fitting=True)["rank"]
        for each in (model, other)
    )
    by_triple = (own - its).to_numpy().reshape(2, -1).mean(0)
    error = by_triple.std() / math.sqrt(len(rows) - 1) if len(rows) > 1 else math.inf
    return Gain(float(by_triple.mean()), float(error))
