"""The best answers to queries, for any scoring callable."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation.scoring import (
    batch_rows,
    chunk_size_for,
    entity_chunks,
    prepare_parts,
)
from pyg_relkg.nn.models.base import Binding
from pyg_relkg.ops.basic import expand_ranges
from pyg_relkg.ops.ranks import check_scores
from pyg_relkg.triples import TripleIndex, Triples, TypeConstraint

QUERIES_AT_ONCE, TRIPLES_AT_ONCE = 512, 1 << 13
"""A path model holds all that these queries reach, and an embedding a vector for each triple."""


class Limits(NamedTuple):
    """What may not be an answer."""

    num_nodes: int
    known: TripleIndex | None = None
    types: TypeConstraint | None = None
    has_loops: Tensor | None = None
    """For each relation, reverses included, whether an anchor may be its own tail."""
    false: TripleIndex | None = None
    entities: Tensor | None = None
    """Marks the entities that may answer, if not all may."""

    @staticmethod
    def of(
        graph: KnowledgeGraph, device: torch.device | str, known: TripleIndex | None
    ) -> "Limits":
        """Returns the limits that the graph sets, and that ``known`` adds."""
        types, has_loops = graph.type_constraint(device), graph.has_loops.to(device)
        false, entities = graph.false_on(device), graph.is_described.to(device)
        return Limits(graph.num_nodes, known, types, has_loops, false, entities)

    @staticmethod
    def for_fitting(graph: KnowledgeGraph, device: torch.device | str) -> "Limits":
        """Returns limits that leave training facts out, and in which no test fact has a part."""
        has_loops = graph.loops_of(Triples.cat([graph.train, graph.val])).to(device)
        false = graph.mirrored(graph.false.get("train", graph.train[:0])).to(device)
        return Limits(
            graph.num_nodes,
            graph.seen_on(device),
            graph.types_for_fitting(device),
            has_loops,
            TripleIndex(false, graph.num_nodes, graph.num_relations),
        )

    def allows(self, triples: Triples) -> Tensor:
        """Returns whether each triple may be offered."""
        allowed = torch.ones_like(triples.head, dtype=torch.bool)
        if self.types is not None:
            allowed &= self.types.fits(triples)
        for index in filter(None, [self.known, self.false]):
            allowed &= ~index.contains(triples)
        if self.has_loops is not None:
            allowed &= (triples.head != triples.tail) | self.has_loops[triples.rel]
        return allowed

    def allowed(self, anchor: Tensor, rel: Tensor, chunk: slice) -> Tensor:
        """Returns whether each entity of ``chunk`` may answer each query."""
        tails = torch.arange(*chunk.indices(self.num_nodes), device=anchor.device)
        allowed = tails >= 0 if self.entities is None else self.entities[chunk]
        allowed = allowed.repeat(len(anchor), 1)
        if self.types is not None:
            allowed &= self.types.allowed(anchor, rel, chunk)
        for index in filter(None, [self.known, self.false]):
            allowed[index.answers(anchor, rel, chunk)] = False
        if self.has_loops is not None:
            allowed &= (tails != anchor[:, None]) | self.has_loops[rel, None]
        return allowed


class Top(NamedTuple):
    """Each query's best answers, in their order."""

    node: Tensor  # [queries, k], -1 where too few are allowed
    scores: Tensor  # [1 + parts, queries, k], the model's and then any parts'

    def cpu(self) -> "Top":
        return Top(self.node.cpu(), self.scores.float().cpu())

    def links(self, anchor: Tensor, rel: Tensor) -> Triples:
        """Each query with each of its answers, row by row. Entity 0 fills the empty places."""
        return Triples.of_queries(anchor, rel, self.node.clamp(min=0))


@torch.no_grad()
def top_tails(scorer: Binding, anchor: Tensor, rel: Tensor, k: int, limits: Limits) -> Top:
    """The ``k`` best tails of each query."""
    num_nodes, tops = limits.num_nodes, list[Top]()
    chunk_size = chunk_size_for(num_nodes)
    size = batch_rows(min(num_nodes, (chunk_size or num_nodes) + k))
    for queries in zip(anchor.split(size), rel.split(size), strict=True):
        scores_of = prepare_parts(scorer, *queries, num_nodes, with_parts=True)
        for chunk, ids, columns in entity_chunks(num_nodes, chunk_size, anchor.device):
            scores = [part[:, columns] for part in scores_of(ids)]
            found = _top(scores, limits.allowed(*queries, chunk), k, chunk.start)
            tops.append(found if chunk.start == 0 else _merged(tops.pop(), found, k))
    return Top(torch.cat([top.node for top in tops]), torch.cat([top.scores for top in tops], 1))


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
def score_triples(scorer: Binding, triples: Triples) -> Tensor:
    """Returns the model's scores, and then any first part's, as ``[1 or 2, triples]``.

    A query is prepared once for all its triples.
    """
    span = int(triples.head.max()) + 1
    _, query, count = (triples.rel * span + triples.head).unique(
        return_inverse=True, return_counts=True
    )
    # Queries with about as many triples share a batch, so that little of it is padding.
    order, first = query.argsort(stable=True), count.cumsum(0) - count
    widths, by_width = count.sort(descending=True, stable=True)
    sizes, done, places, scores = widths.tolist(), 0, [], []
    while done < len(sizes):
        batch = by_width[done:][: max(1, min(QUERIES_AT_ONCE, TRIPLES_AT_ONCE // sizes[done]))]
        row, position = expand_ranges(first[batch], count[batch])
        column, asked = position - first[batch][row], triples[order[first[batch]]]
        tails = asked.tail.unsqueeze(1).repeat(1, sizes[done])
        tails[row, column] = triples.tail[order[position]]
        scores_of = scorer.prepare_parts(asked.head, asked.rel)
        parts = [torch.stack(scores_of(some)[:2]) for some in tails.split(TRIPLES_AT_ONCE, 1)]
        places.append(order[position])
        scores.append(torch.cat(parts, 2)[:, row, column].float())
        done += len(batch)
    found = torch.cat(scores, 1)[:, torch.cat(places).argsort()]
    check_scores(found[0])
    return found
