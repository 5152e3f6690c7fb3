"""What a model says about a link from either end, as if its graph lacked that link.

A link is a triple whose relation may be a reverse. Its head is the anchor of its query.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.lag import Lag
from pyg_relkg.data.twins import twin_groups
from pyg_relkg.evaluation.prediction import score_triples
from pyg_relkg.evaluation.queries import QueryTraits
from pyg_relkg.evaluation.scoring import as_tail_queries
from pyg_relkg.nn import Binding
from pyg_relkg.triples import TripleIndex, Triples, reverse_relation

NUM_NEWNESS = 10
FEW_FACTS = 0.25
"""A newcomer with less than this share of the usual facts has a vector that says too little."""


class End(NamedTuple):
    """What one end's query says about each of some links."""

    score: Tensor
    by_paths: Tensor
    """Whether the score is the path model's alone, since an embedding could not be fair."""
    rel: Tensor
    traits: Tensor  # [links, traits]
    newness: Tensor
    """``[links, 10]``: five terms about the anchor if it is a newcomer, then about the answer."""

    def at(self, rows: Tensor | slice) -> "End":
        return End(*(part[rows] for part in self))


class Status(NamedTuple):
    """How each of some links stands to the model."""

    group: Tensor
    """For a fact of the graph the number that it shares with its twins, and otherwise -1."""
    is_learned: Tensor
    """Whether the weights were trained on it or on a twin."""
    by_paths: Tensor


