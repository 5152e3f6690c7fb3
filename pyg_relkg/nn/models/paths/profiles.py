"""What an entity is like, whatever the query."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, LayerNorm, Linear, ModuleDict, Parameter

from pyg_relkg._utils.contexts import without_autocast
from pyg_relkg.nn.axes import NODE_TYPES, RELATIONS, Axis
from pyg_relkg.nn.models.features import mean_and_spread
from pyg_relkg.nn.models.paths.graph import PathGraph, TypeFeatures
from pyg_relkg.ops.matmul.grouped import matmul
from pyg_relkg.ops.paths.counts import embed_counts
from pyg_relkg.ops.paths.walk import Reach

MAX_SPREAD = 1e30
"""Stands for infinity, which an average of the weights could not take."""
CHUNK_SIZE = 1 << 16
"""How many entities are worked on at a time."""


class ProfileTable(NamedTuple):
    """Profiles, and the row of them that each of some entities has."""

    profile: Tensor  # [rows, channels], to match with a query
    context: Tensor  # [rows, width of a state], to add to a state
    row: Tensor


class FeatureProjection(Linear):
    """Standardises features as in the first graph that it saw, so they mean the same later."""

    LIMIT = 1e6
    """In spreads. One profile that overflows would spoil the normalisation of every query."""

    mean: Tensor
    spread: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, bias=False)
        self.register_buffer("mean", torch.zeros(in_channels))
        self.register_buffer("spread", torch.zeros(in_channels))  # 0 until a graph is seen.

    def project(self, features: TypeFeatures, node: Tensor) -> Tensor:
        if not self.spread.any():
            mean, spread = mean_and_spread(features.x)
            self.mean[:], self.spread[:] = mean, spread.clamp(max=MAX_SPREAD)
        x = (features.rows(node) - self.mean) / self.spread
        return self(x.clamp(-self.LIMIT, self.LIMIT))


class ProfileEncoder(torch.nn.Module):
    """Describes an entity by how many edges of each relation it has, its type and its features."""

    def __init__(
        self,
        num_relations: int,
        channels: int,
        context_channels: int,
        num_node_types: int,
        feature_channels: Mapping[int, int],
        residual: bool,
    ) -> None:
        super().__init__()
        self.is_residual = residual
        self.counts = Parameter(torch.empty(2 * num_relations, 2, channels))
        self.type_emb = Embedding(num_node_types, channels)
        lins = {str(kind): FeatureProjection(n, channels) for kind, n in feature_channels.items()}
        self.feature_lins = ModuleDict(lins)
        self.degree = Parameter(torch.empty(channels))
        self.norm = LayerNorm(channels)
        self.lin, self.context_lin = Linear(channels, channels), Linear(channels, context_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in (self.counts[:, 0], self.type_emb.weight, self.degree):
            torch.nn.init.normal_(weight, std=0.3)
        torch.nn.init.normal_(self.counts[:, 1], std=0.1)
        for module in self.modules():
            if isinstance(module, Linear | LayerNorm):
                module.reset_parameters()
        for weight in self.context_lin.parameters() if self.is_residual else ():
            torch.nn.init.zeros_(weight)

    def table_axes(self) -> dict[str, Axis]:
        return {"counts": RELATIONS, "type_emb.weight": NODE_TYPES}

    @without_autocast()
    def forward(self, graph: PathGraph, count: Tensor, node: Tensor) -> tuple[Tensor, Tensor]:
        """The profile and the context of each of ``node``, where rows have ``count`` edges."""
        x, degree = embed_counts(self.counts, graph.adjacency, count, node)
        if graph.node_type is not None:
            x = x + self.type_emb(graph.node_type[node])
        for features in graph.features:
            inside = features.covers(node).nonzero().view(-1)
            lin: Any = self.feature_lins[str(features.node_type)]
            x = x.index_add(0, inside, lin.project(features, node[inside]))
        x = _linear(self.norm(x), self.lin).addr_(degree.log1p(), self.degree).relu_()
        return x, _linear(x, self.context_lin)


def _linear(x: Tensor, lin: Linear) -> Tensor:
    return matmul(x, lin.weight.T).add_(lin.bias)


class Profiles:
    """The profiles of a graph as it is now.

    Args:
        encoder: Computes them.
        graph: The graph, in which edges may be hidden.
        lazy: Computes only those that are asked for, each time, and not all at once.
    """

    def __init__(self, encoder: ProfileEncoder, graph: PathGraph, lazy: bool = False) -> None:
        self.encoder, self.graph = encoder, graph
        self.table = None if lazy else self._encode_all()

    def on(self, graph: PathGraph) -> "Profiles":
        """The profiles of a copy of the graph in which a few edges hide."""
        other = Profiles(self.encoder, graph, lazy=True)
        if self.table is not None and len(self.table.profile) <= CHUNK_SIZE:  # Quick to copy.
            *tables, row = self.table
            changed = self.encoder(graph, graph.adjacency.row_count, graph.changed)
            profile, context = map(torch.cat, zip(tables, changed, strict=True))
            other.table = ProfileTable(profile, context, _with_own_rows(row, graph, len(tables[0])))
        return other

    def of(self, node: Tensor) -> ProfileTable:
        if self.table is not None:
            row = self.table.row.index_select(0, node.flatten()).view(node.shape)
            return self.table._replace(row=row)
        node, row = node.unique(return_inverse=True)
        profile, context = self.encoder(self.graph, self.graph.adjacency.row_count, node.long())
        return ProfileTable(profile, context, row.int())

    def of_arrivals(self, reach: Reach, first: Tensor) -> ProfileTable:
        """For the columns of ``reach`` from ``first`` on. The rows of the others mean nothing."""
        if self.table is not None:
            return self.of(reach.node)
        columns = torch.arange(reach.node.size(1), device=first.device)
        is_new = (columns >= first.unsqueeze(1)) & (columns < reach.size.unsqueeze(1))
        table = self.of(reach.node[is_new])
        return table._replace(row=torch.zeros_like(reach.node).masked_scatter_(is_new, table.row))

    def vectors(self, node: Tensor) -> Tensor:
        """``[*node.shape, channels]``"""
        table = self.of(node)
        return F.embedding(table.row, table.profile)

    def _encode_all(self) -> ProfileTable:
        """Encodes one entity for all that look alike, and then each that has a hidden edge."""
        graph, (kinds, row) = self.graph, self.graph.lookalikes
        count, changed = graph.adjacency.row_ptr.diff(), graph.changed
        parts = [(count, node) for node in kinds.split(CHUNK_SIZE)]
        if len(changed) > 0:
            row = _with_own_rows(row, graph, len(kinds))
            parts.append((graph.adjacency.row_count, changed))
        if len(kinds) <= CHUNK_SIZE:
            encoded = zip(*(self.encoder(graph, *part) for part in parts), strict=True)
            profile, context = map(torch.cat, encoded)
            return ProfileTable(profile, context, row)

        # Filled in place, since joining the parts would hold a large graph's table twice.
        lin, size, start = self.encoder.context_lin, len(kinds) + len(changed), 0
        profile = lin.weight.new_empty(size, lin.in_features)
        context = lin.weight.new_empty(size, lin.out_features)
        for counts, node in parts:
            rows = slice(start, start + len(node))
            profile[rows], context[rows] = self.encoder(graph, counts, node)
            start = rows.stop
        return ProfileTable(profile, context, row)


def _with_own_rows(row: Tensor, graph: PathGraph, first: int) -> Tensor:
    """Gives each entity with a hidden edge a new row, from ``first`` on."""
    own = torch.arange(len(graph.changed), dtype=row.dtype, device=row.device)
    return row.index_put((graph.changed,), first + own)
