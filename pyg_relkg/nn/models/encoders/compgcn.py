from typing import Any

import torch
from torch import Tensor

from pyg_relkg.nn.axes import RELATIONS, Axis
from pyg_relkg.nn.conv.compgcn_conv import CompGCNConv
from pyg_relkg.nn.models.encoders.stack import RelationalGNN


class CompGCN(RelationalGNN):
    """A stack of :class:`CompGCNConv` layers, with the first layer's relation vectors.

    It takes the arguments of :class:`RelationalGNN`. Others, such as ``composition``, go to the
    layers.

    Example:
        >>> model = CompGCN(16, 32, num_layers=2, num_relations=6)
        >>> edge_index, edge_type = torch.randint(10, (2, 40)), torch.randint(6, (40,))
        >>> model(torch.randn(10, 16), edge_index, edge_type).shape, model.relations().shape
        (torch.Size([10, 32]), torch.Size([6, 32]))
    """

    sums_relations = False

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        num_relations: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, num_relations, **kwargs)
        self.rel_emb = torch.nn.Embedding(num_relations, in_channels)

    def table_axes(self) -> dict[str, Axis]:
        """Returns the weights that have a row for each relation."""
        return {"rel_emb.weight": RELATIONS}

    def init_conv(
        self, in_channels: int, out_channels: int, num_relations: int, **kwargs: Any
    ) -> CompGCNConv:
        """Returns one new :class:`CompGCNConv`."""
        return CompGCNConv(in_channels, out_channels, num_relations, **kwargs)

    def relations(self, depth: int | None = None) -> Tensor:
        """Returns the relation vectors after all layers, or after the first ``depth``."""
        rel = self.rel_emb.weight
        for conv in list(self.convs)[:depth]:
            rel = conv.relations(rel)  # type: ignore[operator]
        return rel

    def convolve(self, depth: int, x: Any, *edges: Tensor | None) -> Tensor:
        """Returns the nodes' output of one layer."""
        return self.convs[depth](x, *edges[:2], self.relations(depth), *edges[2:])[0]
