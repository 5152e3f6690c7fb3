"""What a path model has learned about the queries of each relation of one graph."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, Linear, Parameter, init
from torch_geometric.nn.inits import reset

from pyg_relkg._utils.contexts import without_autocast
from pyg_relkg.nn.axes import RELATIONS, Axis
from pyg_relkg.nn.models.paths.profiles import Profiles
from pyg_relkg.ops.paths.hop import score_arrivals
from pyg_relkg.ops.paths.walk import NUM_BUCKETS, Reach, row_buckets


@dataclass(frozen=True, eq=False)
class LearnedQueries:
    """What the tables say about a batch of queries. The methods are as for the counts."""

    profiles: Profiles
    rel: Tensor  # [queries]
    share: Tensor  # [queries, 1]: 1, or 0 where the tables have no say
    x: Tensor  # [queries, width]
    mix: Tensor  # [queries, 1 + rank], of each relation's basis
    wanted: Tensor  # [queries, profile channels], the profile of a good answer
    prior: Tensor  # [queries, buckets], by how many such queries a candidate already answers
    log_rel: Tensor  # [queries, R]

    @without_autocast()
    def starting_scores(self, node: Tensor) -> Tensor:
        graph, profile = self.profiles.graph, self.profiles.vectors(node)
        prior = self.prior.gather(1, graph.buckets(graph.reverse(self.rel), node).long())
        if node.dim() == 1:
            return prior.addmm(self.wanted, profile.T)
        return prior + (profile * self.wanted.unsqueeze(1)).sum(2)

    def with_arrivals(self, score: Tensor, reach: Reach, first: Tensor) -> Tensor:
        profile, _, row = self.profiles.of_arrivals(reach, first)
        return score_arrivals(score, self.wanted, self.prior, profile, row, reach, first)

    def context(self, query: Tensor, node: Tensor) -> Tensor:
        _, context, row = self.profiles.of(node)
        return context.index_select(0, row) * self.share.index_select(0, query)


class QueryEncoder(torch.nn.Module):
    """Describes a query by its relation, its anchor's profile and how many answers it has.

    As a ``residual`` it starts with no effect, and has none for a relation that it never learned.
    """

    def __init__(self, relations: int, width: int, profile: int, rank: int, residual: bool) -> None:
        super().__init__()
        self.is_residual = residual
        self.rel_emb, self.start_emb = Embedding(relations, profile), Embedding(relations, width)
        self.lin1, self.lin2 = Linear(2 * profile, 4 * profile), Linear(4 * profile, profile)
        self.start_lin, self.prior_lin = Linear(profile, width), Linear(width, NUM_BUCKETS)
        self.rel_lin = Linear(profile, relations)
        self.mix = Parameter(torch.empty(relations, rank))
        # These hold steps from bucket to bucket, so one that training never saw is like the last.
        self.by_count = Parameter(torch.empty(NUM_BUCKETS, profile))
        self.prior = Parameter(torch.empty(relations, NUM_BUCKETS))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for module in self.children():
            reset(module)
        init.normal_(self.mix, std=max(1, self.mix.size(1)) ** -0.5)
        zeros: list[Tensor] = [self.by_count, self.prior, *self.prior_lin.parameters()]
        if self.is_residual:
            zeros += [self.start_emb.weight, self.start_lin.bias]
            zeros += [*self.lin2.parameters(), *self.rel_lin.parameters()]
        for weight in zeros:
            init.zeros_(weight)

    def table_axes(self) -> dict[str, Axis]:
        tables = "rel_emb.weight", "start_emb.weight", "rel_lin.weight", "rel_lin.bias"
        return dict.fromkeys([*tables, "mix", "prior"], RELATIONS)

    def forward(self, profiles: Profiles, anchor: Tensor, rels: Tensor) -> LearnedQueries:
        """``rels`` is ``[queries, R]``: each query's relation, and others for ``log_rel``."""
        profile, rel = profiles.vectors(anchor), rels[:, 0].contiguous()
        known = row_buckets(profiles.graph.adjacency, anchor, rel).long()
        relation = self.rel_emb(rel) + F.embedding(known, self.by_count.cumsum(0))
        wanted = self.lin2(self.lin1(torch.cat([profile, relation], 1)).relu())
        start = self.start_emb(rel)
        x = start + self.start_lin(wanted)
        prior = (self.prior.index_select(0, rel) + self.prior_lin(x) / x.size(1)).cumsum(1)
        share = (start.any(1, keepdim=True) | self.training).to(x.dtype)
        return LearnedQueries(
            profiles=profiles,
            rel=rel,
            share=share,
            x=share * x,
            mix=share * F.pad(self.mix.index_select(0, rel), (1, 0), value=1),
            wanted=share * wanted / wanted.size(1) ** 0.5,
            prior=share * prior,
            log_rel=self._log_rel(profile, rels),
        )

    def _log_rel(self, profile: Tensor, rels: Tensor) -> Tensor:
        if not self.is_residual:
            return self.rel_lin(profile).log_softmax(1).gather(1, rels)
        weight, bias = (F.embedding(rels, x.view(len(x), -1)) for x in self.rel_lin.parameters())
        return bias.baddbmm(weight, profile.unsqueeze(2))[:, :, 0]
