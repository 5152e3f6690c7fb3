from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.base import Binding, LinkModel, Scores


class Mixture(LinkModel):
    """Scores with ``(1 - weight) * paths + weight * embedding``. The two are trained apart.

    They make different mistakes, so the mixture is usually better than either.

    Args:
        paths: A model without entity vectors, such as :class:`PathNet`.
        embedding: A model with entity vectors, which are the mixture's too.
        weight: The share of ``embedding``. At 0 or 1 the other part scores no query.
    """

    weight: Tensor

    def __init__(self, paths: LinkModel, embedding: LinkModel, weight: float = 0.5) -> None:
        super().__init__()
        self.paths, self.embedding = paths, embedding
        self.register_buffer("weight", torch.tensor(float(weight)))

    def bind(self, graph: MessageGraph) -> Binding:
        """Binds both parts, and returns their mixture."""
        weight = round(float(self.weight), 6)  # As it was given, before it became a float32.
        return _MixtureBinding(self.paths.bind(graph), self.embedding.bind(graph), weight)


class _MixtureBinding(Binding):
    def __init__(self, paths: Binding, embedding: Binding, weight: float) -> None:
        self.paths, self.embedding, self.weight = paths, embedding, weight

    def parts(self) -> list[tuple[float, Binding]]:
        return [(1 - self.weight, self.paths), (self.weight, self.embedding)]

    def prepare(self, anchor: Tensor, rel: Tensor) -> Scores:
        weights = [weight for weight, _ in self.parts() if weight]
        prepared = [part.prepare(anchor, rel) for weight, part in self.parts() if weight]
        return lambda candidates: blend([scores(candidates) for scores in prepared], weights)

    def entity_vectors(self, ids: Tensor) -> Tensor | None:
        return self.embedding.entity_vectors(ids)

    def relation_vectors(self) -> Tensor | None:
        return self.embedding.relation_vectors()


def blend(scores: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Returns the weighted sum. With a single weight of 1, that is one of ``scores`` itself."""
    (weight, first), *others = [pair for pair in zip(weights, scores, strict=True) if pair[0]]
    total = first if weight == 1 and not others else first * weight
    for weight, other in others:
        total.add_(other, alpha=weight)
    return total
