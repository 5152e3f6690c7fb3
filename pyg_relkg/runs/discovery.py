"""The most probable new links of whole relations."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation.held_out import VALIDATION_SCORES
from pyg_relkg.evaluation.queries import QueryTraits, weighted_sample
from pyg_relkg.runs.answering import Answerer, check_count, why_empty
from pyg_relkg.triples import TripleIndex, Triples

MAX_PAIRS = 10**10
ANSWERS_AT_ONCE = 1 << 20
MUTUAL_SHARE, MUTUAL_SAMPLE, MIN_POOL = 0.9, 10_000, 1000
SURVEY_DRAWS, SURVEY_QUERIES, QUERIES_PER_RELATION = 1 << 18, 600, 10


class Links(NamedTuple):
    triples: Triples
    score: Tensor
    probability: Tensor

    @staticmethod
    def none() -> "Links":
        return Links(Triples.cat([]), torch.empty(0), torch.empty(0).double())

    def at(self, rows: Tensor) -> "Links":
        return Links(self.triples[rows], self.score[rows], self.probability[rows])

    def best(self, k: int) -> "Links":
        """The most probable first. Without probabilities, the scores decide."""
        merit = self.score if self.probability.isnan().any() else self.probability
        return self.at(merit.argsort(descending=True, stable=True)[:k])

    def plus(self, other: "Links") -> "Links":
        values = map(torch.cat, zip(self[1:], other[1:], strict=True))
        return Links(Triples.cat([self.triples, other.triples]), *values)


def relation_links(
    answerer: Answerer,
    relation: str,
    k: int,
    known: TripleIndex | None,
    head_type: str | None = None,
    tail_type: str | None = None,
) -> pd.DataFrame:
    """Returns the ``k`` most probable links of a relation, from a query for each possible head."""
    check_count(k)
    graph, rel = answerer.graph, answerer.vocabulary.relation(relation)
    limits = answerer.limits(known, tail_type)
    heads = torch.arange(graph.num_nodes)[answerer.limits(None, head_type).among]
    if (types := graph.type_constraint("cpu")) is not None:
        heads = heads[types.allowed_types(heads, torch.full_like(heads, rel)).any(1)]
    if len(heads) * graph.num_nodes > MAX_PAIRS:
        raise ValueError(
            f"A search of all of {graph.relations[rel]!r} would score {len(heads):,} heads against "
            f"{graph.num_nodes:,} entities, which is more than {MAX_PAIRS:,} pairs. List the heads "
            "that matter in a table, and pass it as --queries"
        )

    # A symmetric link is judged from both ends, so more are kept than will be shown.
    is_mutual = _is_mutual(graph, rel)
    pool = max(MIN_POOL, 8 * k) if rel in graph.symmetric else 2 * k if is_mutual else k
    links = Links.none()
    step = max(1, ANSWERS_AT_ONCE // min(pool, graph.num_nodes))
    for head in heads.split(step) if len(heads) else ():
        rels = torch.full_like(head, rel)
        query, tail, *values = answerer.best_tails(head, rels, pool, limits)
        links = links.plus(Links(Triples(head[query], rels[query], tail), *values)).best(pool)
    if len(links.triples) == 0:
        is_open = known is not None and bool(_any_known(answerer, heads, rel, known, limits.among))
        warnings.warn(
            f"{graph.relations[rel]!r} has no new link. {why_empty(is_open)}", stacklevel=3
        )
    elif is_mutual:
        links = _each_pair_once(links, graph.num_nodes)
        if rel in graph.symmetric:
            links = Links(links.triples, *answerer.judge(links.triples))
    return answerer.frame(*links.best(k))


def _any_known(
    answerer: Answerer, heads: Tensor, rel: int, known: TripleIndex, among: slice
) -> int:
    heads = heads.to(answerer.device)
    return len(known.answers(heads, torch.full_like(heads, rel), among)[0])


def surveyed_links(answerer: Answerer, traits: QueryTraits, wanted: Mapping[int, int]) -> Links:
    """Returns up to ``wanted[r]`` new links of each relation, from a sample of likely queries."""
    graph, relations = answerer.graph, list(wanted)
    anchor, rel, count = traits.draw(SURVEY_DRAWS, relations)
    forward = rel % graph.num_relations
    size = max(SURVEY_QUERIES, QUERIES_PER_RELATION * len(relations))
    size = min(size, max(len(relations), VALIDATION_SCORES // graph.num_nodes // 4))
    # Each relation gets an equal share of the queries.
    rows = weighted_sample(count / forward.bincount(count)[forward], size)[0].sort().values
    found = Links.none()
    if len(rows) == 0:
        return found
    anchor, rel, forward = anchor[rows], rel[rows], forward[rows]
    limits = answerer.limits(graph.known_on(answerer.device))
    query, answer, *values = answerer.best_tails(anchor, rel, max(wanted.values()), limits)
    ends = torch.stack([anchor[query], answer])
    head, tail = ends.where(rel[query] == forward[query], ends.flip(0))
    links = Links(Triples(head, forward[query], tail), *values)

    kept = []
    for each, k in wanted.items():
        own = links.at(links.triples.rel == each).best(4 * k)
        own = _each_pair_once(own, graph.num_nodes) if _is_mutual(graph, each) else own
        kept.append(own.triples[: 2 * k].unique(graph.num_nodes))
    if len(triples := Triples.cat(kept)) == 0:
        return found
    links = Links(triples, *answerer.judge(triples))  # As `score` would, whichever end was asked.
    for each, k in wanted.items():
        found = found.plus(links.at(links.triples.rel == each).best(k))
    return found


def _is_mutual(graph: KnowledgeGraph, rel: int) -> bool:
    """Whether the relation is declared symmetric, or nearly all its facts come both ways."""
    seen = graph.seen_on("cpu")
    facts = seen.sample(rel, MUTUAL_SAMPLE)
    return int(seen.contains(facts.flip()).sum()) > MUTUAL_SHARE * len(facts)


def _each_pair_once(links: Links, num_nodes: int) -> Links:
    is_repeat = pd.Series(links.triples.pair_keys(num_nodes).numpy()).duplicated()
    return links.at(torch.tensor(~is_repeat.to_numpy()))
