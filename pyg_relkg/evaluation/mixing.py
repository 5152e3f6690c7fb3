"""Chooses how to mix two models, on validation triples."""

import numpy as np

from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.evaluation.scoring import Blends
from pyg_relkg.nn import Binding

WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
MAX_TRIPLES = 4000


def best_weight(first: Binding, second: Binding, held_out: HeldOut) -> float:
    """Returns the share of ``second`` that ranks best. It is 0 or 1 if no mix beats both."""
    blends = Blends([first, second], [(1 - weight, weight) for weight in WEIGHTS])
    ranks = held_out.rank(blends, "val", rows=held_out.validation_sample(MAX_TRIPLES))
    return best_of([float((1 / ranks[column]).mean()) for column in blends.columns])


def best_of(mrr: list[float]) -> float:
    """Returns the best of ``WEIGHTS``, given the MRR of each."""
    # On few triples the curve is rough, so a mix is judged together with its neighbours.
    mixed = 1 + int(np.convolve(mrr, [1, 2, 1], "valid").argmax())
    alone = 0 if mrr[0] >= mrr[-1] else -1
    return WEIGHTS[mixed if mrr[mixed] > mrr[alone] else alone]
