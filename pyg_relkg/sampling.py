"""Negatives for tail queries."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.triples import TripleIndex, Triples, TypeConstraint


class FilteredSampler:
    """Draws, for each query, tails that make no known triple: exactly, without retrying.

    Args:
        known: The triples to avoid, with their reverses if head queries are asked.
        num_nodes: The number of entities.
        types: If given, a negative has the node type of the true tail.
    """

    def __init__(self, known: Triples, num_nodes: int, types: TypeConstraint | None = None) -> None:
        self.index, self.types = TripleIndex(known, num_nodes), types
        keys = self.index.keys
        self._unknown_before = keys - torch.arange(keys.numel(), device=keys.device)

    def __call__(self, triples: Triples, num_negatives: int) -> tuple[Tensor, Tensor]:
        """``[batch, num_negatives]`` tails, and a mask that is false where a query has none."""
        first = self.index.first_key(triples.head, triples.rel)
        low, high = first, first + self.index.num_nodes
        if self.types is not None:
            kind = self.types.node_type[triples.tail]
            low = first + self.types.starts[kind]
            high = low + self.types.counts[kind]
        # Number the unknown keys, draw among the query's own, and map the numbers back to keys.
        start = low - torch.searchsorted(self.index.keys, low)
        count = (high - torch.searchsorted(self.index.keys, high) - start).unsqueeze(1)
        draw = torch.randint(2**62, (len(triples), num_negatives), device=first.device)
        number = start.unsqueeze(1) + draw % count.clamp(min=1)
        key = number + torch.searchsorted(self._unknown_before, number, right=True)
        mask = (count > 0).expand_as(key)
        return torch.where(mask, key - first.unsqueeze(1), triples.tail.unsqueeze(1)), mask


class SharedNegatives(NamedTuple):
    ids: Tensor
    """``[negatives]``, distinct and sorted."""
    log_weight: Tensor
    """``[negatives]``. Added to the logits, it makes up for the entities left out."""
    own: Tensor
    """``[batch]``. Where each row's answer is among ``ids``, or -1."""


def shared_negatives(
    answers: Sequence[Tensor], counts: int | list[int], number: int
) -> list[SharedNegatives]:
    """Draws about ``number`` entities for each batch of ``answers``, or all if ``number`` is 0.

    The draws overlap as little as they can. ``counts`` is the number of entities, or that of
    each node type. Types get equal shares, so that a rare one has negatives too.
    """
    counts = [counts] if isinstance(counts, int) else counts
    device, parts, weights, start = answers[0].device, [], [], 0
    for count in filter(None, counts):
        share = count if number == 0 else min(count, max(2, number // len(counts)))
        total = share * len(answers)
        if count > 64 * total:  # Repeats are rare, and the size of the table costs nothing.
            pool = torch.randint(count, (2 * total,), device=device).unique()
            pool = pool[torch.randperm(pool.numel(), device=device)]
        else:
            pool = torch.randperm(count, device=device)
        share = min(share, pool.numel())
        turn = torch.arange(share * len(answers), device=device) % pool.numel()
        parts.append(pool[turn].view(-1, share).sort().values + start)
        weights.append(torch.full((share,), math.log(count / share), device=device))
        start += count
    draws, log_weight = [], torch.cat(weights)
    for ids, batch in zip(torch.cat(parts, dim=1), answers, strict=True):
        place = torch.searchsorted(ids, batch.contiguous()).clamp_(max=ids.numel() - 1)
        draws.append(SharedNegatives(ids, log_weight, place.where(ids[place] == batch, -1)))
    return draws
