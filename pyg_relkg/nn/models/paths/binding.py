"""A path model on one graph, and the scores of any candidates for a batch of queries."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.base import Binding, Reason, Scores
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.nn.models.paths.profiles import CHUNK_SIZE, Profiles
from pyg_relkg.nn.models.paths.propagation import Queries
from pyg_relkg.nn.models.paths.reasons import reasons
from pyg_relkg.ops.basic import check_range, expand_ranges
from pyg_relkg.ops.paths.walk import Reach, locate
from pyg_relkg.triples import Triples

if TYPE_CHECKING:
    from pyg_relkg.nn.models.paths.net import PathNet

EDGES_AT_ONCE, QUERIES_AT_ONCE = 1 << 21, 256


class Reached(NamedTuple):
    """The final scores of what some queries have reached."""

    reach: Reach
    score: Tensor  # [queries, columns]


class PathBinding(Binding):
    """A :class:`PathNet` with a graph's index and profiles. Bind again when the weights change."""

    uses_paths = True

    def __init__(self, model: "PathNet", graph: PathGraph) -> None:
        self.model, self.graph = model, graph
        self.profiles = Profiles(model.profiles, graph)
        self.sample = graph.fixed_sample

    def prepare(self, anchor: Tensor, rel: Tensor) -> Scores:
        """Propagates once for ``[queries]`` tail queries, a bounded number at a time.

        Relation ``r + num_relations`` is ``r`` reversed.

        Returns:
            A function that scores candidates: see :class:`PathScores`. In evaluation mode, a fact
            of the graph scores 0, the logarithm of certainty.
        """
        if anchor.dim() != 1 or anchor.shape != rel.shape or len(anchor) == 0:
            raise ValueError(
                "Expected 'anchor' and 'rel' to be vectors of one length, with at least one query "
                f"(got shapes {list(anchor.shape)} and {list(rel.shape)})"
            )
        check_range("anchor", anchor, self.graph.num_nodes)
        check_range("rel", rel, 2 * self.graph.num_relations)
        budget = self.model.edge_budget * self.model.eval_factor
        step = max(1, min(QUERIES_AT_ONCE, EDGES_AT_ONCE // budget))
        parts, reached = [], []
        for some in zip(anchor.long().split(step), rel.long().split(step), strict=True):
            found = self.model.propagate(self.profiles, *some)
            # From logits to log P(tail | anchor, rel) + log P(rel | anchor).
            _, negatives = found.negatives(self.sample)
            shift = (found.queries.log_rel - negatives.final.logsumexp(1)).unsqueeze(1)
            parts.append(found.queries._replace(prior=found.queries.prior + shift))
            reached.append(Reached(found.last.reach, found.final + shift))
        queries = Queries(*map(torch.cat, zip(*parts, strict=True)))
        return PathScores(self.profiles, queries, reached, marks_facts=not self.model.training)

    def reasons(self, link: Triples, count: int, symmetric: Sequence[int] = ()) -> list[Reason]:
        return reasons(self, link, count, symmetric)

    def sees(self, triples: Triples) -> Tensor:
        return self.graph.has(triples)

    @torch.no_grad()
    def without(self, facts: Triples) -> "PathBinding":
        other = copy.copy(self)
        other.graph = self.graph.without(facts)
        other.profiles = self.profiles.on(other.graph)
        return other

    @torch.no_grad()
    def on(self, graph: MessageGraph) -> "PathBinding":
        return self.model.bind(graph)

    def inductive(self) -> "PathBinding | None":
        return self if self.model.is_trained else None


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
        start, end = (torch.searchsorted(answer, node + i) for i in (0, 1))
        column, fact = expand_ranges(start, end - start)
        return query[fact], column

    def _own_facts(self, node: Tensor) -> tuple[Tensor, Tensor]:
        anchor, rel = (ids.repeat_interleave(node.size(1)) for ids in self.queries[:2])
        is_fact = self.graph.has(Triples(anchor, rel, node.flatten()))
        query, column = is_fact.view(node.shape).nonzero().unbind(1)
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
        start = torch.searchsorted(keys, node * self.num_queries)
        end = torch.searchsorted(keys, (node + 1) * self.num_queries)
        candidate, entry = expand_ranges(start, end - start)
        scores = self.queries.starting_scores(self.profiles, node)
        return scores.index_put_((keys[entry] % self.num_queries, candidate), score[entry])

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
