"""The best answers to queries, for any scoring callable."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_relkg.evaluation.scoring import Scorer, batch_rows, entity_chunks, prepare
from pyg_relkg.ops.ranks import check_scores
from pyg_relkg.triples import TripleIndex, Triples, TypeConstraint

Answers = tuple[Tensor, Tensor, Tensor]
"""For each answer: the position of its query, its id and its score. The best come first."""

TRIPLES_AT_ONCE = 512
"""A path model holds all that these queries reach."""


@torch.no_grad()
def top_tails(
    scorer: Scorer,
    anchor: Tensor,
    rel: Tensor,
    num_nodes: int,
    k: int,
    known: TripleIndex | None = None,
    types: TypeConstraint | None = None,
    among: slice = slice(None),
    chunk_size: int | None = None,
    has_loops: Tensor | None = None,
) -> Answers:
    """Up to ``k`` tails for each query that are not ``known``, fit its types and lie ``among``.

    ``has_loops`` says for each relation, reverses included, whether an anchor may be its own tail.
    """
    parts, wanted = [], torch.zeros(num_nodes, dtype=torch.bool, device=anchor.device)
    wanted[among] = True
    for rows in _batches(anchor, batch_rows(min(num_nodes, (chunk_size or num_nodes) + k))):
        queries = anchor[rows], rel[rows]
        scores_of = prepare(scorer, *queries, num_nodes)
        for chunk, ids, columns in entity_chunks(num_nodes, chunk_size, anchor.device):
            scores = scores_of(ids)[:, columns]
            allowed = wanted[chunk].repeat(len(rows), 1)
            if types is not None:
                allowed &= types.allowed(*queries, chunk)
            if known is not None:
                allowed[known.answers(*queries, chunk)] = False
            if has_loops is not None:
                tails = torch.arange(*chunk.indices(num_nodes), device=anchor.device)
                allowed &= (tails != anchor[rows, None]) | has_loops[rel[rows], None]
            found = _best(scores, allowed, k, chunk.start)
            if chunk.start == 0:
                score, answer = found
            else:
                scores, answers = torch.cat([score, found[0]], 1), torch.cat([answer, found[1]], 1)
                score, place = scores.topk(min(k, scores.size(1)))
                answer = answers.gather(1, place)
        parts.append(_listed(rows, score, answer))
    return _joined(parts)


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
        parts.append(_listed(rows, *_best(scores, allowed.view_as(scores), k)))
    return _joined(parts)


@torch.no_grad()
def score_triples(scorer: Scorer, triples: Triples) -> Tensor:
    parts = (triples[rows] for rows in _batches(triples.head, TRIPLES_AT_ONCE))
    scores = torch.cat([scorer(part.head, part.rel, part.tail[:, None])[:, 0] for part in parts])
    check_scores(scores)
    return scores


def _batches(ids: Tensor, size: int) -> Iterator[Tensor]:
    yield from torch.arange(ids.numel(), device=ids.device).split(size)


def _best(scores: Tensor, allowed: Tensor, k: int, first: int = 0) -> tuple[Tensor, Tensor]:
    """Each row's top scores, and ids from ``first``. An id is -1 where too few are allowed."""
    score, column = scores.masked_fill(~allowed, -torch.inf).topk(min(k, scores.size(1)))
    return score, (column + first).where(allowed.gather(1, column), -1)


def _listed(rows: Tensor, score: Tensor, answer: Tensor) -> Answers:
    keep = answer >= 0
    return rows.unsqueeze(1).expand_as(answer)[keep], answer[keep], score[keep]


def _joined(parts: list[Answers]) -> Answers:
    query, answer, score = (torch.cat(column) for column in zip(*parts, strict=True))
    return query, answer, score
