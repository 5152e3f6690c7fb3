"""The best answers to queries, for any scoring callable."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation.scoring import (
    Scorer,
    batch_rows,
    chunk_size_for,
    entity_chunks,
    prepare_parts,
)
from pyg_relkg.nn.models.base import Binding
from pyg_relkg.ops.ranks import check_scores
from pyg_relkg.triples import TripleIndex, Triples, TypeConstraint

TRIPLES_AT_ONCE = 512
"""A path model holds all that these queries reach."""


class Limits(NamedTuple):
    """What may not be an answer."""

    num_nodes: int
    known: TripleIndex | None = None
    types: TypeConstraint | None = None
    has_loops: Tensor | None = None
    """For each relation, reverses included, whether an anchor may be its own tail."""
    among: slice = slice(None)

    @staticmethod
    def of(
        graph: KnowledgeGraph, device: torch.device | str, known: TripleIndex | None
    ) -> "Limits":
        """Returns the limits that the graph's types and loops set, and that ``known`` adds."""
        types = graph.type_constraint(device)
        return Limits(graph.num_nodes, known, types, graph.has_loops.to(device))

    def allows(self, triples: Triples) -> Tensor:
        """Returns whether each triple may be offered."""
        allowed = torch.ones_like(triples.head, dtype=torch.bool)
        if self.types is not None:
            allowed &= self.types.fits(triples)
        if self.known is not None:
            allowed &= ~self.known.contains(triples)
        if self.has_loops is not None:
            allowed &= (triples.head != triples.tail) | self.has_loops[triples.rel]
        return allowed

    def allowed(self, anchor: Tensor, rel: Tensor, chunk: slice) -> Tensor:
        """Returns whether each entity of ``chunk`` may answer each query."""
        tails = torch.arange(*chunk.indices(self.num_nodes), device=anchor.device)
        low, high, _ = self.among.indices(self.num_nodes)
        allowed = ((tails >= low) & (tails < high)).repeat(len(anchor), 1)
        if self.types is not None:
            allowed &= self.types.allowed(anchor, rel, chunk)
        if self.known is not None:
            allowed[self.known.answers(anchor, rel, chunk)] = False
        if self.has_loops is not None:
            allowed &= (tails != anchor[:, None]) | self.has_loops[rel, None]
        return allowed


class Top(NamedTuple):
    """Each query's best answers, in their order."""

    node: Tensor  # [queries, k], -1 where too few are allowed
    scores: Tensor  # [1 + parts, queries, k], the model's and then any parts'


@torch.no_grad()
def top_tails(
    scorer: Binding, anchor: Tensor, rel: Tensor, k: int, limits: Limits, with_parts: bool = False
) -> Top:
    """The ``k`` best tails of each query."""
    num_nodes, tops = limits.num_nodes, list[Top]()
    chunk_size = chunk_size_for(num_nodes)
    for rows in _batches(anchor, batch_rows(min(num_nodes, (chunk_size or num_nodes) + k))):
        queries = anchor[rows], rel[rows]
        scores_of = prepare_parts(scorer, *queries, num_nodes, with_parts)
        for chunk, ids, columns in entity_chunks(num_nodes, chunk_size, anchor.device):
            scores = [part[:, columns] for part in scores_of(ids)]
            found = _top(scores, limits.allowed(*queries, chunk), k, chunk.start)
            tops.append(found if chunk.start == 0 else _merged(tops.pop(), found, k))
    return _joined(tops)


def _top(scores: list[Tensor], allowed: Tensor, k: int, first: int = 0) -> Top:
    """The best by ``scores[0]``, whose columns are the ids from ``first`` on."""
    own = scores[0].where(allowed, -torch.inf)
    best, column = own.topk(min(k, own.size(1)))
    node = (column + first).where(allowed.gather(1, column), -1)
    parts = [part.gather(1, column) for part in scores[1:]]
    return Top(node, torch.stack([best, *parts]))


def _merged(one: Top, other: Top, k: int) -> Top:
    node, scores = torch.cat([one.node, other.node], 1), torch.cat([one.scores, other.scores], 2)
    place = scores[0].topk(min(k, node.size(1))).indices
    scores = scores.gather(2, place.expand(len(scores), -1, -1))
    return Top(node.gather(1, place), scores)


@torch.no_grad()
def top_relations(
    scorer: Scorer, head: Tensor, tail: Tensor, num_relations: int, k: int, limits: Limits
) -> Top:
    """The ``k`` best relations from each head to its tail."""
    parts, every = [], torch.arange(num_relations, device=head.device)
    for rows in _batches(head, batch_rows(256 * num_relations)):
        grid = torch.broadcast_tensors(head[rows, None], every, tail[rows, None])
        triples = Triples(*(ids.flatten() for ids in grid))
        allowed = limits.allows(triples).view(-1, num_relations)
        parts.append(_top([score_triples(scorer, triples).view_as(allowed)], allowed, k))
    return _joined(parts)


@torch.no_grad()
def score_triples(scorer: Scorer, triples: Triples) -> Tensor:
    parts = (triples[rows] for rows in _batches(triples.head, TRIPLES_AT_ONCE))
    scores = torch.cat([scorer(part.head, part.rel, part.tail[:, None])[:, 0] for part in parts])
    check_scores(scores)
    return scores


def _batches(ids: Tensor, size: int) -> Iterator[Tensor]:
    yield from torch.arange(ids.numel(), device=ids.device).split(size)


def _joined(tops: list[Top]) -> Top:
    return Top(torch.cat([top.node for top in tops]), torch.cat([top.scores for top in tops], 1))
