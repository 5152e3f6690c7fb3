"""The scores of any candidates for a batch of queries, once its hops are done."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from pyg_relkg.nn.models.paths.graph import Sample
from pyg_relkg.nn.models.paths.profiles import CHUNK_SIZE
from pyg_relkg.nn.models.paths.propagation import Propagation
from pyg_relkg.ops.basic import expand_ranges, key_ranges
from pyg_relkg.ops.paths.walk import locate
from pyg_relkg.triples import Triples


class PathScores:
    """Scores candidates for prepared queries, at a cost that depends only on their number.

    Training never scores an edge that it can see, so the model's own score of one would be noise.
    With ``marks_facts`` it is 0.
    """

    def __init__(self, found: Propagation, sample: Sample, marks_facts: bool) -> None:
        self.queries, self.graph, self.marks_facts = found.queries, found.queries.graph, marks_facts
        self.reach, self.num_queries = found.last.reach, len(found.queries.rel)
        # From logits to log P(tail | anchor, rel) + log P(rel | anchor).
        total = found.negatives(sample)[1].final.logsumexp(1, keepdim=True)
        self._shift = found.queries.log_rel - total
        self._of_reached = found.final + self._shift

    def __call__(self, node: Tensor | None) -> Tensor:
        """The ``[queries, C]`` scores of ``[C]`` or ``[queries, C]`` ids, or of all entities."""
        if node is None and len(self.graph.changed) == 0:
            return self._marked(self._of_all(), lambda: self._facts)
        if node is None:  # With hidden edges, entities no longer look alike as they did.
            node = torch.arange(self.graph.num_nodes, device=self.graph.device)
        if node.dim() == 1:
            return self._marked(self._of_shared(node), lambda: self._shared_facts(node))
        return self._marked(self._of_own(node), lambda: self._own_facts(node))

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
        kinds, kind = self.graph.lookalikes  # One more column takes the padding.
        kind, reached = kind.long().expand(self.num_queries, -1), self.reach.node.long()
        start, *residual = self._starting_scores(kinds)
        scores = (start + self._shift).gather(1, kind).scatter_(1, reached, self._of_reached)
        return sum((each.gather(1, kind) for each in residual), scores)[:, :-1]

    def _of_shared(self, node: Tensor) -> Tensor:
        (keys, score), size = self._by_entity, self.num_queries
        candidate, entry = expand_ranges(*key_ranges(keys, node * size, size))
        start, *residual = self._starting_scores(node)
        scores = (start + self._shift).index_put_((keys[entry] % size, candidate), score[entry])
        return sum(residual, scores)

    def _of_own(self, node: Tensor) -> Tensor:
        (start, *residual), column = self._starting_scores(node), locate(self.reach, node)
        reached = self._of_reached.gather(1, column.clamp(min=0))
        return sum(residual, reached.where(column >= 0, start + self._shift))

    def _starting_scores(self, node: Tensor) -> list[Tensor]:
        """Those of the guide, and then those of any residual."""
        step = CHUNK_SIZE if node.dim() == 1 else max(1, CHUNK_SIZE // self.num_queries)
        return [
            joined([part.starting_scores(some) for some in node.split(step, -1)], 1)
            for part in self.queries.parts
        ]

    @cached_property
    def _by_entity(self) -> tuple[Tensor, Tensor]:
        """Each reached pair as ``entity * queries + query``, sorted, and its score."""
        node = self.reach.node
        query, column = (node < self.graph.num_nodes).nonzero(as_tuple=True)
        keys, order = (node[query, column].long() * self.num_queries + query).sort()
        return keys, self._of_reached[query, column][order]


def joined(parts: list[Tensor], dim: int = 0) -> Tensor:
    """Concatenates, without a copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
