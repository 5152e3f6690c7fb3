"""The network that turns a relation's counts into the tables of a path model."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear
from torch_geometric.nn.inits import reset

from pyg_relkg._utils.contexts import without_autocast
from pyg_relkg.nn.models.paths.chains import NUM_MEASURES
from pyg_relkg.nn.models.paths.counting import (
    NUM_ENDS,
    NUM_OWN,
    NUM_SIZES,
    Counter,
    RelationCounts,
    slots_by_relation,
)
from pyg_relkg.nn.models.paths.favorites import NUM_SIGNS, favorites_of
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.ops.basic import pointers
from pyg_relkg.ops.paths.chains import Slots
from pyg_relkg.ops.paths.votes import (
    NUM_TERMS,
    OWN_SLOT,
    REVERSE_SLOT,
    Entities,
    score_votes,
    sum_votes,
)
from pyg_relkg.ops.paths.walk import Reach

HIDDEN, VOTES = 64, 16
RAREST = 1 / 300
"""Shares are also read on a logarithmic scale, down to about this."""
NUM_PAIR_INPUTS = 2 * (2 * NUM_ENDS + NUM_MEASURES) + 2 * NUM_SIZES + 3
USUAL_LOG_REL = -3.0


class CountReader(torch.nn.Module):
    """Has no weight for any relation or entity, so it serves every graph."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pair_lin, self.own_lin = Linear(NUM_PAIR_INPUTS, HIDDEN), Linear(NUM_OWN + 4, HIDDEN)
        self.summary_lin = Linear(4 * HIDDEN, HIDDEN)
        self.shift_lin, self.lin1, self.lin2 = (Linear(HIDDEN, HIDDEN) for _ in range(3))
        self.vote_lin = Linear(HIDDEN, 2 * VOTES)
        self.term_lin = Linear(HIDDEN, (2 * NUM_TERMS + 1) * VOTES)
        self.start_lin, self.anchor_lin = Linear(HIDDEN, width), Linear(VOTES, width)
        self.query_lin, self.context_lin = Linear(width, width), Linear(VOTES, width)
        self.sign_lin, self.liking_lin = Linear(NUM_SIGNS, width), Linear(width, width)
        self.favorite_out, self.rel_out = Linear(width, 1), Linear(width, 1)

    def reset_parameters(self) -> None:
        for module in self.children():
            reset(module)

    def forward(
        self, graph: PathGraph, counter: Counter, anchor: Tensor, rel: Tensor
    ) -> "CountedQueries":
        """``rel`` is ``[queries, R]``: each query's relation, and others to give ``log_rel`` of."""
        distinct, asked = rel.unique(return_inverse=True)
        dtype = self.own_lin.weight.dtype
        counts = RelationCounts(
            *(x.to(dtype) if x.is_floating_point() else x for x in counter(distinct))
        )
        owner, slot = F.pad(counts.relation[:, 1:] >= 0, (1, 0), value=True).nonzero().unbind(1)
        first = pointers(owner, len(distinct))[:-1]
        slots = Slots(slots_by_relation(counts.relation, graph.num_relations), first)

        own = self.own_lin(_own_inputs(counts))
        pairs = (
            self.pair_lin(_pair_inputs(counts, owner, slot)) + own.index_select(0, owner)
        ).relu()
        by_owner = owner.unsqueeze(1).expand_as(pairs)
        most = torch.zeros_like(own).scatter_reduce(0, by_owner, pairs, "amax")
        both = [pairs.index_select(0, first + each) for each in (OWN_SLOT, REVERSE_SLOT)]
        summary = self.summary_lin(torch.cat([most, *both, own], 1)).relu()
        shift = self.shift_lin(summary).index_select(0, owner)
        pairs = pairs + self.lin2((self.lin1(pairs) + shift).relu())

        of_anchors, of_answers = self.vote_lin(pairs).chunk(2, 1)
        terms = self.term_lin(summary).unflatten(1, (-1, VOTES))
        anchor_terms, terms, read = terms.split([NUM_TERMS, NUM_TERMS, 1], 1)
        each = asked.flatten(), anchor.repeat_interleave(rel.size(1))
        x = self.anchor_lin(sum_votes(of_anchors, anchor_terms, graph.adjacency, slots, *each))
        x = x + self.start_lin(summary).index_select(0, each[0])
        x = (x + self.query_lin(x.relu())).unflatten(0, rel.shape)
        asked = asked[:, 0].contiguous()
        favorites, signs = favorites_of(graph.adjacency, counts, slots.of_relation, asked, anchor)
        liking = (self.sign_lin(signs) + self.liking_lin(x[:, :1])).relu()
        return CountedQueries(
            graph=graph,
            context_lin=self.context_lin,
            asked=asked,
            favorites=favorites,
            bonus=self.favorite_out(liking)[:, :, 0],
            slots=slots,
            steps=counts.steps,
            pairs=pairs,
            votes=of_answers.contiguous(),
            terms=terms.contiguous(),
            read=read[:, 0].contiguous(),
            x=x[:, 0],
            log_rel=USUAL_LOG_REL + self.rel_out(x)[:, :, 0],
        )


