from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from pyg_relkg.neighbors import Layer, Neighborhood, NeighborSampler
from pyg_relkg.nn.link_predictor import NodeFeatures
from pyg_relkg.nn.rgcn_conv import RGCNConv
from pyg_relkg.triples import Triples

CHUNK_EDGES = 1 << 18
"""Less than for links, since a one-hot layer has an index entry for each edge and basis."""


class EntityClassifier(torch.nn.Module):
    """R-GCN on one-hot or embedded entities, and on their features where they have some.

    Args:
        trained: The entities that training can reach. Only these get weights of their own.
        num_nodes: The number of entities.
        num_relations: The number of relations, with reverses.
        widths: The output width of each layer. The last is the number of classes.
        num_bases: As in :class:`RGCNConv`.
        features: As in :class:`LinkPredictor`.
        embedding_channels: If set, an entity has one vector of this width, with a sparse gradient.
            One-hot, it has a vector for each relation or basis.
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
        embedding_channels: int = 0,
    ) -> None:
        super().__init__()
        self.num_nodes, self.widest, spare = num_nodes, max(widths), len(trained)
        row = trained.new_full((num_nodes,), spare)
        row[trained] = torch.arange(spare, device=trained.device)
        self.register_buffer("row", row, persistent=False)
        self.convs = torch.nn.ModuleList(
            RGCNConv(before, after, num_relations, num_bases)
            for before, after in zip(
                [embedding_channels or spare + 1, *widths], widths, strict=False
            )
        )
        self.embedding = None
        if embedding_channels:  # Small, so that an entity that is never drawn adds no noise.
            self.embedding = torch.nn.Embedding(spare + 1, embedding_channels, sparse=True)
            torch.nn.init.normal_(self.embedding.weight, std=1e-3)
        else:
            first = self.convs[0]
            with torch.no_grad():  # The other entities share a row that no gradient reaches.
                first.get_parameter("weight")[:, spare] = first.get_parameter("root")[spare] = 0
        self.features = torch.nn.ModuleList(
            NodeFeatures(x, start, widths[0]) for start, x in (features or {}).items()
        )
        self.feature_conv = RGCNConv(widths[0], widths[0], num_relations) if features else None

    def forward(self, around: Neighborhood) -> Tensor:
        """The logits of the neighbourhood's targets."""
        return around.apply(*self._layers_and_input(around.nodes))

    @torch.no_grad()
    def inference(
        self,
        graph: NeighborSampler,
        nodes: Tensor,
        finish: Callable[[Tensor], Tensor] = lambda logits: logits,
    ) -> Tensor:
        """The exact logits of ``nodes``. ``finish`` may shrink each chunk of them."""
        layers, x = self._layers_and_input(torch.arange(self.num_nodes, device=self.row.device))
        last, width = layers.pop(), max(64, self.widest)
        layers.append(lambda *inputs: finish(last(*inputs)))
        return graph.apply(layers, x, nodes, max(1, CHUNK_EDGES * 64 // width))

    def _layers_and_input(self, nodes: Tensor) -> tuple[list[Layer], Tensor]:
        given, rows = None, self.row[nodes]
        if (conv := self.feature_conv) is not None:
            given = conv.weight.new_zeros(len(nodes), conv.in_channels_l)
            for add_features in self.features:
                given = add_features(given, nodes)
        layers: list[Layer] = [partial(self._layer, i, given) for i in range(len(self.convs))]
        return layers, rows if self.embedding is None else self.embedding(rows)

    def _layer(
        self,
        depth: int,
        given: Tensor | None,
        x: Tensor,
        targets: Tensor | slice,
        edges: Triples,
        weight: Tensor | None,
    ) -> Tensor:
        links = edges.edge_index, edges.rel, weight
        out = self.convs[depth]((x, x[targets]), *links)
        if depth == 0 and self.feature_conv is not None and given is not None:
            out = out + self.feature_conv((given, given[targets]), *links)
        return out if depth == len(self.convs) - 1 else out.relu()
