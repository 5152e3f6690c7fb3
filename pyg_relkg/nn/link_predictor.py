from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from pyg_relkg import neighbors
from pyg_relkg.nn.kge import ScoringHead
from pyg_relkg.nn.rgcn import RGCN
from pyg_relkg.triples import Triples


class LinkPredictor(torch.nn.Module):
    """A scoring head, alone or on top of an encoder.

    Args:
        head: Scores triples. Its entity table is the encoder's input.
        encoder: Called as ``encoder(x, edge_index, edge_type)`` on the message edges and their
            reverses, so with twice the head's relations. It keeps the width of ``x``.
        features: Node features for the encoder, by the id of the first entity that each matrix
            describes. They are standardised, projected and added to the table.
    """

    def __init__(
        self,
        head: ScoringHead,
        encoder: torch.nn.Module | None = None,
        features: Mapping[int, Tensor] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(head, ScoringHead):
            raise ValueError(f"Expected a pyg_relkg.nn.ScoringHead (got {type(head).__name__})")
        self.head, self.encoder = head, encoder
        self.features = torch.nn.ModuleList(
            NodeFeatures(x, start, head.entity_channels) for start, x in (features or {}).items()
        )

    def encode(self, messages: Triples) -> Tensor | None:
        """The encoder's ``[entities, width]`` output, or ``None`` to use the head's table."""
        if self.encoder is None:
            return None
        x, head, encoder = self._inputs(), self.head, self.encoder
        only_infers = not (encoder.training or torch.is_grad_enabled())
        is_large = 2 * len(messages) > neighbors.CHUNK_EDGES
        if only_infers and is_large and isinstance(encoder, RGCN) and encoder.runs_by_layer:
            graph = neighbors.NeighborSampler(messages, head.num_nodes, head.num_relations)
            return encoder.inference(x, graph)
        edges = messages.with_reverse(head.num_relations)
        return self.encoder(x, edges.edge_index, edges.rel)

    def encode_sampled(self, around: neighbors.Neighborhood) -> Tensor:
        """The encoder's output for the nodes that ``around`` was drawn for."""
        return self.sampled_encoder().forward_sampled(self._inputs(around.nodes), around)

    def sampled_encoder(self) -> RGCN:
        if not (isinstance(self.encoder, RGCN) and self.encoder.runs_by_layer):
            raise ValueError(
                "Sampling needs RGCN as the encoder, with its own 'forward', no hooks and the "
                f"default flow (got {type(self.encoder).__name__})"
            )
        return self.encoder

    def _inputs(self, nodes: Tensor | None = None) -> Tensor:
        x = self.head.embed(nodes)
        for add_features in self.features:
            x = add_features(x, nodes)
        return x

    def scorer(self, messages: Triples) -> Callable[..., Tensor]:
        """Encodes once, for any number of queries. Call ``eval()`` first to rank with it."""
        return self.head.scorer(self.encode(messages))


class NodeFeatures(torch.nn.Module):
    """Adds projected features to the rows of a table from ``start`` on."""

    x: Tensor

    def __init__(self, x: Tensor, start: int, channels: int) -> None:
        super().__init__()
        x = x.float()
        spread = x.std(0, correction=0)
        x = (x - x.mean(0)) / spread.where(spread > 1e-6 * x.abs().amax(0), torch.inf)
        self.register_buffer("x", x / x.size(1) ** 0.5, persistent=False)
        self.start = start
        self.weight = torch.nn.Parameter(torch.randn(x.size(1), channels) * 0.1)

    def forward(self, table: Tensor, nodes: Tensor | None = None) -> Tensor:
        """``table`` has a row for each of ``nodes``, or for every entity."""
        if nodes is not None:
            row = nodes - self.start
            own = ((row >= 0) & (row < self.x.size(0))).nonzero().view(-1)
            return table.index_add(0, own, self.x[row[own]] @ self.weight)
        after = table.size(0) - self.start - self.x.size(0)
        return table + torch.nn.functional.pad(self.x @ self.weight, (0, 0, self.start, after))
