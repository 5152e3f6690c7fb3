"""What a path model knows of a batch of queries before, during and after its hops."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.nn.models.paths.chains import ANCHOR_TAG
from pyg_relkg.nn.models.paths.graph import Sample
from pyg_relkg.nn.models.paths.queries import Queries
from pyg_relkg.ops.basic import pointers
from pyg_relkg.ops.paths.hop import States
from pyg_relkg.ops.paths.walk import Reach, locate

EXCLUDED = -1e4
"""The score of what is left out. It is finite, so that a query without negatives gives no NaN."""


class Frontier(NamedTuple):
    """What one hop hands to the next."""

    reach: Reach
    score: Tensor  # [queries, columns], the running scores
    states: States
    node: Tensor  # [states]
    h: Tensor  # [states, width]
    gate: Tensor  # [states]
    readout: Tensor  # [states], which adds to the score after the last hop
    context: Tensor  # [states, width]
    tag: Tensor  # [states], of the counted chain that reached it

    @staticmethod
    def at_anchors(queries: Queries) -> "Frontier":
        graph, anchor, x = queries.graph, queries.anchor, queries.x
        node, bonus = anchor.unsqueeze(1), x.new_zeros(len(anchor), 1)
        if (counted := queries.counted) is not None:
            node, bonus = torch.cat([node, counted.favorites], 1), F.pad(counted.bonus, (1, 0))
        is_real, real = node >= 0, node.where(node >= 0, anchor.unsqueeze(1))
        bucket = graph.buckets(graph.reverse(queries.rel), real) * is_real
        reach = Reach(node.where(is_real, graph.num_nodes).int(), bucket, is_real.sum(1))
        score = (queries.guide.starting_scores(real) + bonus) * is_real
        states = States(torch.arange(len(anchor), device=anchor.device), torch.zeros_like(anchor))
        zeros, tag = x.new_zeros(len(anchor)), torch.full_like(bucket[:, 0], ANCHOR_TAG)
        return Frontier(reach, score, states, anchor, x, zeros, zeros, x[:0], tag)


class Scores(NamedTuple):
    """The running scores chose the states. The final ones add their read-out, and any residual."""

    final: Tensor
    running: Tensor


@dataclass(frozen=True, eq=False)
class Propagation:
    """What the hops have found."""

    queries: Queries
    last: Frontier

    @cached_property
    def final(self) -> Tensor:
        """``[queries, columns]``, the scores of the reached entities, without the residual's."""
        return self.last.score.index_put(self.last.states, self._of_states.final)

    def scores(self, node: Tensor) -> Scores:
        """The scores of each query's own ``[queries, C]`` entities."""
        column = locate(self.last.reach, node)
        running = self._running(node, column)
        state = self._state(column)
        readout = self.last.readout.index_select(0, state.clamp(min=0).view(-1)).view_as(state)
        return Scores(self.with_residual(running + readout.where(state >= 0, 0), node), running)

    def with_residual(self, score: Tensor, node: Tensor) -> Tensor:
        residual = self.queries.residual
        return score if residual is None else score + residual.starting_scores(node)

    def negatives(self, sample: Sample) -> tuple[Tensor, Scores]:
        """The terms of a softmax over all entities but the graph's answers.

        The entities with a state hold most of its mass, and ``sample`` stands in for the rest.
        So few of the reached entities get a gradient, which makes the backward pass quick.

        Returns:
            The ``[queries, C]`` entities, and their scores.
        """
        queries, last = self.queries, self.last
        drawn = sample.node.expand(len(queries.rel), -1)
        column = locate(last.reach, drawn)
        of_drawn = self._running(sample.node, column) + sample.log_weight
        of_drawn = of_drawn.where(self._state(column) < 0, EXCLUDED)

        own = self._by_query(last.node, 0)
        final, running = (self._by_query(score, EXCLUDED) for score in self._of_states)
        if queries.residual is not None:
            size = pointers(last.states.query, len(own)).diff()
            states = Reach(own.int(), self._by_query(last.reach.bucket[last.states], 0), size)
            final = final + queries.residual.with_arrivals(final[:, :0], states, size * 0)

        node = torch.cat([own, drawn], 1)
        is_answer = queries.graph.is_answer(queries.anchor, queries.rel, node)
        both = (final, self.with_residual(of_drawn, sample.node)), (running, of_drawn)
        return node, Scores(*(torch.cat(parts, 1).where(~is_answer, EXCLUDED) for parts in both))

    def log_odds(self, answer: Tensor, sample: Sample) -> Tensor:
        """Of ``[queries, 1]`` answers. Unlike scores, they rise even when all but certain."""
        node, negatives = self.negatives(sample)
        rivals = negatives.final.where(node != answer, EXCLUDED).logsumexp(1)
        return self.scores(answer).final[:, 0] - rivals

    @cached_property
    def _of_states(self) -> Scores:
        score, (query, column) = self.last.score, self.last.states
        running = score.view(-1).index_select(0, query * score.size(1) + column)
        return Scores(running + self.last.readout, running)

    @cached_property
    def _states(self) -> Tensor:
        """``[queries, columns]``: each reached entity's state, or -1."""
        ids = torch.arange(len(self.last.h), dtype=torch.int32, device=self.last.h.device)
        return torch.full_like(self.last.reach.node, -1).index_put_(self.last.states, ids)

    @cached_property
    def _places(self) -> tuple[Tensor, int]:
        """Each state's place among its query's, and the most states of a query."""
        query, order = self.last.states.query.sort(stable=True)
        place = torch.arange(len(query), device=query.device)
        place -= pointers(query, len(self.queries.rel))[query]
        return torch.empty_like(place).index_put_((order,), place), int(place.max()) + 1

    def _by_query(self, values: Tensor, padding: float) -> Tensor:
        """From ``[states]`` to ``[queries, most states]``."""
        place, most = self._places
        table = values.new_full((len(self.queries.rel), most), padding)
        return table.index_put((self.last.states.query, place), values)

    def _state(self, column: Tensor) -> Tensor:
        return self._states.gather(1, column.clamp(min=0)).where(column >= 0, -1)

    def _running(self, node: Tensor, column: Tensor) -> Tensor:
        start = self.queries.guide.starting_scores(node)
        return self.last.score.gather(1, column.clamp(min=0)).where(column >= 0, start)
