"""The arithmetic of a hop of a path model, on the edges that ``walk`` has chosen.

Each function is defined in plain PyTorch, for any device. On the CPU and in float32 its twin in
``hop_kernel`` runs instead, and gives the same values and gradients. Rows are never taken as
``table[index]``, since CUDA sums that gradient serially.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.dispatch import with_kernel
from pyg_relkg.ops.paths.chains import Slots
from pyg_relkg.ops.paths.walk import Edges, Reach

MERIT_STEPS = 4096
"""Merits are compared in steps of 1 / 4096, so that rounding errors do not decide a tie."""
MAX_LEVEL = 2**30


class States(NamedTuple):
    """The reached entities that have a state, for all queries in one list."""

    query: Tensor  # [states]
    column: Tensor  # [states]


class Weights(NamedTuple):
    """A query's vector for a relation is ``mix[query] @ basis[rel]`` plus its slot's vector."""

    basis: Tensor  # [relations, rank, width]
    mix: Tensor  # [queries, rank]
    by_slot: Tensor  # [pairs, width]
    slots: Slots
    asked: Tensor  # [queries], the number of the query's relation among the asked ones


def level(merit: Tensor) -> Tensor:
    """A merit as an integer to sort by. One that is not finite counts as zero."""
    steps = merit.detach().float() * MERIT_STEPS
    return steps.where(steps.abs() < MAX_LEVEL, 0).long()


@with_kernel
def score_arrivals(
    score: Tensor,
    wanted: Tensor,
    prior: Tensor,
    profile: Tensor,
    index: Tensor,
    reach: Reach,
    first: Tensor,
) -> Tensor:
    """Extends ``score`` by the starting scores of the entities that were just reached.

    Args:
        score: ``[queries, earlier columns]``, the running scores.
        wanted: ``[queries, P]``, to multiply with an entity's profile.
        prior: ``[queries, buckets]``, a term for the entity's bucket.
        profile: ``[profiles, P]``.
        index: ``[queries, columns]``, rows of ``profile``. Only the new columns' count.
        reach: What is reached now.
        first: ``[queries]``, the first new column.

    Returns:
        ``[queries, columns]``, with zeros as padding.
    """
    columns = torch.arange(reach.node.size(1), device=score.device)
    start = (F.embedding(index, profile) @ wanted.unsqueeze(2)).squeeze(2)
    start = (start + prior.gather(1, reach.bucket.long())).where(columns < reach.size[:, None], 0)
    return F.pad(score, (0, len(columns) - score.size(1))).where(columns < first[:, None], start)


@with_kernel
def hop(
    x: Tensor,
    weights: Weights,
    scale: Tensor,
    gate: Tensor,
    read: Tensor,
    score: Tensor,
    edges: Edges,
    size: Tensor,
    states: States,
    by_gate: int,
    by_score: int,
) -> tuple[Tensor, Tensor, Tensor, States]:
    """Sends messages, adds their read-out to the scores, and gives the best entities a state.

    An edge's message is ``x[state] * weight[query, rel] * scale[kind]``. A target sums
    the first half of the channels, and takes the maximum of zero and its messages in the second.
    Its aggregate is that, as ``a / sqrt(1 + |a|)``.

    Args:
        x: ``[states, width]``, what each state sends.
        weights: Each query's vector for each relation.
        scale: ``[kinds, width]``.
        gate: ``[queries, width]``. Its product with an aggregate is the entity's gate.
        read: ``[queries, width]``. Its product with an aggregate adds to the entity's score.
        score: ``[queries, columns]``, the running scores.
        edges: The edges to follow.
        size: ``[queries]``, how many columns are in use.
        states: The entities that have a state.
        by_gate: How many more get one for their gate. Of equals, the earlier column wins.
        by_score: How many more get one after those, for their new score.

    Returns:
        The new scores; each state's aggregate and gate; and the states, with the new ones last.
    """
    (num_queries, num_columns), half = score.shape, x.size(1) // 2
    query = torch.repeat_interleave(edges.ptr.diff(), output_size=len(edges.rel))
    basis, mix, by_slot, slots, asked = weights
    pairs, pair = (query * len(basis) + edges.rel).unique(return_inverse=True)
    its_query, rel = pairs // len(basis), pairs % len(basis)
    weight = (mix.index_select(0, its_query).unsqueeze(1) @ basis.index_select(0, rel)).squeeze(1)
    weight = weight + by_slot.index_select(0, slots.pairs(asked[its_query], rel))
    message = x.index_select(0, edges.state) * weight.index_select(0, pair)
    message = message * scale.index_select(0, edges.kind)  # [edges, width]

    target = (query * num_columns + edges.column).unsqueeze(1)
    zeros = message.new_zeros(num_queries * num_columns, x.size(1))
    summed = zeros[:, :half].index_add(0, target.view(-1), message[:, :half])
    rest = message[:, half:]
    largest = zeros[:, half:].scatter_reduce(0, target.expand_as(rest), rest, "amax").relu()
    total = torch.cat([summed, largest], 1).view(num_queries, num_columns, -1)
    aggregate = total / (1 + total.abs()).sqrt()  # [queries, columns, width]

    logit = (aggregate * gate.unsqueeze(1)).sum(2)
    score = score + (aggregate * read.unsqueeze(1)).sum(2)
    free = torch.arange(num_columns, device=x.device) < size.unsqueeze(1)
    free[states] = False
    chosen = _best(logit, free, by_gate)
    chosen |= _best(score, free & ~chosen, by_score)
    states = States(*map(torch.cat, zip(states, chosen.nonzero(as_tuple=True), strict=True)))
    place = states.query * num_columns + states.column
    aggregate, logit = (each.flatten(0, 1).index_select(0, place) for each in (aggregate, logit))
    return score, aggregate, logit, states


def _best(merit: Tensor, free: Tensor, count: int) -> Tensor:
    """Marks the ``count`` best of the free columns in each row."""
    columns = merit.size(1)
    key = level(merit).where(free, -MAX_LEVEL) * columns
    best = (key - torch.arange(columns, device=key.device)).topk(min(count, columns)).indices
    return torch.zeros_like(free).scatter_(1, best, True) & free
