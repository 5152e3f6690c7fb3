"""Chooses among classifiers, and their number of epochs, on the training labels alone."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.neighbors import Subgraph
from pyg_relkg.nn.models.classifier.model import EntityClassifier

FOLDS, MAX_EPOCHS = 4, 60
CLEAR = 2
"""A difference counts if it is this many standard errors."""

Start = Callable[[], tuple[EntityClassifier, torch.optim.Optimizer]]


def held_out_probabilities(start: Start, subgraph: Subgraph, y: Tensor, fold: Tensor) -> Tensor:
    """``[epochs, labels, classes]``, each label's from a model that was not given its fold."""
    found = torch.empty(MAX_EPOCHS + 1, len(y), int(y.max()) + 1)
    for each in range(FOLDS):
        (model, optimizer), is_given = start(), fold != each
        for probabilities in found:
            optimizer.zero_grad()
            logits = model.logits(subgraph)
            F.cross_entropy(logits[is_given], y[is_given]).backward()
            optimizer.step()
            probabilities[~is_given] = logits.detach()[~is_given].softmax(1)
    return found[1:]  # A step's logits are those of the epoch before.


def deal_folds(y: Tensor) -> Tensor:
    """Spreads each class evenly over the folds."""
    shuffled = torch.randperm(len(y))
    return shuffled[y[shuffled].argsort(stable=True)].argsort() % FOLDS


def best_choice(probabilities: Sequence[Tensor], y: Tensor) -> tuple[list[int], int]:
    """Which of two models to keep, or both if neither is clearly better, and their epochs."""

    def errors(p: Tensor) -> Tensor:  # Brier's score, which one sure mistake cannot dominate.
        return (p - F.one_hot(y, p.size(2))).square().sum(2)

    first, second = (each[each.mean(1).argmin()] for each in map(errors, probabilities))
    gap = first - second
    is_clear = gap.mean().abs() > CLEAR * gap.std() / len(y) ** 0.5
    kept = [int(gap.mean() > 0)] if is_clear else [0, 1]
    mean = torch.stack([probabilities[i] for i in kept]).mean(0)
    return kept, int(errors(mean).mean(1).argmin()) + 1
