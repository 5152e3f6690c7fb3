"""The most probable new links of whole relations."""

from collections.abc import Mapping

import pandas as pd
import torch
from torch import Tensor

from pyg_relkg.answers.predictor import Answer, Judged, Predictor, check_count
from pyg_relkg.answers.queries import CANDIDATES_AT_ONCE, why_empty
from pyg_relkg.answers.search import Candidates, crowding_notes, most_probable, tail_candidates
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation.held_out import VALIDATION_SCORES
from pyg_relkg.evaluation.prediction import Limits
from pyg_relkg.evaluation.queries import draw_queries, weighted_sample
from pyg_relkg.triples import Triples

MAX_PAIRS = 10**10
MIN_CANDIDATES, MIN_FOR_HEAD = 2048, 32
MUTUAL_SHARE, MUTUAL_SAMPLE = 0.9, 10_000
SURVEY_DRAWS, SURVEY_QUERIES, QUERIES_PER_RELATION, SURVEY_SPARE = 1 << 18, 600, 10, 3


def relation_links(
    predictor: Predictor,
    relation: str,
    k: int,
    exclude_known: bool,
    head_type: str | None = None,
    tail_type: str | None = None,
) -> Answer:
    """Returns the ``k`` most probable links of a relation, from a query for each possible head."""
    check_count(k)
    graph, rel = predictor.vocabulary.graph, predictor.vocabulary.relation(relation)
    is_head = graph.is_described & (predictor.of_type(head_type) if head_type else True)
    heads = is_head.nonzero().view(-1)
    if (types := graph.type_constraint("cpu")) is not None:
        heads = heads[types.allowed_types(heads, torch.full_like(heads, rel)).any(1)]
    if len(heads) * graph.num_nodes > MAX_PAIRS:
        raise ValueError(
            f"A search of all of {graph.relations[rel]!r} would score {len(heads):,} heads against "
            f"{graph.num_nodes:,} entities, which is more than {MAX_PAIRS:,} pairs. List the heads "
            "that matter in a table, and pass it as --queries"
        )

    is_mutual = _is_mutual(graph, rel)
    count = 2 * k if is_mutual else k
    among = _candidates(predictor, heads, rel, count, predictor.limits(exclude_known, tail_type))
    if among is None:
        why = why_empty(
            predictor.limits(False, tail_type),
            lambda limits: _candidates(predictor, heads, rel, 1, limits) is not None,
        )
        return predictor.answer(
            Judged.cat([]), [f"{graph.relations[rel]!r} has no new link. {why}"]
        )
    num_known = (predictor.graph.train.rel == rel).sum() * (not exclude_known)
    notes = crowding_notes(predictor, num_known, max(MIN_CANDIDATES, 2 * count))
    judged = most_probable(predictor, among, count, MIN_CANDIDATES)[1]
    return predictor.answer(_each_once(judged, graph, is_mutual).best(k), notes)


def _candidates(
    predictor: Predictor, heads: Tensor, rel: int, k: int, limits: Limits
) -> Candidates | None:
    """The links of these heads that have the highest ceilings, as one question."""
    width, kept = min(max(MIN_FOR_HEAD, 2 * k), predictor.graph.num_nodes), list[Candidates]()
    for head in heads.split(max(1, CANDIDATES_AT_ONCE // width)) if len(heads) else ():
        kept.append(tail_candidates(predictor, head, torch.full_like(head, rel), width, limits))
        links = Triples.cat(part.links for part in kept)
        scores = torch.cat([part.scores for part in kept], 1)
        ceiling = torch.cat([part.ceiling.view(-1) for part in kept])
        best = _highest(ceiling, max(MIN_CANDIDATES, 2 * k))
        kept = [Candidates(links[best], scores[:, best], ceiling[best].unsqueeze(0))]
    return kept[0] if kept and len(kept[0].links) > 0 else None


def _highest(ceiling: Tensor, count: int) -> Tensor:
    best = ceiling.argsort(descending=True, stable=True)[:count]
    return best[ceiling[best] > -torch.inf]


def surveyed_links(predictor: Predictor, wanted: Mapping[int, int], most: int) -> Judged:
    """Returns up to ``wanted[r]`` new links of each relation, from ``most`` likely queries."""
    graph, relations = predictor.graph, list(wanted)
    anchor, rel, count = draw_queries(graph, graph.seen_on("cpu"), SURVEY_DRAWS, relations)
    forward = rel % graph.num_relations
    size = max(SURVEY_QUERIES, QUERIES_PER_RELATION * len(relations))
    size = min(size, max(len(relations), min(most, VALIDATION_SCORES // graph.num_nodes // 4)))
    # Each relation gets an equal share of the queries.
    rows = weighted_sample(count / forward.bincount(count)[forward], size)[0].sort().values
    if len(rows) == 0:
        return Judged.cat([])
    limits = predictor.limits(exclude_known=True)
    links, _, ceiling = tail_candidates(
        predictor, anchor[rows], rel[rows], max(wanted.values()), limits
    )
    links, ceiling, kept = graph.forward(links), ceiling.view(-1), []
    for each, k in wanted.items():
        own = (links.rel == each).nonzero().view(-1)
        kept.append(links[own[_highest(ceiling[own], SURVEY_SPARE * k)]])
    judged = predictor.judge(Triples.cat(kept).unique(graph.num_nodes))
    best = []
    for each, k in wanted.items():
        found = judged.at(judged.links.rel == each)
        best.append(_each_once(found, graph, _is_mutual(graph, each)).best(k))
    return Judged.cat(best)


def _is_mutual(graph: KnowledgeGraph, rel: int) -> bool:
    """Whether the relation is declared symmetric, or nearly all its facts come both ways."""
    known = graph.known_on("cpu")
    facts = known.sample(rel, MUTUAL_SAMPLE)
    return int(known.contains(facts.flip()).sum()) > MUTUAL_SHARE * len(facts)


def _each_once(judged: Judged, graph: KnowledgeGraph, is_mutual: bool) -> Judged:
    """Of a mutual relation's two links on one pair, keeps the more probable."""
    if not is_mutual:
        return judged
    judged = judged.best(len(judged.links))
    is_repeat = pd.Series(judged.links.pair_keys(graph.num_nodes).numpy()).duplicated()
    return judged.at(torch.tensor(~is_repeat.to_numpy(bool)))
