"""The scores of any candidates for a batch of queries, once its hops are done."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.nn.models.paths.profiles import CHUNK_SIZE, Profiles
from pyg_relkg.nn.models.paths.queries import Queries
from pyg_relkg.ops.basic import check_range, expand_ranges, key_ranges
from pyg_relkg.ops.paths.walk import Reach, locate
from pyg_relkg.triples import Triples


class Reached(NamedTuple):
    """The final scores of what some queries have reached."""

    reach: Reach
    score: Tensor  # [queries, columns]


class PathScores:
    """Scores candidates for prepared queries, at a cost that depends only on their number.

    Training never scores an edge that it can see, so the model's own score of one would be noise.
    With ``marks_facts`` it is 0.
    """

    def __init__(
        self, profiles: Profiles, queries: Queries, reached: list[Reached], marks_facts: bool
    ) -> None:
        self.profiles, self.queries, self._reached = profiles, queries, reached
        self.graph, self.marks_facts = profiles.graph, marks_facts
        self.num_nodes, self.num_queries = profiles.graph.num_nodes, len(queries.rel)

    def __call__(self, candidates: Tensor | None = None) -> Tensor:
        """The ``[queries, C]`` scores of ``[C]`` or ``[queries, C]`` ids, or of all entities."""
        if candidates is None and len(self.graph.changed) == 0:
            return self._marked(self._of_all(), lambda: self._facts)
        if candidates is None:  # With hidden edges, entities no longer look alike as they did.
            candidates = torch.arange(self.num_nodes, device=self.graph.device)
        check_range("candidates", candidates, self.num_nodes)
        node = candidates.long()
        if node.dim() == 1:
            return self._marked(self._of_shared(node), lambda: self._shared_facts(node))
        if node.dim() == 2 and len(node) == self.num_queries:
            return self._marked(self._of_own(node), lambda: self._own_facts(node))
        raise ValueError(
            f"Expected candidates of shape [C] or [{self.num_queries}, C] "
            f"(got {list(candidates.shape)})"
        )

    def _marked(self, scores: Tensor, places: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
        return scores.index_put_(places(), scores.new_zeros(())) if self.marks_facts else scores

    @cached_property
    def _facts(self) -> tuple[Tensor, Tensor]:
        """The query and the answer of each visible edge that answers one, sorted by answer."""
        query, edge = expand_ranges(*self.graph.answer_ids(self.queries.anchor, self.queries.rel))
        is_visible = ~self.graph.adjacency.hidden[edge]
        answer, order = self.graph.adjacency.target[edge[is_visible]].long().sort()
        return query[is_visible][order], answer

    def _shared_facts(self, node: Tensor) -> tuple[Tensor, Tensor]:
        query, answer = self._facts
        column, fact = expand_ranges(*key_ranges(answer, node, 1))
        return query[fact], column

    def _own_facts(self, node: Tensor) -> tuple[Tensor, Tensor]:
        links = Triples.of_queries(self.queries.anchor, self.queries.rel, node)
        query, column = self.graph.has(links).view(node.shape).nonzero().unbind(1)
        return query, column

    def _of_all(self) -> Tensor:
        kinds, kind = self.profiles.graph.lookalikes
        parts = [
            self.queries.starting_scores(self.profiles, node) for node in kinds.split(CHUNK_SIZE)
        ]
        # One more column takes the padding.
        scores = torch.cat(parts, 1).gather(1, kind.long().expand(self.num_queries, -1))
        first = 0
        for (node, *_), score in self._reached:
            scores[first : first + len(node)].scatter_(1, node.long(), score)
            first += len(node)
        return scores[:, :-1]

    def _of_shared(self, node: Tensor) -> Tensor:
        keys, score = self._by_entity
        size = self.num_queries
        candidate, entry = expand_ranges(*key_ranges(keys, node * size, size))
        scores = self.queries.starting_scores(self.profiles, node)
        return scores.index_put_((keys[entry] % size, candidate), score[entry])

    def _of_own(self, node: Tensor) -> Tensor:
        chunks = node.split(max(1, CHUNK_SIZE // self.num_queries), 1)
        start = torch.cat([self.queries.starting_scores(self.profiles, c) for c in chunks], 1)
        sizes, parts = [len(score) for _, score in self._reached], []
        for (reach, score), own, first in zip(
            self._reached, node.split(sizes), start.split(sizes), strict=True
        ):
            column = locate(reach, own)
            parts.append(score.gather(1, column.clamp(min=0)).where(column >= 0, first))
        return torch.cat(parts)

    @cached_property
    def _by_entity(self) -> tuple[Tensor, Tensor]:
        """Each reached pair as ``entity * queries + query``, sorted, and its score."""
        keys, scores, first = [], [], 0
        for (node, *_), score in self._reached:
            query, column = (node < self.num_nodes).nonzero(as_tuple=True)
            keys.append(node[query, column].long() * self.num_queries + first + query)
            scores.append(score[query, column])
            first += len(node)
        ordered, order = torch.cat(keys).sort()
        return ordered, torch.cat(scores)[order]
