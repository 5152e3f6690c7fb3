"""Negatives for tail queries."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.basic import sorted_values
from pyg_relkg.triples import TripleIndex, Triples, TypeConstraint

SLICE_SIZE = 256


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


class Slice(NamedTuple):
    """Distinct queries, and the distinct candidates that they share."""

    anchor: Tensor
    rel: Tensor
    candidates: Tensor
    log_weight: Tensor
    """``[candidates]``. Added to the scores, it makes up for the entities left out."""
    row: Tensor
    """``[triples]``. Each triple's query."""
    column: Tensor
    """``[triples]``. Each triple's answer, among ``candidates``."""
    anchor_column: Tensor
    """``[queries]``. Where each anchor is among ``candidates``, or -1."""


class SharedSampler:
    """Cuts random batches of ``queries`` into slices that share their candidates.

    A slice's candidates are its own answers, which are likely rivals for each other because its
    relations are few, and some entities drawn uniformly. Each weighs 1 over its chance to be there.

    Args:
        queries: All triples that batches are drawn from, sorted by relation and head.
        counts: The number of entities of each node type. Types get equal shares of the draws,
            so that a rare one has negatives too.
        number: The uniform draws for each slice, or 0 for all entities.
    """

    def __init__(self, queries: Triples, counts: list[int], number: int) -> None:
        self.queries, self.counts, self.number = queries, counts, number
        position = torch.arange(len(queries), device=queries.tail.device)
        self._by_answer = sorted_values(position.add_(queries.tail, alpha=len(queries)))

    def __call__(self, batch: Tensor) -> list[Slice]:
        """``batch`` holds distinct positions in ``queries``, in rising order."""
        triples, total, num_nodes = self.queries[batch], len(self.queries), sum(self.counts)
        slices = -(-len(batch) // SLICE_SIZE)
        owner = torch.arange(len(batch), device=batch.device) * slices // len(batch)
        ends = torch.stack([owner, triples.rel, triples.head])
        is_first = F.pad((ends[:, 1:] != ends[:, :-1]).any(0), (1, 0), value=True)
        distinct, row = triples[is_first], is_first.cumsum(0) - 1

        drawn, chance = self._uniform(slices, batch.device)
        drawn = drawn + num_nodes * torch.arange(slices, device=batch.device).unsqueeze(1)
        keys = torch.cat([owner * num_nodes + triples.tail, drawn.flatten()])
        keys, column = keys.unique(return_inverse=True)
        home, ids = keys // num_nodes, keys % num_nodes

        # A slice is a random share of a range of `queries`, in which an entity answers some.
        size = owner.bincount()
        bounds = F.pad(batch[size.cumsum(0) - size], (0, 1), value=total)
        bounds[0] = 0
        low, high = (
            torch.searchsorted(self._by_answer, ids * total + bounds[home + i]) for i in (0, 1)
        )
        kind = torch.bucketize(ids, ids.new_tensor(self.counts).cumsum(0), right=True)
        missed = (1 - len(batch) / total) ** (high - low) * (1 - chance[kind])
        log_weight = -torch.log1p(-missed)

        row_owner = owner[is_first]
        rows, columns = row_owner.bincount(), home.bincount()
        first_column = columns.cumsum(0) - columns
        anchor_key = row_owner * num_nodes + distinct.head
        found = torch.searchsorted(keys, anchor_key).clamp_(max=len(keys) - 1)
        anchor = (found - first_column[home[found]]).where(keys[found] == anchor_key, -1)
        row = row - (rows.cumsum(0) - rows)[owner]
        column = column[: len(batch)] - first_column[owner]
        values = distinct.head, distinct.rel, ids, log_weight, row, column, anchor
        sizes = torch.stack([rows, rows, columns, columns, size, size, rows]).tolist()
        return list(map(Slice, *map(torch.split, values, sizes)))

    def _uniform(self, slices: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """``[slices, draws]`` ids that repeat as little as they can, and each type's chance."""
        parts, chances, start = [], [], 0
        for count in self.counts:
            share = min(count, max(2, self.number // len(self.counts)) if self.number else count)
            if count > 64 * share * slices:  # Repeats are rare, and a shuffle would cost more.
                ids = torch.randint(count, (slices, share), device=device)
            else:
                turn = torch.arange(slices * share, device=device) % max(1, count)
                ids = torch.randperm(count, device=device)[turn].view(slices, share)
            parts.append(ids + start)
            chances.append(share / max(1, count))
            start += count
        return torch.cat(parts, dim=1), torch.tensor(chances, device=device)
