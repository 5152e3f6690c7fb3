from collections.abc import Mapping
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.module_dict import ModuleDict
from torch_geometric.typing import EdgeType, Metadata

from pyg_relkg._utils.pyg_internals import MessagePassingMixin
from pyg_relkg.nn.conv.rgcn_conv import RGCNConv
from pyg_relkg.ops.basic import check_range


class HeteroRGCNConv(torch.nn.Module):
    r"""R-GCN on a graph with several node types, as one fused :class:`RGCNConv`.

    Each edge type has a matrix :math:`W_r` and a count :math:`c_{v,r}` of its own, and all share
    the bases. Narrower features are padded with zeros to the widest. Each node type has its own
    :math:`W_0` and bias.

    Args:
        in_channels: The input width, or that of each node type with features. ``-1`` takes the
            widths from the first input.
        out_channels: Output width.
        metadata: The node types and edge types, as from ``HeteroData.metadata()``.
        num_bases: As in :class:`RGCNConv`.
        num_blocks: As in :class:`RGCNConv`.
        aggr: As in :class:`RGCNConv`.
        root_weight: As in :class:`RGCNConv`.
        bias: As in :class:`RGCNConv`.
        num_nodes: The size of each node type without features. It gets a learned embedding,
            as wide as the widest features, or ``out_channels`` if no width is given.
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int],
        out_channels: int,
        metadata: Metadata,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: str = "mean",
        root_weight: bool = True,
        bias: bool = True,
        num_nodes: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.node_types: list[str] = list(metadata[0])
        self.edge_types: list[EdgeType] = [tuple(edge_type) for edge_type in metadata[1]]
        num_nodes = dict(num_nodes or {})
        if isinstance(in_channels, int):
            in_channels = dict.fromkeys(self.node_types, in_channels)
        if missing := [t for t in self.node_types if t not in in_channels and t not in num_nodes]:
            raise ValueError(f"Expected node types {missing} in 'in_channels' or 'num_nodes'")
        widest = max([w for w in in_channels.values() if w > 0], default=out_channels)
        self.widths = {t: widest if t in num_nodes else in_channels[t] for t in self.node_types}
        width = -1 if min(self.widths.values()) < 0 else max(self.widths.values())

        sizes = width, out_channels, len(self.edge_types), num_bases, num_blocks
        self.conv = RGCNConv(*sizes, aggr, root_weight=False, bias=False)
        self.embeddings = ModuleDict(
            {t: torch.nn.Embedding(n, widest) for t, n in num_nodes.items()}
        )
        self.roots = torch.nn.ModuleList(
            Linear(self.widths[t], out_channels, bias=False, weight_initializer="glorot")
            for t in (self.node_types if root_weight else [])
        )
        shape = len(self.node_types), out_channels
        self.bias = torch.nn.Parameter(torch.empty(shape)) if bias else None
        self.masks = ModuleDict({edge_type: _MaskSlot() for edge_type in self.edge_types})
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws all weights anew."""
        for module in [self.conv, *self.embeddings.values(), *self.roots]:
            module.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        x_dict: Mapping[str, Tensor | None] | None,
        edge_index_dict: Mapping[EdgeType, Tensor],
        edge_weight_dict: Mapping[EdgeType, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Returns ``[nodes, out_channels]`` for each node type, even one that receives no edges.

        For a type without features, ``x_dict`` holds nothing, ``None``, or node ids.
        """
        xs = self._features(x_dict or {})
        sizes = [x.size(0) for x in xs.values()]
        width = max(self.conv.in_channels_l, *(x.size(1) for x in xs.values()))
        x = torch.cat([F.pad(x, (0, width - x.size(1))) for x in xs.values()])
        edges = self._edges(dict(zip(xs, sizes, strict=True)), edge_index_dict, x.device)
        weight = self._weights(edge_index_dict, edge_weight_dict or {}, x)
        outs = dict(zip(xs, self.conv(x, *edges, weight).split(sizes), strict=True))
        for i, node_type in enumerate(self.node_types):
            if node_type in outs and len(self.roots) > 0:
                root: Linear = self.roots[i]
                own = xs[node_type]
                if is_lazy(root.weight):
                    root.initialize_parameters(root, (own,))
                outs[node_type] = outs[node_type] + F.linear(
                    own.to(x.dtype), root.weight.to(x.dtype)
                )
            if node_type in outs and self.bias is not None:
                outs[node_type] = outs[node_type] + self.bias[i].to(outs[node_type].dtype)
        return outs

    def _features(self, x_dict: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
        if unknown := [t for t in x_dict if t not in self.node_types]:
            raise ValueError(f"Expected node types among {self.node_types} (got {unknown})")
        xs = {}
        for node_type in self.node_types:
            x, width = x_dict.get(node_type), self.widths[node_type]
            if node_type in self.embeddings and (x is None or not x.is_floating_point()):
                table = self.embeddings[node_type]
                if x is not None:
                    check_range(f"x_dict['{node_type}']", x, table.num_embeddings)
                x = table.weight if x is None else table(x)
            if x is None:
                continue
            if x.dim() != 2 or not x.is_floating_point() or width not in (-1, x.size(1)):
                raise ValueError(
                    f"Expected float features [nodes, {width}] for '{node_type}' "
                    f"(got {x.dtype} {list(x.shape)})"
                )
            xs[node_type] = x
        if not xs:
            raise ValueError("Expected features in 'x_dict', or a layer built with 'num_nodes'")
        # Embeddings follow the dtype of the given features.
        given = [x.dtype for x in x_dict.values() if x is not None and x.is_floating_point()]
        return {t: x.to(given[0]) if given and t in self.embeddings else x for t, x in xs.items()}

    def _edges(
        self, sizes: dict[str, int], edges: Mapping[EdgeType, Tensor], device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """One ``edge_index`` and ``edge_type``, in a fixed number of kernels."""
        start = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        ids = {edge_type: i for i, edge_type in enumerate(self.edge_types)}
        rows = []
        for edge_type, edge_index in edges.items():
            if edge_type not in ids:
                raise ValueError(f"Expected edge types from the layer's metadata (got {edge_type})")
            src, _, dst = edge_type
            if missing := [t for t in (src, dst) if t not in sizes]:
                raise ValueError(
                    f"Expected features for '{missing[0]}' in 'x_dict'. If it has none, build "
                    f"the layer with num_nodes={{'{missing[0]}': ...}}"
                )
            if edge_index.dim() != 2 or edge_index.size(0) != 2:
                raise ValueError(
                    f"Expected [2, edges] for {edge_type} (got {list(edge_index.shape)})"
                )
            count = edge_index.size(1)
            rows.append([count, ids[edge_type], start[src], start[dst], sizes[src], sizes[dst]])
        table = torch.tensor(rows, dtype=torch.long, device=device).view(-1, 6).T
        table = table[1:].repeat_interleave(table[0], dim=1)
        local = torch.cat([table.new_empty(2, 0), *edges.values()], dim=1)
        if ((local < 0) | (local >= table[3:])).any():  # Else it would reach another node type.
            for edge_type, edge_index in edges.items():
                for end, node_type in zip(edge_index, edge_type[::2], strict=True):
                    check_range(f"edge_index_dict[{edge_type}]", end, sizes[node_type])
        return local + table[1:3], table[0]

    def _weights(
        self, edges: Mapping[EdgeType, Tensor], given: Mapping[EdgeType, Tensor], like: Tensor
    ) -> Tensor | None:
        for edge_type, weight in given.items():
            if edge_type not in edges or weight.shape != edges[edge_type].shape[1:]:
                raise ValueError(
                    f"Expected edges of type {edge_type}, and one weight for each "
                    f"(got weights of shape {list(weight.shape)})"
                )
        masks = {edge_type: self.masks[edge_type].explanation_mask() for edge_type in edges}
        if not given and all(mask is None for mask in masks.values()):
            return None
        weights = []
        for edge_type, mask in masks.items():
            weight = given.get(edge_type, like.new_ones(edges[edge_type].size(1)))
            weights.append(weight if mask is None else weight * mask)
        return torch.cat(weights)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, "
            f"num_relations={len(self.edge_types)})"
        )


class _MaskSlot(MessagePassingMixin, MessagePassing):
    """Receives an edge type's mask: PyG's explainers look for a layer under that type's key."""
