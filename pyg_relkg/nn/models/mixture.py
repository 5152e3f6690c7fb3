from collections.abc import Callable

import torch
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.base import Binding, LinkModel, PartScores, Scores
from pyg_relkg.nn.models.mix_gate import MixGate, describe_candidates
from pyg_relkg.nn.models.path_graph import PathGraph

Mixer = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""Gives the mixed scores from the path model's, the embedding's and their candidates."""


class Mixture(LinkModel):
    """Scores with ``(1 - weight) * paths + weight * embedding``. The two are trained apart.

    They make different mistakes, so the mixture is usually better than either.

    Args:
        paths: A model without entity vectors, such as :class:`PathNet`.
        embedding: A model with entity vectors, which are the mixture's too.
        weight: The share of ``embedding``. At 0 or 1 the other part scores no query.
        gate: Corrects the sum for each relation and anchor. ``train`` fits one on validation.
    """

    weight: Tensor

    def __init__(
        self,
        paths: LinkModel,
        embedding: LinkModel,
        weight: float = 0.5,
        gate: MixGate | None = None,
    ) -> None:
        super().__init__()
        self.paths, self.embedding, self.gate = paths, embedding, gate
        self.register_buffer("weight", torch.tensor(float(weight)))

    @property
    def share(self) -> float:
        """The weight as it was given, before it became a float32."""
        return round(float(self.weight), 6)

    def bind(self, graph: MessageGraph) -> Binding:
        """Binds both parts, and returns their mixture."""
        return _MixtureBinding(self, graph)


class _MixtureBinding(Binding):
    def __init__(self, model: Mixture, graph: MessageGraph) -> None:
        self.paths, self.embedding = model.paths.bind(graph), model.embedding.bind(graph)
        self.graph, self.weight = graph, model.share
        self.gate = None if model.gate is None or model.gate.is_zero else model.gate

    def prepare(self, anchor: Tensor, rel: Tensor) -> Scores:
        if self.weight in (0, 1):
            return (self.embedding if self.weight else self.paths).prepare(anchor, rel)
        with_parts = self.prepare_parts(anchor, rel)
        return lambda candidates: with_parts(candidates)[0]

    def prepare_parts(self, anchor: Tensor, rel: Tensor) -> PartScores:
        prepared = self.paths.prepare(anchor, rel), self.embedding.prepare(anchor, rel)
        mix = self._mixer(anchor, rel)

        def with_parts(candidates: Tensor | None) -> list[Tensor]:
            paths, embedding = (scores(candidates) for scores in prepared)
            return [mix(paths, embedding, candidates), paths, embedding]

        return with_parts

    def _mixer(self, anchor: Tensor, rel: Tensor) -> Mixer:
        weight = self.weight
        if self.gate is None:
            return lambda paths, embedding, _: (paths * (1 - weight)).add_(embedding, alpha=weight)
        index = PathGraph.of(self.graph)
        of_paths, of_embedding, of_degree, of_count, shift = self.gate(index, anchor, rel).split(
            1, 1
        )

        def mix(paths: Tensor, embedding: Tensor, node: Tensor | None) -> Tensor:
            node = torch.arange(index.num_nodes, device=rel.device) if node is None else node
            degree, count = describe_candidates(index, rel, node)
            total = shift.addcmul(paths, 1 - weight + of_paths)
            total.addcmul_(embedding, weight + of_embedding)
            return total.addcmul_(degree, of_degree).addcmul_(count, of_count)

        return mix

    def entity_vectors(self, ids: Tensor) -> Tensor | None:
        return self.embedding.entity_vectors(ids)

    def relation_vectors(self) -> Tensor | None:
        return self.embedding.relation_vectors()
