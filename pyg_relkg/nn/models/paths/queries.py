"""What a path model makes of a query before any hop."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, Linear, Parameter, init
from torch_geometric.nn.inits import reset

from pyg_relkg._utils.contexts import without_autocast
from pyg_relkg.nn.axes import RELATIONS, Axis
from pyg_relkg.nn.models.paths.profiles import Profiles
from pyg_relkg.ops.paths.walk import NUM_BUCKETS, row_buckets


class Queries(NamedTuple):
    """A batch of tail queries, encoded."""

    anchor: Tensor  # [queries]
    rel: Tensor  # [queries]
    x: Tensor  # [queries, width], the anchor's first state
    mix: Tensor  # [queries, 1 + rank], of each relation's basis
    wanted: Tensor  # [queries, profile channels], the profile of a good answer
    prior: Tensor  # [queries, buckets], by how many such queries a candidate already answers
    log_rel: Tensor  # [queries], how likely a missing fact of the anchor is to have this relation

    @without_autocast()
    def starting_scores(self, profiles: Profiles, node: Tensor) -> Tensor:
        """``[queries, C]`` scores before any path arrives, of ``[C]`` or ``[queries, C]`` ids."""
        graph, profile = profiles.graph, profiles.vectors(node)
        prior = self.prior.gather(1, graph.buckets(graph.reverse(self.rel), node).long())
        if node.dim() == 1:
            return prior.addmm(self.wanted, profile.T)
        return prior + (profile * self.wanted.unsqueeze(1)).sum(2)


class QueryEncoder(torch.nn.Module):
    """Describes a query by its relation, its anchor's profile and how many answers it has."""

    def __init__(self, relations: int, width: int, profile: int, rank: int) -> None:
        super().__init__()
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
        for weight in (self.by_count, self.prior, *self.prior_lin.parameters()):
            init.zeros_(weight)

    def table_axes(self) -> dict[str, Axis]:
        tables = "rel_emb.weight", "start_emb.weight", "rel_lin.weight", "rel_lin.bias"
        return dict.fromkeys([*tables, "mix", "prior"], RELATIONS)

    def forward(self, profiles: Profiles, anchor: Tensor, rel: Tensor) -> Queries:
        profile = profiles.vectors(anchor)
        known = row_buckets(profiles.graph.adjacency, anchor, rel).long()
        relation = self.rel_emb(rel) + F.embedding(known, self.by_count.cumsum(0))
        wanted = self.lin2(self.lin1(torch.cat([profile, relation], 1)).relu())
        x = self.start_emb(rel) + self.start_lin(wanted)
        return Queries(
            anchor=anchor,
            rel=rel,
            x=x,
            mix=F.pad(self.mix.index_select(0, rel), (1, 0), value=1),
            wanted=wanted / wanted.size(1) ** 0.5,
            prior=(self.prior.index_select(0, rel) + self.prior_lin(x) / x.size(1)).cumsum(1),
            log_rel=-F.cross_entropy(self.rel_lin(profile), rel, reduction="none"),
        )