def _own_inputs(counts: RelationCounts) -> Tensor:
    number, others = counts.own.split([1, NUM_OWN - 1], 1)
    sizes = _log_sizes(counts.sizes[:, OWN_SLOT : REVERSE_SLOT + 1]).flatten(1)
    return torch.cat([number.log1p() / 3, others / 2, sizes], 1)


def _pair_inputs(counts: RelationCounts, owner: Tensor, slot: Tensor) -> Tensor:
    """``[pairs, inputs]``: what is known of each slot's relation and of its reverse."""
    reverse = (((slot - 1) ^ 1) + 1).clamp(min=0)
    shares = counts.chains[owner, slot], counts.ends[owner, slot], counts.ends[owner, reverse]
    share = torch.cat(shares, 1)
    sizes = [_log_sizes(counts.sizes[owner, each]) for each in (slot, reverse)]
    role = slot.unsqueeze(1) == torch.arange(REVERSE_SLOT + 1, device=slot.device)
    return torch.cat([share.clamp(max=1), (1 + share / RAREST).log() / 4, *sizes, role], 1)


def _log_sizes(sizes: Tensor) -> Tensor:
    """From edges and sources to the logarithms of the fan-out and of the sources."""
    edges, sources = sizes.log1p().unbind(-1)
    return torch.stack([(edges - sources) / 3, sources / 5], -1)


@dataclass(frozen=True, eq=False)
class CountedQueries:
    """What the counts say about a batch of queries."""

    graph: PathGraph
    context_lin: Linear
    asked: Tensor  # [queries], the number of the query's relation among the distinct ones
    favorites: Tensor  # [queries, favorites], which count as reached before any hop, or -1
    bonus: Tensor  # [queries, favorites], on their starting scores
    slots: Slots
    steps: Tensor  # [asked, tags, slots, 2]
    pairs: Tensor  # [pairs, hidden], from which each hop makes its vector for a relation
    votes: Tensor  # [pairs, votes], on whether an entity with that relation is an answer
    terms: Tensor  # [asked, terms, votes]
    read: Tensor  # [asked, votes]
    x: Tensor  # [queries, width]
    log_rel: Tensor  # [queries, R]

    def starting_scores(self, node: Tensor) -> Tensor:
        """``[queries, C]``, of ``[C]`` or ``[queries, C]`` ids."""
        if node.dim() == 2:
            asked = self.asked
        else:  # Queries of one relation have the same.
            asked, place = self.asked.unique(return_inverse=True)
        whole = torch.zeros_like(asked), torch.full_like(asked, node.size(-1))
        scores = self._scores(Entities(asked, node.expand(len(asked), -1), *whole))
        return scores if node.dim() == 2 else scores.index_select(0, place)

    def with_arrivals(self, score: Tensor, reach: Reach, first: Tensor) -> Tensor:
        """Extends ``score`` by the starting scores of the columns from ``first`` on."""
        new = self._scores(Entities(self.asked, reach.node, first, reach.size))
        return new + F.pad(score, (0, new.size(1) - score.size(1)))

    @without_autocast()
    def context(self, query: Tensor, node: Tensor) -> Tensor:
        """``[states, width]``, what each entity's relations add to its state."""
        where = self.graph.adjacency, self.slots, self.asked[query], node
        return self.context_lin(sum_votes(self.votes, self.terms, *where))

    def _scores(self, entities: Entities) -> Tensor:
        weights = self.votes, self.terms, self.read
        return score_votes(*weights, self.graph.adjacency, self.slots, entities)
