from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.resolver import activation_resolver

from pyg_relkg._utils.torch_internals import has_forward_hooks
from pyg_relkg.neighbors import Layer, NeighborSampler, Subgraph
from pyg_relkg.nn.conv.edges import checked_edges
from pyg_relkg.ops.basic import dropout, send
from pyg_relkg.triples import Triples


class RelationalGNN(torch.nn.Module):
    r"""A stack of relational layers with an activation between them. A subclass defines
    :meth:`init_conv`.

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
        **kwargs: Arguments of each layer.
    """

    sums_relations = True
    """Whether a layer adds up its relations, so that a sampler must make up for those left out."""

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
        self.hidden_channels, self.num_layers = hidden_channels, num_layers
        self.dropout, self.edge_dropout, self.residual = dropout, edge_dropout, residual
        self.act = torch.nn.Identity() if act is None else activation_resolver(act)
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), self.out_channels]
        self.convs = torch.nn.ModuleList(
            self.init_conv(before, after, num_relations, **kwargs)
            for before, after in pairwise(widths)
        )

    def init_conv(
        self, in_channels: int, out_channels: int, num_relations: int, **kwargs: Any
    ) -> torch.nn.Module:
        """Returns one new layer."""
        raise NotImplementedError

    def convolve(self, depth: int, x: Any, *edges: Tensor | None) -> Tensor:
        """Returns the output of one layer, for ``edge_index``, ``edge_type`` and any weights."""
        return self.convs[depth](x, *edges)

    def relations(self) -> Tensor | None:
        """Returns a vector for each relation, if the layers make any."""
        return None

    def reset_parameters(self) -> None:
        """Draws all weights anew."""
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
        """Takes what :meth:`RGCNConv.forward` takes, except a bipartite ``x``.

        Returns:
            ``[nodes, out_channels]``.
        """
        if isinstance(x, tuple | list):
            raise ValueError("Expected one 'x' for all nodes; for a bipartite graph use RGCNConv")
        edge_index, edge_type = checked_edges(edge_index, edge_type, edge_weight, edge_norm)
        edges = self._drop_edges(edge_index, edge_type, edge_weight, edge_norm)
        for depth in range(len(self.convs)):
            x = out = self._layer(depth, x, None, edges)
        return out

    def forward_sampled(self, x: Tensor, subgraph: Subgraph) -> Tensor:
        """Returns the output for the nodes that ``subgraph`` was drawn for.

        ``x`` has the features or ids of ``subgraph.nodes``. Each layer drops edges of its own.
        """
        return subgraph.apply(self._layers(), x)

    def inference(self, x: Tensor, graph: NeighborSampler, nodes: Tensor | None = None) -> Tensor:
        """Returns the exact output for ``nodes`` or all, computed in chunks without gradients."""
        if self.training:
            raise ValueError("Expected a model in evaluation mode; call eval() first")
        return graph.apply(self._layers(), x, nodes)

    @property
    def runs_by_layer(self) -> bool:
        """Whether the layers, on incoming edges, do all that a call of this module does."""
        is_plain = type(self).forward is RelationalGNN.forward and not has_forward_hooks(self)
        return is_plain and self.convs[0].flow == "source_to_target"

    def _layers(self, first_addend: Layer | None = None) -> list[Layer]:
        """The layers as a subgraph applies them. ``first_addend`` joins the first one's output."""
        if self.convs[0].flow != "source_to_target":
            raise ValueError("Expected flow='source_to_target' for a sampled or chunked pass")

        def layer(
            depth: int, x: Tensor, targets: Tensor | slice, edges: Triples, weight: Tensor | None
        ) -> Tensor:
            addend = None
            if depth == 0 and first_addend is not None:
                addend = first_addend(x, targets, edges, weight)
            kept = self._drop_edges(
                edges.edge_index, edges.rel, weight if self.sums_relations else None
            )
            return self._layer(depth, x, targets, kept, addend)

        return [partial(layer, depth) for depth in range(len(self.convs))]

    def _drop_edges(self, *edges: Tensor | None) -> tuple[Tensor | None, ...]:
        """Applies edge dropout to ``edge_index``, and to the vectors that go with it."""
        if not self.training or self.edge_dropout == 0 or edges[0] is None:
            return edges
        # Drawn on the CPU, so that the number of edges need not be read back from a GPU.
        is_kept = torch.rand(edges[0].size(1)) >= self.edge_dropout
        keep = send(is_kept.nonzero().view(-1), edges[0].device)
        return tuple(None if each is None else each[..., keep] for each in edges)

    def _layer(
        self,
        depth: int,
        x: Tensor | None,
        targets: Tensor | slice | None,
        edges: tuple[Tensor | None, ...],
        addend: Tensor | None = None,
    ) -> Tensor:
        own = None
        if x is not None and x.is_floating_point():
            own = x if targets is None else x[targets]
            x = dropout(x, self.dropout, self.training)
        out = self.convolve(depth, x if x is None or targets is None else (x, x[targets]), *edges)
        if addend is not None:
            out = out + addend
        if depth < len(self.convs) - 1:
            out = self.act(out)
        if self.residual and own is not None and own.shape == out.shape:
            out = out + own.to(out.dtype)
        return out

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, num_layers={len(self.convs)}"
        return f"{type(self).__name__}({sizes})"
