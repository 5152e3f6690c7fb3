"""The best answers to queries, for any scoring callable."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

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

Answers = tuple[Tensor, Tensor, Tensor]
"""For each answer: the position of its query, its id and its score. The best come first."""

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
    scores: (
        Tensor  # [1 + parts, queries, k]: the model's own, and its parts' if they were asked for
    )
    log_total: Tensor  # [queries], the logsumexp of all allowed scores


@torch.no_grad()
def top_tails(
    scorer: Binding, anchor: Tensor, rel: Tensor, k: int, limits: Limits, with_parts: bool = False
) -> Top:
    """The ``k`` best tails of each query."""
    num_nodes, tops = limits.num_nodes, []
    chunk_size = chunk_size_for(num_nodes)
    for rows in _batches(anchor, batch_rows(min(num_nodes, (chunk_size or num_nodes) + k))):
        queries, top = (anchor[rows], rel[rows]), None
        scores_of = prepare_parts(scorer, *queries, num_nodes, with_parts)
        for chunk, ids, columns in entity_chunks(num_nodes, chunk_size, anchor.device):
            scores = [part[:, columns] for part in scores_of(ids)]
            found = _top(scores, limits.allowed(*queries, chunk), k, chunk.start)
            top = found if top is None else _merged(top, found, k)
        tops.append(top)
    node, scores, log_total = zip(*tops, strict=True)
    return Top(torch.cat(node), torch.cat(scores, 1), torch.cat(log_total))


def _top(scores: list[Tensor], allowed: Tensor, k: int, first: int = 0) -> Top:
    """The best by ``scores[0]``, whose columns are the ids from ``first`` on."""
    own = scores[0].where(allowed, -torch.inf)
    best, column = own.topk(min(k, own.size(1)))
    node = (column + first).where(allowed.gather(1, column), -1)
    parts = [part.gather(1, column) for part in scores[1:]]
    return Top(node, torch.stack([best, *parts]), own.logsumexp(1))


def _merged(one: Top, other: Top, k: int) -> Top:
    node, scores = torch.cat([one.node, other.node], 1), torch.cat([one.scores, other.scores], 2)
    place = scores[0].topk(min(k, node.size(1))).indices
    scores = scores.gather(2, place.expand(len(scores), -1, -1))
    return Top(node.gather(1, place), scores, one.log_total.logaddexp(other.log_total))


@torch.no_grad()
def top_relations(
    scorer: Scorer,
    head: Tensor,
    tail: Tensor,
    num_relations: int,
    k: int,
    known: TripleIndex | None = None,
    types: TypeConstraint | None = None,
    has_loops: Tensor | None = None,
) -> Answers:
    """Up to ``k`` relations from each head to its tail, limited as in :func:`top_tails`."""
    parts, every = [], torch.arange(num_relations, device=head.device)
    for rows in _batches(head, batch_rows(256 * num_relations)):
        grid = torch.broadcast_tensors(head[rows, None], every, tail[rows, None])
        triples = Triples(*(ids.flatten() for ids in grid))
        allowed = torch.ones_like(triples.head, dtype=torch.bool)
        if types is not None:
            allowed &= types.fits(triples)
        if known is not None:
            allowed &= ~known.contains(triples)
        if has_loops is not None:
            allowed &= (triples.head != triples.tail) | has_loops[triples.rel]
        scores = score_triples(scorer, triples).view(-1, num_relations)
        parts.append(listed(_top([scores], allowed.view_as(scores), k), rows))
    return _joined(parts)


@torch.no_grad()
def score_triples(scorer: Scorer, triples: Triples) -> Tensor:
    parts = (triples[rows] for rows in _batches(triples.head, TRIPLES_AT_ONCE))
    scores = torch.cat([scorer(part.head, part.rel, part.tail[:, None])[:, 0] for part in parts])
    check_scores(scores)
    return scores


def _batches(ids: Tensor, size: int) -> Iterator[Tensor]:
    yield from torch.arange(ids.numel(), device=ids.device).split(size)


def listed(top: Top, rows: Tensor) -> Answers:
    keep = top.node >= 0
    return rows.unsqueeze(1).expand_as(top.node)[keep], top.node[keep], top.scores[0][keep]


def _joined(parts: list[Answers]) -> Answers:
    query, answer, score = (torch.cat(column) for column in zip(*parts, strict=True))
    return query, answer, score
