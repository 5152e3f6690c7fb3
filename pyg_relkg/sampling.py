"""Negatives for tail queries."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.basic import find_keys, pointers, sorted_values
from pyg_relkg.ops.embedding.blocks import Blocks
from pyg_relkg.ops.search import count_between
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
        """Returns ``[batch, num_negatives]`` tails, and a mask of the queries that have any."""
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


class Slices(NamedTuple):
    """Several of :class:`Slice`, end to end. Rows count on, and columns start anew in each."""

    joined: Slice
    blocks: Blocks
    of_query: Tensor
    """``[queries]``. Each query's slice."""

    def split(self) -> list[Slice]:
        """Returns each slice by itself."""
        (anchor, rel, candidates, log_weight, row, column, anchor_column) = self.joined
        (rows, columns), of_triple = self.blocks, self.of_query[row]
        triples = of_triple.bincount().tolist()
        row = row - torch.searchsorted(self.of_query, of_triple)
        parts = (
            anchor.split(rows),
            rel.split(rows),
            candidates.split(columns),
            log_weight.split(columns),
            row.split(triples),
            column.split(triples),
            anchor_column.split(rows),
        )
        return [Slice(*fields) for fields in zip(*parts, strict=True)]


class SharedSampler:
    """Cuts random batches of ``queries`` into slices that share their candidates.

    A slice's candidates are its own answers, which are likely negatives for each other because
    its relations are few, and some entities drawn uniformly. Each weighs 1 over its chance to be
    there.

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
        self._answer_ptr = pointers(queries.tail, sum(counts))

    def __call__(self, batch: Tensor) -> list[Slice]:
        """Returns the slices of ``batch``: distinct positions in ``queries``, in rising order."""
        return self.draw(batch).split()

    @staticmethod
    def count(batch: Tensor) -> int:
        """Returns the number of slices in ``batch``."""
        return -(-len(batch) // SLICE_SIZE)

    def draw(self, batch: Tensor, rank: int = 0, size: int = 1) -> Slices:
        """Returns the slices end to end: all, or those of one ``rank`` among ``size`` processes."""
        num_nodes, num_slices, device = sum(self.counts), self.count(batch), batch.device
        slice_of_triple = torch.arange(len(batch), device=device) * num_slices // len(batch)
        drawn, draw_chance = self._uniform(num_slices, device)
        # A slice is a random share of a range of `queries`.
        starts = batch[pointers(slice_of_triple, num_slices)[1:-1]]
        low, high = F.pad(starts, (1, 0)), F.pad(starts, (0, 1), value=len(self.queries))

        is_own = slice_of_triple % size == rank
        triples, slice_of_triple = self.queries[batch[is_own]], slice_of_triple[is_own] // size
        drawn, low, high = drawn[rank::size], low[rank::size], high[rank::size]

        # The triples of one query are adjacent, and share a row of scores within their slice.
        query_key = torch.stack([slice_of_triple, triples.rel, triples.head])
        starts_row = F.pad((query_key.diff(dim=1) != 0).any(0), (1, 0), value=True)
        queries, slice_of_row = triples[starts_row], slice_of_triple[starts_row]
        row = starts_row.cumsum(0) - 1

        # A slice's candidates are its answers and its draws. Each pair of the two is one key.
        drawn_keys = drawn + num_nodes * torch.arange(len(drawn), device=device).unsqueeze(1)
        keys = torch.cat([slice_of_triple * num_nodes + triples.tail, drawn_keys.flatten()])
        keys, column = keys.unique(return_inverse=True)
        slice_of_column, candidates = keys // num_nodes, keys % num_nodes

        anchor_column, is_candidate = find_keys(keys, slice_of_row * num_nodes + queries.head)

        # From here on, columns count within their slice.
        rows, columns = slice_of_row.bincount(), slice_of_column.bincount()
        first_column = columns.cumsum(0) - columns
        column = column[: len(triples)] - first_column[slice_of_triple]
        anchor_column = (anchor_column - first_column[slice_of_row]).where(is_candidate, -1)

        kind = torch.bucketize(candidates, batch.new_tensor(self.counts).cumsum(0), right=True)
        answers = self._answers_between(candidates, low[slice_of_column], high[slice_of_column])
        absence = (1 - len(batch) / len(self.queries)) ** answers * (1 - draw_chance[kind])
        log_weight = -torch.log1p(-absence)
        joined = Slice(
            queries.head, queries.rel, candidates, log_weight, row, column, anchor_column
        )
        return Slices(joined, Blocks(rows.tolist(), columns.tolist()), slice_of_row)

    def _answers_between(self, entity: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """How many of ``queries[low:high]`` does each entity answer?"""
        first = entity * len(self.queries)
        return count_between(self._by_answer, self._answer_ptr, entity, first + low, first + high)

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
