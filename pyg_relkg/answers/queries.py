"""Answers queries that are given by name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_relkg.answers.predictor import Answer, Judged, Predictor, check_count
from pyg_relkg.answers.search import (
    MIN_CANDIDATES,
    Candidates,
    candidates,
    crowding_notes,
    most_probable,
    tail_candidates,
)
from pyg_relkg.evaluation.prediction import Limits, score_triples
from pyg_relkg.triples import Triples

BLANK = -1
HEAD, RELATION, TAIL = range(3)
CANDIDATES_AT_ONCE = 1 << 20
Error = Callable[[int, str], ValueError]


class Names(NamedTuple):
    """Some queries, column by column. What a query asks for or leaves open is empty."""

    head: Sequence[str] = ()
    relation: Sequence[str] = ()
    tail: Sequence[str] = ()
    head_type: Sequence[str] = ()
    tail_type: Sequence[str] = ()

    @staticmethod
    def of_one(*names: object) -> "Names":
        return Names(*(["" if name is None else str(name)] for name in names))


def answer_queries(
    predictor: Predictor, queries: Names, k: int, exclude_known: bool, error: Error | None = None
) -> Answer:
    """Fills each query's blank, or judges its whole triple.

    The rows of a table come with an ``error`` that says where they are, and their answers have
    their position as ``query``.
    """
    check_count(k)
    triples, questions = parse(predictor, queries, error)
    batches = defaultdict(list)
    for place, question in enumerate(questions):
        batches[question].append(place)

    positions, parts, notes = [torch.empty(0, dtype=torch.long)], [], []
    for (blank, kind), rows in batches.items():
        places = torch.tensor(rows)
        asked, query = triples[places], torch.arange(len(rows))
        if blank is None:
            judged = predictor.judge(asked)
        else:
            query, judged = _filled(
                predictor, asked, blank, predictor.limits(exclude_known, kind), k
            )
            if (is_empty := query.bincount(minlength=len(rows)) == 0).any():
                notes.append(_empty_note(predictor, asked[is_empty], blank, kind))
            if not exclude_known and blank != RELATION:
                anchor, rel, _ = _as_tail_queries(predictor, asked, blank).stack()
                num_known = predictor.graph.seen_on("cpu").counts(anchor, rel)
                notes += crowding_notes(predictor, num_known, _width(k))
        positions.append(places[query])
        parts.append(judged)
    position, order = torch.cat(positions).sort(stable=True)
    return predictor.answer(
        Judged.cat(parts).at(order), notes, **{"query": position} if error else {}
    )


def parse(
    predictor: Predictor, queries: Names, error: Error | None = None
) -> tuple[Triples, list[tuple[int | None, str | None]]]:
    """The ids; and for each query its blank, if any, and the type that its answers must have."""
    names = predictor.vocabulary

    def each(function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
        found = dict.fromkeys(rows := list(zip(*columns, strict=True)))  # Most rows repeat.
        try:
            for row in found:
                found[row] = function(*row)
        except ValueError as problem:
            raise problem if error is None else error(rows.index(row), str(problem)) from None
        return list(map(found.get, rows))

    def question(given: tuple[bool, ...], *kinds: str) -> tuple[int | None, str | None]:
        if sum(given) < 2:
            raise ValueError("Expected at least two of head, relation and tail")
        if not given[RELATION] and not predictor.ranks_relations:
            raise ValueError("This run cannot rank relations: train with --relation-weight above 0")
        kind = kinds[0] if not given[HEAD] else kinds[1] if not given[TAIL] else None
        return None if all(given) else given.index(False), names.node_type(kind) if kind else None

    def end(side: str, name: str, kind: str, rel: int) -> int:
        entity = names.entity(name, kind, side, rel) if name else BLANK
        if BLANK not in (entity, rel):
            names.check_fit(entity, side, rel)
        return entity

    given = zip(*(map(bool, column) for column in queries[:3]), strict=True)
    questions = each(question, given, queries.head_type, queries.tail_type)
    rel = each(lambda name: names.relation(name) if name else BLANK, queries.relation)
    head = each(partial(end, "head"), queries.head, queries.head_type, rel)
    tail = each(partial(end, "tail"), queries.tail, queries.tail_type, rel)
    return Triples(*torch.tensor([head, rel, tail], dtype=torch.long)), questions


def _width(k: int) -> int:
    return max(MIN_CANDIDATES, 2 * k)


def _as_tail_queries(predictor: Predictor, asked: Triples, blank: int) -> Triples:
    return asked.flip(predictor.graph.num_relations) if blank == HEAD else asked


def _filled(
    predictor: Predictor, asked: Triples, blank: int, limits: Limits, k: int
) -> tuple[Tensor, Judged]:
    """The best answers, and the position of each one's query."""
    graph = predictor.graph
    width = graph.num_relations if blank == RELATION else _width(k)
    asked = _as_tail_queries(predictor, asked, blank)
    queries, parts = [], []
    # The answers of one relation recur, and are then asked from their own end only once.
    step = max(1, CANDIDATES_AT_ONCE // min(width, max(graph.num_nodes, graph.num_relations)))
    for rows in asked.rel.argsort(stable=True).split(step):
        if blank == RELATION:
            among = _relation_candidates(predictor, asked[rows], limits)
        else:
            among = tail_candidates(predictor, asked.head[rows], asked.rel[rows], width, limits)
        question, judged = most_probable(predictor, among, k)
        queries.append(rows[question])
        parts.append(judged)
    return torch.cat(queries), Judged.cat(parts)


def _relation_candidates(predictor: Predictor, asked: Triples, limits: Limits) -> Candidates:
    model, every = predictor.model, torch.arange(predictor.graph.num_relations)
    grid = torch.broadcast_tensors(asked.head[:, None], every, asked.tail[:, None])
    links = Triples(*(ids.flatten() for ids in grid))
    is_real = limits.allows(links.to(model.device)).cpu().view(len(asked), -1)
    scores = score_triples(model.binding, links.to(model.device)).cpu()
    return candidates(predictor, links, scores.view(-1, *is_real.shape), is_real)


def _empty_note(predictor: Predictor, empty: Triples, blank: int, kind: str | None) -> str:
    graph, limits = predictor.graph, predictor.limits(False, kind)
    lists = graph.names, graph.relations, graph.names
    ids = empty.stack()[:, 0].tolist()
    query = ", ".join("?" if i == BLANK else names[i] for names, i in zip(lists, ids, strict=True))
    more = f", nor have {len(empty) - 1:,} more queries" if len(empty) > 1 else ""
    why = why_empty(
        limits, lambda looser: len(_filled(predictor, empty[:1], blank, looser, 1)[0]) > 0
    )
    return f"({query}) has no answer{more}. {why}"


def why_empty(with_known: Limits, has_answer: Callable[[Limits], bool]) -> str:
    """Says which limit leaves nothing to offer."""
    if has_answer(with_known):
        return "All links that fit are known facts, which --include-known shows"
    if with_known.false is not None and has_answer(with_known._replace(false=None)):
        return "All links that fit are marked false in the data"
    return "No fact joins entities of these types in this way"
