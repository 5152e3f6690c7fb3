from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.nn.link_predictor import NodeFeatures
from pyg_relkg.nn.rgcn_conv import RGCNConv
from pyg_relkg.triples import Triples


class Neighbourhood(NamedTuple):
    """All that some layers need to compute the first of ``nodes``."""

    nodes: Tensor
    sizes: list[int]
    """How many of ``nodes`` go into each layer, and how many come out of the last."""
    edges: list[Triples]
    """Each layer's edges, by position in ``nodes``."""


def neighbourhood(edges: Triples, targets: Tensor, num_nodes: int, hops: int) -> Neighbourhood:
    """Walks ``hops`` steps back along ``edges`` from distinct ``targets``."""
    position = targets.new_full((num_nodes,), -1)
    position[targets] = torch.arange(len(targets), device=targets.device)
    nodes, sizes, layers = targets, [len(targets)], []
    for _ in range(hops):
        into = edges[position[edges.tail] >= 0]
        new = into.head[position[into.head] < 0].unique()
        position[new] = torch.arange(len(nodes), len(nodes) + len(new), device=targets.device)
        nodes = torch.cat([nodes, new])
        sizes.append(len(nodes))
        layers.append(Triples(position[into.head], into.rel, position[into.tail]))
    return Neighbourhood(nodes, sizes[::-1], layers[::-1])


class EntityClassifier(torch.nn.Module):
    """R-GCN on one-hot entities, and on their features where they have some.

    Args:
        trained: The entities that training reaches. Only these get weights of their own.
        num_nodes: The number of entities.
        num_relations: The number of relations, with reverses.
        widths: The output width of each layer. The last is the number of classes.
        num_bases: As in :class:`RGCNConv`.
        features: As in :class:`LinkPredictor`.
    """

    row: Tensor

    def __init__(
        self,
        trained: Tensor,
        num_nodes: int,
        num_relations: int,
        widths: list[int],
        num_bases: int | None = None,
        features: Mapping[int, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.num_nodes, spare = num_nodes, len(trained)
        row = trained.new_full((num_nodes,), spare)
        row[trained] = torch.arange(spare, device=trained.device)
        self.register_buffer("row", row, persistent=False)
        self.convs = torch.nn.ModuleList(
            RGCNConv(before, after, num_relations, num_bases)
            for before, after in zip([spare + 1, *widths], widths, strict=False)
        )
        first = self.convs[0]
        with torch.no_grad():  # The other entities share a row that no gradient reaches.
            first.get_parameter("weight")[:, spare] = first.get_parameter("root")[spare] = 0
        self.features = torch.nn.ModuleList(
            NodeFeatures(x, start, widths[0]) for start, x in (features or {}).items()
        )
        self.feature_conv = RGCNConv(widths[0], widths[0], num_relations) if features else None

    def forward(self, around: Neighbourhood) -> Tensor:
        """The logits of the neighbourhood's targets."""
        x = self.row[around.nodes]
        layers = zip(self.convs, around.edges, around.sizes[1:], strict=True)
        for depth, (conv, edges, size) in enumerate(layers):
            x = x.relu() if depth > 0 else x
            x = conv((x, x[:size]), edges.edge_index, edges.rel)
            if depth == 0 and self.feature_conv is not None:
                table = x.new_zeros(self.num_nodes, x.size(1))
                for add_features in self.features:
                    table = add_features(table)
                given = table.index_select(0, around.nodes)
                x = x + self.feature_conv((given, given[:size]), edges.edge_index, edges.rel)
        return x
