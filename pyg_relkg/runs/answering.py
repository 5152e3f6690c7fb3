"""Answers queries that are given by name."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from numbers import Integral

import pandas as pd
import scipy
import torch
from torch import Tensor

from pyg_relkg._utils.text import clean, unknown
from pyg_relkg.data.vocabulary import Vocabulary
from pyg_relkg.evaluation.prediction import Limits, score_triples, top_relations, top_tails
from pyg_relkg.nn import Binding
from pyg_relkg.triples import TripleIndex, Triples

BLANK = -1
HEAD, RELATION, TAIL = range(3)

Chance = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Gives probabilities from the anchors and relations of queries, and their rows of scores."""


class Answerer:
    """``ranks_relations`` says whether training made different relations' scores comparable."""

    def __init__(
        self,
        scorer: Binding,
        chance: Chance,
        vocabulary: Vocabulary,
        device: torch.device,
        ranks_relations: bool,
    ) -> None:
        self.scorer, self.chance, self.device = scorer, chance, device
        self.vocabulary, self.graph = vocabulary, vocabulary.graph
        self.ranks_relations = ranks_relations

    def answer(
        self,
        queries: Iterable[tuple],
        k: int,
        known: TripleIndex | None,
        error: Callable[[int, str], ValueError] | None = None,
    ) -> pd.DataFrame:
        """Each query is (head, relation, tail, head type, tail type); a whole triple is scored.

        ``known`` facts are left out of the answers.
        """
        check_count(k)
        batches = defaultdict(list)
        for position, query in enumerate(queries):
            try:
                ids, kind = self.parse(*query)
            except ValueError as problem:
                raise problem if error is None else error(position, str(problem)) from None
            batches[ids.index(BLANK) if BLANK in ids else None, kind].append([position, *ids])

        parts = [(torch.empty(4, 0, dtype=torch.long), torch.empty(0), torch.empty(0).double())]
        for (blank, kind), rows in batches.items():
            table = torch.tensor(rows).T.contiguous()
            if blank is None:
                parts.append((table, *self.judge(Triples(*table[1:]))))
            else:
                parts.append(self._filled(table, blank, self.limits(known, kind), k))
        table, score, probability = (torch.cat(column, -1) for column in zip(*parts, strict=True))
        order = table[0].argsort(stable=True)
        triples = Triples(*table[1:, order])
        return self.frame(triples, score[order], probability[order], query=table[0, order])

    def judge(self, triples: Triples) -> tuple[Tensor, Tensor]:
        """The scores and probabilities of triples. A symmetric one has the mean of both ways'."""
        is_symmetric = self.graph.is_symmetric(triples.rel)
        both = Triples.cat([triples, triples[is_symmetric].flip()])
        score = score_triples(self.scorer, both.to(self.device)).float().cpu()
        chance = self.chance(both.head, both.rel, score.unsqueeze(1))[:, 0]
        probability, of_mirrors = chance.split([len(triples), len(both) - len(triples)])
        probability[is_symmetric] = (probability[is_symmetric] + of_mirrors) / 2
        return score[: len(triples)], probability

    def frame(
        self, triples: Triples, score: Tensor, probability: Tensor, **more: Tensor
    ) -> pd.DataFrame:
        known = self.graph.known_on(self.device).contains(triples.to(self.device))
        values = {"score": score, "probability": probability, "known": known, **more}
        return self.vocabulary.frame(*triples.stack(), **values)

    def limits(self, known: TripleIndex | None, kind: str | None = None) -> Limits:
        """What may answer: nothing ``known``, and only entities of type ``kind`` if it is given."""
        limits, graph = Limits.of(self.graph, self.device, known), self.graph
        if not kind:
            return limits
        if (kind := clean(kind)) not in graph.entities:
            raise unknown("node type", kind, graph.entities)
        start = graph.starts[kind]
        return limits._replace(among=slice(start, start + len(graph.entities[kind])))

    def best_tails(
        self, anchor: Tensor, rel: Tensor, k: int, limits: Limits
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For each answer: the position of its query, its id, its score and its probability."""
        top = top_tails(self.scorer, anchor.to(self.device), rel.to(self.device), k, limits)
        node, score = top.node.cpu(), top.scores[0].float().cpu()
        place = (node >= 0).nonzero(as_tuple=True)
        return place[0], node[place], score[place], self.chance(anchor, rel, score)[place]

    def parse(
        self, head: object, relation: object, tail: object, head_type: object, tail_type: object
    ) -> tuple[list[int], str | None]:
        """The three ids, and the type that the answers must have."""
        given = [is_given(name) for name in (head, relation, tail)]
        if sum(given) < 2:
            raise ValueError("Expected at least two of head, relation and tail")
        if not given[RELATION] and not self.ranks_relations:
            raise ValueError("This run cannot rank relations: train with --relation-weight above 0")
        names = self.vocabulary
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
        if kind and clean(kind) not in self.graph.entities:
            raise unknown("node type", clean(kind), self.graph.entities)
        return ids, clean(kind) if kind else None

    def _filled(
        self, table: Tensor, blank: int, limits: Limits, k: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each query's column of ``table`` once for each answer, with scores and probabilities."""
        query, answer, score, probability = self._best(Triples(*table[1:]), blank, limits, k)
        is_empty = query.bincount(minlength=table.size(1)) == 0
        if is_empty.any():
            first = Triples(*table[1:, is_empty][:, :1])
            is_open = len(self._best(first, blank, limits._replace(known=None), 1)[0]) > 0
            warnings.warn(self._why_empty(first, int(is_empty.sum()), is_open), stacklevel=2)
        table = table[:, query]
        table[1 + blank] = answer
        return table, score, probability

    def _best(
        self, asked: Triples, blank: int, limits: Limits, k: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        relations = self.graph.num_relations
        if blank != RELATION:
            asked = asked if blank == TAIL else asked.flip(relations)
            return self.best_tails(asked.head, asked.rel, k, limits)
        ends = asked.head.to(self.device), asked.tail.to(self.device)
        top = top_relations(self.scorer, *ends, relations, relations, limits)
        rel, score = top.node.cpu(), top.scores[0].float().cpu()
        heads = asked.head.repeat_interleave(rel.size(1))
        chance = self.chance(heads, rel.clamp(min=0).flatten(), score.reshape(-1, 1))
        # Each relation has its own curve. Where that would reverse the order, answers share a mean.
        chance, is_real = chance.view_as(rel), rel >= 0
        for row, real in zip(chance, is_real, strict=True):
            if real.any() and not row.isnan().any():
                fitted = scipy.optimize.isotonic_regression(row[real], increasing=False)
                row[real] = torch.tensor(fitted.x.copy())
        rel, score, chance = rel[:, :k], score[:, :k], chance[:, :k]
        place = (rel >= 0).nonzero(as_tuple=True)
        return place[0], rel[place], score[place], chance[place]

    def _why_empty(self, first: Triples, count: int, is_open: bool) -> str:
        lists = self.graph.names, self.graph.relations, self.graph.names
        ids = first.stack()[:, 0].tolist()
        query = ", ".join(
            "?" if i == BLANK else names[i] for names, i in zip(lists, ids, strict=True)
        )
        more = f", nor have {count - 1:,} more queries" if count > 1 else ""
        return f"({query}) has no answer{more}. {why_empty(is_open)}"


def why_empty(is_open: bool) -> str:
    """``is_open`` says whether there would be answers if known facts were not left out."""
    if is_open:
        return "All links that fit are known facts, which --include-known shows"
    return "No fact joins entities of these types in this way"


def is_given(name: object) -> bool:
    return name is not None and name != ""


def check_count(k: object) -> None:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"Expected 'k' to be a whole number of at least 1 (got {k!r})")
