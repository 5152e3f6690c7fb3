"""Answers queries that are given by name."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Integral

import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.text import clean, unknown
from pyg_relkg.data.vocabulary import Vocabulary
from pyg_relkg.evaluation.prediction import Limits, listed, score_triples, top_relations, top_tails
from pyg_relkg.nn import Binding
from pyg_relkg.triples import TripleIndex, Triples

BLANK = -1


class Answerer:
    """``ranks_relations`` says whether training made different relations' scores comparable."""

    def __init__(
        self,
        scorer: Binding,
        vocabulary: Vocabulary,
        device: torch.device,
        ranks_relations: bool,
    ) -> None:
        self.scorer, self.vocabulary, self.graph = scorer, vocabulary, vocabulary.graph
        self.device, self.ranks_relations = device, ranks_relations
        self.types = self.graph.type_constraint(device)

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
        if not isinstance(k, Integral) or k < 1:
            raise ValueError(f"Expected 'k' to be a whole number of at least 1 (got {k!r})")
        batches = defaultdict(list)
        for position, query in enumerate(queries):
            try:
                ids, kind = self._parse(*query)
            except ValueError as problem:
                raise problem if error is None else error(position, str(problem)) from None
            batches[ids.index(BLANK) if BLANK in ids else None, kind].append([position, *ids])

        parts = [(torch.empty(4, 0, dtype=torch.long), torch.empty(0))]
        for (blank, kind), rows in batches.items():
            table = torch.tensor(rows, device=self.device).T.contiguous()
            if blank is None:
                score = score_triples(self.scorer, Triples(*table[1:]))
            else:
                query, answer, score = self._top(table[1:], blank, kind, k, known)
                table = table[:, query]
                table[1 + blank] = answer
            parts.append((table.cpu(), score.float().cpu()))
        table, score = (torch.cat(column, dim=-1) for column in zip(*parts, strict=True))
        order = table[0].argsort(stable=True)
        return self.vocabulary.frame(*table[1:, order], score=score[order], query=table[0, order])

    def _parse(
        self, head: object, relation: object, tail: object, head_type: object, tail_type: object
    ) -> tuple[list[int], str | None]:
        """The three ids, and the type that the answers must have."""
        given = [name is not None and name != "" for name in (head, relation, tail)]
        if sum(given) < 2:
            raise ValueError("Expected at least two of head, relation and tail")
        if not given[1] and not self.ranks_relations:
            raise ValueError("This run cannot rank relations: train with --relation-weight above 0")
        names = self.vocabulary
        rel = names.relation(relation) if given[1] else BLANK
        ids = [
            names.entity(head, head_type, "head", rel) if given[0] else BLANK,
            rel,
            names.entity(tail, tail_type, "tail", rel) if given[2] else BLANK,
        ]
        for side, end in ("head", ids[0]), ("tail", ids[2]):
            if BLANK not in (end, rel):
                names.check_fit(end, side, rel)
        kind = head_type if not given[0] else tail_type if not given[2] else None
        if kind and clean(kind) not in self.graph.entities:
            raise unknown("node type", clean(kind), self.graph.entities)
        return ids, clean(kind) if kind else None

    def _top(
        self, ids: Tensor, blank: int, kind: str | None, k: int, known: TripleIndex | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        graph, (head, rel, tail) = self.graph, ids
        if blank == 1:
            return top_relations(
                self.scorer, head, tail, graph.num_relations, k, known, self.types, self._has_loops
            )
        among = slice(None)
        if kind is not None:
            among = slice(graph.starts[kind], graph.starts[kind] + len(graph.entities[kind]))
        anchor, rel = (head, rel) if blank == 2 else (tail, rel + graph.num_relations)
        limits = Limits(graph.num_nodes, known, self.types, self._has_loops, among)
        return listed(
            top_tails(self.scorer, anchor, rel, k, limits),
            torch.arange(len(rel), device=self.device),
        )

    @cached_property
    def _has_loops(self) -> Tensor:
        """Whether a fact links an entity to itself, for each relation and then each reverse."""
        facts = self.graph.facts
        loops = facts.rel[facts.head == facts.tail].bincount(minlength=self.graph.num_relations)
        return (loops > 0).repeat(2).to(self.device)
