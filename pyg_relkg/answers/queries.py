"""Answers queries that are given by name."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from pyg_relkg.answers.predictor import Answer, Judged, Predictor, check_count, is_given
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


def answer_queries(
    predictor: Predictor,
    queries: Iterable[tuple],
    k: int,
    exclude_known: bool,
    error: Callable[[int, str], ValueError] | None = None,
) -> Answer:
    """Each query is (head, relation, tail, head type, tail type); a whole triple is judged.

    The rows of a table come with an ``error`` that says where they are, and their answers have
    their position as ``query``.
    """
    check_count(k)
    batches = defaultdict(list)
    for place, names in enumerate(queries):
        try:
            ids, kind = parse(predictor, *names)
        except ValueError as problem:
            raise problem if error is None else error(place, str(problem)) from None
        batches[ids.index(BLANK) if BLANK in ids else None, kind].append([place, *ids])

    positions, parts, notes = [torch.empty(0, dtype=torch.long)], [], []
    for (blank, kind), rows in batches.items():
        table = torch.tensor(rows).T.contiguous()
        asked, query = Triples(*table[1:]), torch.arange(len(rows))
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
        positions.append(table[0, query])
        parts.append(judged)
    position, order = torch.cat(positions).sort(stable=True)
    return predictor.answer(
        Judged.cat(parts).at(order), notes, **{"query": position} if error else {}
    )


def parse(
    predictor: Predictor,
    head: object,
    relation: object,
    tail: object,
    head_type: str | None,
    tail_type: str | None,
) -> tuple[list[int], str | None]:
    """The three ids, and the type that the answers must have."""
    given = [is_given(name) for name in (head, relation, tail)]
    if sum(given) < 2:
        raise ValueError("Expected at least two of head, relation and tail")
    if not given[RELATION] and not predictor.ranks_relations:
        raise ValueError("This run cannot rank relations: train with --relation-weight above 0")
    names = predictor.vocabulary
    rel = names.relation(relation) if given[RELATION] else BLANK
    ids = [
        names.entity(head, head_type, "head", rel) if given[HEAD] else BLANK,
        rel,
        names.entity(tail, tail_type, "tail", rel) if given[TAIL] else BLANK,
    ]
    for side, end in ("head", ids[HEAD]), ("tail", ids[TAIL]):
        if BLANK not in (end, rel):
            names.check_fit(end, side, rel)
    kind = head_type if not given[HEAD] else tail_type if not given[TAIL] else None
    return ids, names.node_type(kind) if kind else None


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
