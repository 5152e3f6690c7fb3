from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from pyg_relkg import neighbors
from pyg_relkg.neighbors import MessageGraph, Subgraph
from pyg_relkg.nn.kge import ScoringHead
from pyg_relkg.nn.models.base import Binding, LinkModel, Scores
from pyg_relkg.nn.models.encoders.stack import RelationalGNN
from pyg_relkg.nn.models.features import NodeFeatures
from pyg_relkg.triples import TripleIndex, Triples


class LinkPredictor(LinkModel):
    """A scoring head, alone or on top of an encoder.

    Args:
        head: Scores triples. Its entity table is the encoder's input.
        encoder: Called as ``encoder(x, edge_index, edge_type)`` on the message edges and their
            reverses, so with twice the head's relations. It keeps the width of ``x``. If it
            makes relation vectors, as :class:`CompGCN` does, their projections add to the head's.
        features: Node features for the encoder, by the id of the first entity that each matrix
            describes. They are standardised, projected and added to the table.

    Example:
        >>> model = LinkPredictor(DistMult(3, 1, 8), RGCN(8, 8, 1, num_relations=2)).eval()
        >>> graph = MessageGraph(Triples(*torch.tensor([[0, 1], [0, 0], [1, 2]])), 3, 1)
        >>> model.bind(graph)(torch.tensor([0]), torch.tensor([0])).shape
        torch.Size([1, 3])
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
        self.relation_lin = None
        if (given := self._encoder_relations()) is not None:
            width = sum(table.embedding_dim for table in head.relation_tables())
            self.relation_lin = torch.nn.Linear(given.size(1), width, bias=False)
            torch.nn.init.zeros_(self.relation_lin.weight)  # The head starts as it would alone.

    def _encoder_relations(self) -> Tensor | None:
        return self.encoder.relations() if isinstance(self.encoder, RelationalGNN) else None

    def scoring_head(self) -> ScoringHead:
        """Returns the head, with the encoder's relation vectors if that makes any."""
        if self.relation_lin is None:
            return self.head
        return self.head.with_relations(self.relation_lin(self._encoder_relations()))

    @property
    def runs_by_layer(self) -> bool:
        """Whether the encoder can run on a sampled subgraph, and in chunks."""
        return getattr(self.encoder, "runs_by_layer", False)

    def bind(self, graph: MessageGraph) -> Binding:
        """Encodes ``graph`` once, and returns the head on those vectors."""
        return _HeadBinding(self, graph)

    def bound_weights(self) -> list[Tensor]:
        """Returns none if the head reads its tables anew for each query."""
        is_live = self.encoder is None and self.head.scores_in_place
        return [] if is_live else super().bound_weights()

    def encode(self, graph: MessageGraph) -> Tensor | None:
        """Returns the encoder's ``[entities, width]`` output, or ``None`` without an encoder."""
        if (encoder := self.encoder) is None:
            return None
        only_infers = not (encoder.training or torch.is_grad_enabled())
        if only_infers and self.runs_by_layer and 2 * len(graph.triples) > neighbors.CHUNK_EDGES:
            return encoder.inference(self._inputs(), graph.sampler)  # type: ignore[operator]
        edges = graph.triples.with_reverse(graph.num_relations)
        return encoder(self._inputs(), edges.edge_index, edges.rel)

    def encode_sampled(self, subgraph: Subgraph) -> Tensor:
        """Returns the encoder's output for the nodes that ``subgraph`` was drawn for."""
        return self.encoder.forward_sampled(self._inputs(subgraph.nodes), subgraph)  # type: ignore[operator, union-attr]

    def hops(self, num_neighbors: int) -> list[int]:
        """Returns ``num_neighbors`` for each layer of the encoder, as a sampler takes it."""
        if not self.runs_by_layer:
            raise ValueError(
                "Sampling needs a built-in encoder, with its own 'forward', no hooks and the "
                f"default flow (got {type(self.encoder).__name__})"
            )
        return [num_neighbors] * self.encoder.num_layers  # type: ignore[operator, union-attr]

    def _inputs(self, nodes: Tensor | None = None) -> Tensor:
        x = self.head.embed(nodes)
        for add_features in self.features:
            x = add_features(x, nodes)
        return x


class _HeadBinding(Binding):
    def __init__(self, model: LinkPredictor, graph: MessageGraph) -> None:
        self.model, self.graph, self.head = model, graph, model.scoring_head()
        self.z = self.head.scored_table(model.encode(graph))

    @cached_property
    def _edges(self) -> TripleIndex:
        return TripleIndex(self.graph.triples, self.graph.num_nodes, self.graph.num_relations)

    def sees(self, triples: Triples) -> Tensor:
        if self.model.encoder is None:
            return super().sees(triples)
        return self._edges.contains(triples)

    @torch.no_grad()
    def without(self, facts: Triples) -> Binding:
        if not self.sees(facts).any():
            return self
        triples = self.graph.triples
        kept = triples[~triples.isin(facts, self.graph.num_nodes)]
        return self.model.bind(replace(self.graph, triples=kept))

    def prepare(self, anchor: Tensor, rel: Tensor) -> Scores:
        return self.head.prepare(anchor, rel, self.z)

    def entity_vectors(self, ids: Tensor) -> Tensor:
        return self.head.entities(ids, self.z)

    def relation_vectors(self) -> Tensor:
        return self.head.forward_relations()
