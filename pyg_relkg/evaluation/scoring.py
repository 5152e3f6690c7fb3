"""Calls a scorer in batches and chunks, and checks what it gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.nn.models.base import Binding, Scores
from pyg_relkg.nn.models.mixture import blend
from pyg_relkg.ops.ranks import check_scores

Scorer = Callable[..., Tensor]
"""``scorer(anchor, rel)`` gives the ``[batch, entities]`` scores of tail queries, where relation
``r + num_relations`` is ``r`` reversed. With candidate lists it is called as
``scorer(anchor, rel, candidates)``, and scores those ``[batch, C]`` ids. With a
``chunk_size``, the candidates are ``[C]`` ids that the batch shares."""

SCORES_PER_BATCH = 1 << 22
CHUNK_SIZE, CHUNKS_FROM = 1 << 12, 1 << 16


def chunk_size_for(num_nodes: int) -> int | None:
    """With many entities, whole rows of scores would leave room for too few queries a pass."""
    return CHUNK_SIZE if num_nodes > CHUNKS_FROM else None


def batch_rows(width: int) -> int:
    """Returns how many rows of ``width`` scores are held at a time."""
    return max(1, min(4096, SCORES_PER_BATCH // max(1, width)))


def prepare(scorer: Scorer, anchor: Tensor, rel: Tensor, num_nodes: int) -> Scores:
    """Returns the queries' checked scores as a function of the candidates.

    A :class:`~pyg_relkg.nn.Binding` does the work that they share only once.
    """
    prepared = scorer.prepare(anchor, rel) if isinstance(scorer, Binding) else None

    def scores(candidates: Tensor | None) -> Tensor:
        if prepared is not None:
            found = prepared(candidates)
        else:
            found = scorer(anchor, rel) if candidates is None else scorer(anchor, rel, candidates)
        found = torch.as_tensor(found)
        shape = [len(anchor), num_nodes if candidates is None else candidates.size(-1)]
        if list(found.shape) != shape:
            raise ValueError(f"Expected scores of shape {shape} (got {list(found.shape)})")
        check_scores(found)
        return found

    return scores


@dataclass(frozen=True)
class Blends:
    """Several weighted sums of the same scorers, which are ranked in one pass."""

    scorers: Sequence[Scorer]
    weights: Sequence[Sequence[float]] = ((1.0,),)
    """For each blend, the weight of each scorer."""

    @property
    def columns(self) -> list[str]:
        """The column of each blend in a table of ranks."""
        return ["rank", *(f"rank_{i}" for i in range(1, len(self.weights)))]

    def prepare(
        self, anchor: Tensor, rel: Tensor, num_nodes: int
    ) -> Callable[[Tensor | None], Iterator[Tensor]]:
        """Returns a function that yields each blend's scores of some candidates."""
        prepared = [prepare(scorer, anchor, rel, num_nodes) for scorer in self.scorers]

        def blended(candidates: Tensor | None) -> Iterator[Tensor]:
            scores = [scores_of(candidates) for scores_of in prepared]
            return (blend(scores, weights) for weights in self.weights)

        return blended


class Chunk(NamedTuple):
    """A run of entities. All chunks have equally many ``ids``, so the last may start early."""

    among: slice
    ids: Tensor | None
    """The candidates to score, or ``None`` for all entities."""
    columns: slice
    """Where the run is among ``ids``."""


def entity_chunks(num_nodes: int, chunk_size: int | None, device: torch.device) -> Iterator[Chunk]:
    if chunk_size is None or chunk_size >= num_nodes:
        yield Chunk(slice(0, num_nodes), None, slice(None))
        return
    for start in range(0, num_nodes, chunk_size):
        stop = min(num_nodes, start + chunk_size)
        ids = torch.arange(stop - chunk_size, stop, device=device)
        yield Chunk(slice(start, stop), ids, slice(start - stop, None))


class Symmetric(Binding):
    """Answers the head queries of the ``symmetric`` relations as their tail queries."""

    def __init__(self, inner: Binding, symmetric: list[int], num_relations: int) -> None:
        self.inner, self.symmetric, self.num_relations = inner, symmetric, num_relations

    def prepare(self, anchor: Tensor, rel: Tensor) -> Scores:
        forward = rel % self.num_relations
        is_symmetric = torch.isin(forward, rel.new_tensor(self.symmetric))
        return self.inner.prepare(anchor, forward.where(is_symmetric, rel))

    def parts(self) -> list[tuple[float, Binding]]:
        return [
            (w, Symmetric(part, self.symmetric, self.num_relations))
            for w, part in self.inner.parts()
        ]

    def entity_vectors(self, ids: Tensor) -> Tensor | None:
        return self.inner.entity_vectors(ids)

    def relation_vectors(self) -> Tensor | None:
        return self.inner.relation_vectors()
