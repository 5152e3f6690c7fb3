"""Tells held-out facts from the triples that the data marks as false."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from torch import Tensor

from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.triples import Triples

Judge = Callable[[Triples], Tensor]
"""Gives a number for each triple, which is higher the more probable the triple is."""


def verdict_metrics(judge: Judge, held_out: HeldOut, split: str) -> dict[str, float]:
    """Returns the AUC if the split has false triples, and the accuracy if validation has too."""
    if (examples := _judged(judge, held_out, split)) is None:
        return {}
    rel, score, is_true = examples
    if (val := examples if split == "val" else _judged(judge, held_out, "val")) is None:
        return {"auc": auc(score, is_true)}
    verdict = score > thresholds(*val, held_out.graph.num_relations)[rel]
    return {"accuracy": float((verdict == is_true).mean()), "auc": auc(score, is_true)}


def _judged(
    judge: Judge, held_out: HeldOut, split: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The relation, merit and truth of each triple."""
    graph = held_out.graph
    true, false = graph.split(split)[held_out.rows(split)], graph.false.get(split, graph.val[:0])
    false = false[false.has_relation(held_out.targets)]
    if len(true) == 0 or len(false) == 0:
        return None
    merit = judge(triples := Triples.cat([true, false])).double()
    return triples.rel.numpy(), merit.numpy(), np.arange(len(triples)) < len(true)


def auc(score: np.ndarray, is_true: np.ndarray) -> float:
    """The chance that a true triple scores above a false one. A tie counts half."""
    true, false = int(is_true.sum()), int((~is_true).sum())
    return float((pd.Series(score).rank()[is_true].sum() - true * (true + 1) / 2) / (true * false))


def thresholds(
    rel: np.ndarray, score: np.ndarray, is_true: np.ndarray, num_relations: int
) -> np.ndarray:
    """For each relation, the score above which a triple is taken as true.

    A relation that lacks true or false examples gets the best threshold for all relations.
    """
    found = np.full(num_relations, _best_threshold(score, is_true))
    true, false = (np.bincount(rel[own], minlength=num_relations) for own in (is_true, ~is_true))
    for each in np.flatnonzero(np.minimum(true, false) > 0):
        found[each] = _best_threshold(score[rel == each], is_true[rel == each])
    return found


def _best_threshold(score: np.ndarray, is_true: np.ndarray) -> float:
    values, place = np.unique(score, return_inverse=True)
    # Each value that goes below the threshold gains its false triples and loses its true ones.
    gain = np.concatenate([[0], np.bincount(place, 1 - 2 * is_true).cumsum()])
    between = np.concatenate([[-np.inf], (values[1:] + values[:-1]) / 2, [np.inf]])
    return float(between[gain.argmax()])