class BoundModel:
    """A model on the training facts of ``graph``. All arguments and results are on the CPU."""

    def __init__(
        self, binding: Binding, graph: KnowledgeGraph, lag: Lag, device: torch.device
    ) -> None:
        self.binding, self.graph, self.lag, self.device = binding, graph, lag, device
        self.paths = binding.inductive()
        self.traits = QueryTraits(graph, lag.late)
        self.newcomers, self._lacks_vector = lag.newcomers(graph), lag.newcomers(graph, FEW_FACTS)
        self._removed = TripleIndex(
            graph.mirrored(lag.removed), graph.num_nodes, graph.num_relations
        )

    def reverse(self, links: Triples) -> Triples:
        """The same links, as their other ends ask them."""
        return Triples(
            links.tail, reverse_relation(links.rel, self.graph.num_relations), links.head
        )

    def status(self, links: Triples) -> Status:
        group, is_learned = torch.full_like(links.rel, -1), self._removed.contains(links)
        if (is_fact := self.traits.seen.contains(links)).any():
            keys = self.graph.forward(links[is_fact]).keys(self.graph.num_nodes)
            group[is_fact] = self._twins.of(keys)
            is_learned[is_fact] = self._twins.is_learned[group[is_fact]]
        by_paths = is_learned | self._lacks_vector[links.head] | self._lacks_vector[links.tail]
        if (is_new := self.lag.untrained_relations(self.graph)) is not None:
            by_paths |= is_new[links.rel]
        return Status(group, is_learned, by_paths & (self.paths is not None))

    def twins_of(self, link: Triples) -> Triples:
        """The facts that give one link away: itself and its twins, if it is a fact."""
        group = int(self.status(link).group)
        return link[:0] if group < 0 else self._twins.members(group)

    def must_hide(self, links: Triples, status: Status) -> Tensor:
        """Whether each link has a judge, and is an edge that the judge would see."""
        is_judged = (status.group >= 0) & (status.by_paths | ~status.is_learned)
        if is_judged.any():
            is_judged &= self.binding.sees(links.to(self.device)).cpu()
        return is_judged

    def ends(self, links: Triples, status: Status, own: Tensor | None = None) -> tuple[End, End]:
        """What each link's own query says, and what that of its other end says.

        ``own`` are the scores of the former, as :meth:`end` takes them, if they are known.
        """
        both, hides = (links, self.reverse(links)), self.must_hide(links, status)
        scores = torch.empty(2, 2, len(links))  # [parts, ends, links]
        if own is not None:
            scores[:, 0] = own

        def score(binding: Binding, rows: Tensor, first: int = 0) -> None:
            asked = Triples.cat(part[rows] for part in both[first:]).to(self.device)
            found = score_triples(binding, asked).cpu()
            scores[:, first:, rows] = found.view(len(found), -1, len(rows))

        if not hides.all():
            score(self.binding, (~hides).nonzero().view(-1), int(own is not None))
        groups, order = status.group[hides].sort()
        groups, sizes = groups.unique_consecutive(return_counts=True)
        parts = hides.nonzero()[order, 0].split(sizes.tolist())
        for group, rows in zip(groups.tolist(), parts, strict=False):
            judge = self.paths if status.by_paths[rows[0]] else self.binding
            assert judge is not None
            score(judge.without(self._twins.members(group).to(self.device)), rows)
        return self.end(both[0], status, scores[:, 0]), self.end(both[1], status, scores[:, 1])

    def end(self, links: Triples, status: Status, scores: Tensor) -> End:
        """``scores`` are the model's ``[1 or 2, links]``, and then any path part's."""
        graph, hidden = self.graph, torch.zeros_like(links.rel)
        if (is_fact := status.group >= 0).any():
            hidden[is_fact] = self._twins.size[status.group[is_fact]]
        rel = as_tail_queries(links.rel, graph.symmetric, graph.num_relations)
        traits, newness = self.traits(links.head, rel, hidden), torch.zeros(len(rel), NUM_NEWNESS)
        is_new = self.newcomers[links.edge_index]
        if len(rows := is_new.any(0).nonzero().view(-1)) > 0:
            other = self.reverse(links[rows])
            of_ends = torch.stack([traits[rows], self.traits(other.head, other.rel, hidden[rows])])
            rank = self._degree_rank(links[rows].edge_index, hidden[rows]).unsqueeze(2)
            terms = torch.cat([torch.ones_like(rank), rank, of_ends[:, :, :3]], 2)
            share = is_new[:, rows] / is_new[:, rows].sum(0)
            newness[rows] = torch.cat(list(terms * share.unsqueeze(2)), 1)
        score = scores[-1].where(status.by_paths, scores[0])
        return End(score.float(), status.by_paths, rel, traits, newness)

    def _degree_rank(self, node: Tensor, hidden: Tensor) -> Tensor:
        """The share of the old entities of its type that have fewer facts than each entity."""
        first = self.graph.node_type[node] << 32
        keys = torch.stack(
            [first, first + self.traits.degree[node].long() - hidden, first + (1 << 32)]
        )
        start, place, end = torch.searchsorted(self._usual_degrees, keys)
        return (place - start) / (end - start).clamp(min=1)

    @cached_property
    def _usual_degrees(self) -> Tensor:
        keys = (self.graph.node_type << 32) + self.traits.degree.long()
        return keys[~(self.newcomers | self.lag.late_entities(self.graph))].sort().values

    @cached_property
    def _twins(self) -> "_Twins":
        return _Twins(self.graph, self.lag)


class _Twins:
    """The training facts and their mirror images, in groups that give each other away."""

    def __init__(self, graph: KnowledgeGraph, lag: Lag) -> None:
        facts = graph.mirrored(graph.train).unique(graph.num_nodes)
        self._keys, self._group = facts.keys(graph.num_nodes), twin_groups(facts, graph.node_type)
        self.size, self._facts = self._group.bincount(), facts[self._group.argsort()]
        self._end = self.size.cumsum(0)
        is_learned = ~facts.isin(graph.mirrored(lag.added), graph.num_nodes)
        self.is_learned = self._group[is_learned].bincount(minlength=len(self.size)) > 0

    def of(self, keys: Tensor) -> Tensor:
        return self._group[torch.searchsorted(self._keys, keys)]

    def members(self, group: int) -> Triples:
        return self._facts[int(self._end[group] - self.size[group]) : int(self._end[group])]
