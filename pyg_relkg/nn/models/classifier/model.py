from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from pyg_relkg.neighbors import Layer, NeighborSampler, Subgraph
from pyg_relkg.nn.conv.rgcn_conv import RGCNConv
from pyg_relkg.nn.models.encoders.rgcn import RGCN
from pyg_relkg.nn.models.features import NodeFeatures
from pyg_relkg.triples import Triples

CHUNK_EDGES = 1 << 18
"""Less than for links, since a one-hot layer has an index entry for each edge and basis."""


class EntityClassifier(RGCN):
    """R-GCN on one-hot or embedded entities, and on their features where they have some.

    Args:
        trained: The entities that training can reach. Only these get weights of their own.
        num_nodes: The number of entities.
        num_relations: The number of relations, with reverses.
        hidden_channels: The width between layers.
        num_layers: The number of layers.
        num_classes: The number of classes.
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
        hidden_channels: int,
        num_layers: int,
        num_classes: int,
        num_bases: int | None = None,
        features: Mapping[int, Tensor] | None = None,
        embedding_channels: int = 0,
    ) -> None:
        spare = len(trained)  # The row that all other entities share.
        sizes = hidden_channels, num_layers, num_relations, num_classes
        super().__init__(embedding_channels or spare + 1, *sizes, num_bases=num_bases)
        row = trained.new_full((num_nodes,), spare)
        row[trained] = torch.arange(spare, device=trained.device)
        self.register_buffer("row", row, persistent=False)
        self.embedding = None
        if embedding_channels:  # Small, so that an entity that is never drawn adds no noise.
            self.embedding = torch.nn.Embedding(spare + 1, embedding_channels, sparse=True)
            torch.nn.init.normal_(self.embedding.weight, std=1e-3)
        else:
            first = self.convs[0]
            with torch.no_grad():  # The other entities share a row that no gradient reaches.
                first.get_parameter("weight")[:, spare] = first.get_parameter("root")[spare] = 0
        width = hidden_channels if num_layers > 1 else num_classes
        self.features = torch.nn.ModuleList(
            NodeFeatures(x, start, width) for start, x in (features or {}).items()
        )
        self.feature_conv = RGCNConv(width, width, num_relations) if features else None

    def logits(self, subgraph: Subgraph) -> Tensor:
        """Returns the logits of the nodes that ``subgraph`` was drawn for."""
        nodes = subgraph.nodes
        return subgraph.apply(self._layers(self._feature_layer(nodes)), self._inputs(nodes))

    @torch.no_grad()
    def exact_logits(
        self,
        graph: NeighborSampler,
        nodes: Tensor,
        finish: Callable[[Tensor], Tensor] = lambda logits: logits,
    ) -> Tensor:
        """Returns the logits of ``nodes`` from all edges. ``finish`` may shrink each chunk."""
        everyone = torch.arange(len(self.row), device=self.row.device)
        *layers, last = self._layers(self._feature_layer(everyone))
        layers.append(lambda *inputs: finish(last(*inputs)))
        chunk_edges = CHUNK_EDGES * 64 // max(64, self.hidden_channels, self.out_channels)
        return graph.apply(layers, self._inputs(everyone), nodes, max(1, chunk_edges))

    def _inputs(self, nodes: Tensor) -> Tensor:
        return self.row[nodes] if self.embedding is None else self.embedding(self.row[nodes])

    def _feature_layer(self, nodes: Tensor) -> Layer | None:
        """A first layer of its own for the features, since the other one reads entities."""
        if (conv := self.feature_conv) is None:
            return None
        x = conv.weight.new_zeros(len(nodes), conv.in_channels_l)
        for add_features in self.features:
            x = add_features(x, nodes)

        def layer(
            _: Tensor, targets: Tensor | slice, edges: Triples, weight: Tensor | None
        ) -> Tensor:
            return conv((x, x[targets]), edges.edge_index, edges.rel, weight)

        return layer
