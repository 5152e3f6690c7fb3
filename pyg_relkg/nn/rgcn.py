from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.resolver import activation_resolver

from pyg_relkg.nn.edges import checked_edges
from pyg_relkg.nn.rgcn_conv import RGCNConv
from pyg_relkg.ops.basic import dropout


class RGCN(torch.nn.Module):
    r"""A stack of :class:`RGCNConv` layers, with an activation between them.

    Args:
        in_channels: Input width, ``-1``, or without features the number of nodes.
        hidden_channels: The width between layers.
        num_layers: The number of layers.
        num_relations: The number of relations.
        out_channels: Output width. (default: ``hidden_channels``)
        dropout: The share of each layer's input features dropped in training.
        edge_dropout: The share of edges dropped in training, the same in all layers.
            :math:`c_{v,r}` counts those that remain.
        act: The activation, or its name.
        residual: Whether a layer whose input and output have one width adds its input.
        **kwargs: Arguments of :class:`RGCNConv`, such as ``num_bases``.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        num_relations: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        edge_dropout: float = 0.0,
        act: str | Callable[[Tensor], Tensor] | None = "relu",
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"Expected 'num_layers' to be at least 1 (got {num_layers})")
        if not (0 <= dropout <= 1 and 0 <= edge_dropout <= 1):
            raise ValueError(f"Expected dropout rates in [0, 1] (got {dropout}, {edge_dropout})")
        self.in_channels, self.out_channels = in_channels, out_channels or hidden_channels
        self.dropout, self.edge_dropout, self.residual = dropout, edge_dropout, residual
        self.act = torch.nn.Identity() if act is None else activation_resolver(act)
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), self.out_channels]
        self.convs = torch.nn.ModuleList(
            RGCNConv(*pair, num_relations, **kwargs) for pair in pairwise(widths)
        )

    def reset_parameters(self) -> None:
        for module in self.modules():
            if module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]

    def forward(
        self,
        x: Tensor | None,
        edge_index: Tensor,
        edge_type: Tensor,
        edge_weight: Tensor | None = None,
        edge_norm: Tensor | None = None,
    ) -> Tensor:
        """Takes what :meth:`RGCNConv.forward` takes, except a bipartite ``x``."""
        if isinstance(x, tuple | list):
            raise ValueError("Expected one 'x' for all nodes; for a bipartite graph use RGCNConv")
        edge_index, edge_type = checked_edges(edge_index, edge_type, edge_weight, edge_norm)
        if self.training and self.edge_dropout > 0:
            keep = torch.rand(edge_type.shape, device=edge_type.device) >= self.edge_dropout
            keep = keep.nonzero().view(-1)
            edge_index, edge_type = edge_index[:, keep], edge_type[keep]
            edge_weight = None if edge_weight is None else edge_weight[keep]
            edge_norm = None if edge_norm is None else edge_norm[keep]
        for depth, conv in enumerate(self.convs, start=1):
            features = x if x is not None and x.is_floating_point() else None
            if features is not None:
                x = dropout(features, self.dropout, self.training)
            out = conv(x, edge_index, edge_type, edge_weight, edge_norm)
            if depth < len(self.convs):
                out = self.act(out)
            if self.residual and features is not None and features.shape == out.shape:
                out = out + features.to(out.dtype)
            x = out
        return out

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, num_layers={len(self.convs)}"
        return f"{type(self).__name__}({sizes})"
