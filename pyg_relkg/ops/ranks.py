"""Ranks from scores."""

import torch
from torch import Tensor


def check_scores(scores: Tensor) -> None:
    if scores.sum().isnan() and scores.isnan().any():  # The sum is the quick test.
        raise FloatingPointError("Expected scores that can be ranked (got NaN)")


def average_rank(
    scores: Tensor,
    answer: Tensor,
    skip: tuple[Tensor, Tensor] | None = None,
    allowed: Tensor | None = None,
) -> Tensor:
    """The rank, from 1, of column ``answer[b]`` in row ``b``: the mean of its best and worst.

    Overwrites ``scores``. The answer competes with neither the distinct (row, column) cells of
    ``skip`` nor those where ``allowed`` is false.
    """
    rows = torch.arange(scores.size(0), device=scores.device)
    skips = [(rows, answer)] if skip is None else [(rows, answer), skip]
    return 1 + negatives_above(scores, scores[rows, answer], skips, allowed)


def negatives_above(
    scores: Tensor, own: Tensor, skips: list[tuple[Tensor, Tensor]], allowed: Tensor | None
) -> Tensor:
    """What each row adds to the rank of its ``own`` score. Overwrites ``scores``."""
    # A negative adds 1 to the rank if above, 1/2 if tied and 0 if below: (sign + 1) / 2.
    fits = scores.is_floating_point() and scores.size(1) < 2**24
    exact = torch.float32 if fits else torch.float64
    scores = scores.to(torch.promote_types(scores.dtype, exact))
    sign = scores.sub_(own.unsqueeze(1)).sign_()  # sign(inf - inf) is 0.
    if allowed is not None:
        sign.masked_fill_(~allowed, -1)
    for cells in skips:
        sign[cells] = -1
    return (sign.sum(1).long() + scores.size(1)).to(exact) / 2
