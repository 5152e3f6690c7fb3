"""Calls a scorer in batches and chunks, and checks what it gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.base import Binding, PartScores, Reason, Scores, alone
from pyg_relkg.ops.ranks import check_scores
from pyg_relkg.triples import Triples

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


def prepare_parts(
    scorer: Scorer, anchor: Tensor, rel: Tensor, num_nodes: int, with_parts: bool
) -> PartScores:
    """Returns the queries' checked scores as a function of the candidates, and maybe the parts'.

    A :class:`~pyg_relkg.nn.Binding` does the work that they share only once.
    """
    if isinstance(scorer, Binding):
        scores_of = (
            scorer.prepare_parts(anchor, rel) if with_parts else alone(scorer.prepare(anchor, rel))
        )
    else:
        scores_of = alone(
            lambda ids: scorer(anchor, rel) if ids is None else scorer(anchor, rel, ids)
        )

    def checked(candidates: Tensor | None) -> list[Tensor]:
        whole, *parts = scores_of(candidates)
        whole = torch.as_tensor(whole)
        shape = [len(anchor), num_nodes if candidates is None else candidates.size(-1)]
        if list(whole.shape) != shape:
            raise ValueError(f"Expected scores of shape {shape} (got {list(whole.shape)})")
        check_scores(whole)
        return [whole, *parts]

    return checked


@dataclass(frozen=True)
class Blends:
    """Several weighted sums of a mixture's scores and its parts', which are ranked in one pass."""

    scorer: Scorer
    weights: Sequence[Sequence[float]] = ((1.0,),)
    """For each blend, the weight of the whole and then of each part."""

    @property
    def columns(self) -> list[str]:
        """The column of each blend in a table of ranks."""
        return ["rank", *(f"rank_{i}" for i in range(1, len(self.weights)))]

    def prepare(
        self, anchor: Tensor, rel: Tensor, num_nodes: int
    ) -> Callable[[Tensor | None], Iterator[Tensor]]:
        """Returns a function that yields each blend's scores of some candidates."""
        scores_of = prepare_parts(self.scorer, anchor, rel, num_nodes, len(self.weights[0]) > 1)

        def blended(candidates: Tensor | None) -> Iterator[Tensor]:
            scores = scores_of(candidates)
            return (_blend(scores, weights) for weights in self.weights)

        return blended


def _blend(scores: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Returns the weighted sum. With a single weight of 1, that is one of ``scores`` itself."""
    (weight, first), *others = [pair for pair in zip(weights, scores, strict=True) if pair[0]]
    total = first if weight == 1 and not others else first * weight
    for weight, other in others:
        total.add_(other, alpha=weight)
    return total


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


def as_tail_queries(rel: Tensor, symmetric: list[int], num_relations: int) -> Tensor:
    """Returns ``rel``, with each reversed ``symmetric`` relation turned forward."""
    forward = rel % num_relations
    return forward.where(torch.isin(forward, rel.new_tensor(symmetric)), rel)


class Symmetric(Binding):
    """Answers the head queries of the ``symmetric`` relations as their tail queries."""

    def __init__(self, inner: Binding, symmetric: list[int], num_relations: int) -> None:
        self.inner, self.symmetric, self.num_relations = inner, symmetric, num_relations
        self.uses_paths = inner.uses_paths

    def prepare(self, anchor: Tensor, rel: Tensor) -> Scores:
        return self.inner.prepare(anchor, self._turned(rel))

    def prepare_parts(self, anchor: Tensor, rel: Tensor) -> PartScores:
        return self.inner.prepare_parts(anchor, self._turned(rel))

    def reasons(
        self, link: Triples, count: int, symmetric: Sequence[int] = ()
    ) -> list[Reason] | None:
        return self.inner.reasons(link, count, self.symmetric)

    def sees(self, triples: Triples) -> Tensor:
        return self.inner.sees(triples)

    def without(self, facts: Triples) -> Binding:
        return self._around(self.inner.without(facts))

    def on(self, graph: MessageGraph) -> Binding:
        return self._around(self.inner.on(graph))

    def inductive(self) -> Binding | None:
        return None if (part := self.inner.inductive()) is None else self._around(part)

    def _around(self, inner: Binding) -> Binding:
        return Symmetric(inner, self.symmetric, self.num_relations)

    def _turned(self, rel: Tensor) -> Tensor:
        return as_tail_queries(rel, self.symmetric, self.num_relations)

    def entity_vectors(self, ids: Tensor) -> Tensor | None:
        return self.inner.entity_vectors(ids)

    def relation_vectors(self) -> Tensor | None:
        return self.inner.relation_vectors()
