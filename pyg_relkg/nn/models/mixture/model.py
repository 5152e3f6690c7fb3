import copy
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.base import Binding, LinkModel, PartScores, Reason, Scores
from pyg_relkg.nn.models.mixture.gate import MixGate, describe_candidates
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.nn.models.paths.propagation import EXCLUDED
from pyg_relkg.triples import Triples

SCORES_AT_ONCE, LIKELY_ANSWERS = 1 << 22, 64


class Mixture(LinkModel):
    """Scores with ``(1 - weight) * paths + weight * embedding``. The two are trained apart.

    They make different mistakes, so the mixture is usually better than either.

    Args:
        paths: A model without entity vectors, such as :class:`PathNet`.
        embedding: A model with entity vectors, which are the mixture's too.
        weight: The share of ``embedding``. At 0 or 1 the other part scores no query.
        gate: Corrects the sum for each relation and anchor. ``train`` fits one on validation.
        untrained: Marks the entities that ``embedding`` does not know. ``paths`` answers for them.
        untrained_relations: The same for relations, reverses included.
    """

    weight: Tensor
    untrained: Tensor | None
    untrained_relations: Tensor | None

    def __init__(
        self,
        paths: LinkModel,
        embedding: LinkModel,
        weight: float = 0.5,
        gate: MixGate | None = None,
        untrained: Tensor | None = None,
        untrained_relations: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.paths, self.embedding, self.gate = paths, embedding, gate
        self.reads_new_facts = paths.reads_new_facts
        self.reads_new_relations = paths.reads_new_relations
        self.register_buffer("weight", torch.tensor(float(weight)))
        self.register_buffer("untrained", untrained, persistent=False)
        self.register_buffer("untrained_relations", untrained_relations, persistent=False)

    @property
    def share(self) -> float:
        """The weight as it was given, before it became a float32."""
        return round(float(self.weight), 6)

    def set_weight(self, weight: float) -> None:
        """Makes the score the plain weighted sum, with a gate of zero."""
        self.weight.fill_(weight)
        for table in () if self.gate is None else self.gate.buffers():
            table.zero_()

    def bind(self, graph: MessageGraph) -> Binding:
        """Binds both parts, and returns their mixture."""
        return self.bind_with(graph, graph)

    def bind_with(self, graph: MessageGraph, larger: MessageGraph) -> Binding:
        """Returns the mixture of the embedding on ``graph`` and the paths of ``larger``."""
        return _MixtureBinding(self, graph, larger)

    @property
    def is_trained(self) -> bool:
        """Whether both parts are."""
        return self.paths.is_trained and self.embedding.is_trained

    def bound_weights(self) -> list[Tensor]:
        """Returns those of both parts."""
        return self.paths.bound_weights() + self.embedding.bound_weights()


class _MixtureBinding(Binding):
    def __init__(self, model: Mixture, graph: MessageGraph, larger: MessageGraph) -> None:
        self.paths, self.embedding = model.paths.bind(larger), model.embedding.bind(graph)
        self.weight, self.untrained = model.share, model.untrained
        self.untrained_relations = model.untrained_relations
        self.uses_paths = self.weight < 1
        self.gate = None if model.gate is None or model.gate.is_zero else model.gate
        self.index = None if self.gate is None else PathGraph.of(larger)

    def prepare(self, anchor: Tensor, rel: Tensor) -> Scores:
        if self.weight in (0, 1) and self.untrained is None and self.untrained_relations is None:
            return (self.embedding if self.weight else self.paths).prepare(anchor, rel)
        with_parts = self.prepare_parts(anchor, rel)
        return lambda candidates: with_parts(candidates)[0]

    def prepare_parts(self, anchor: Tensor, rel: Tensor) -> PartScores:
        prepared = self.paths.prepare(anchor, rel), self.embedding.prepare(anchor, rel)
        mix = self._mixer(anchor, rel)

        def with_parts(candidates: Tensor | None) -> list[Tensor]:
            paths, embedding = (scores(candidates) for scores in prepared)
            mixed = mix(paths, embedding, candidates)
            if self.untrained_relations is not None:
                mixed = paths.where(self.untrained_relations[rel].unsqueeze(1), mixed)
            return [mixed, paths, embedding]

        if self.untrained is None:
            return with_parts
        return _with_untrained(with_parts, anchor, self.untrained)

    def _mixer(
        self, anchor: Tensor, rel: Tensor
    ) -> Callable[[Tensor, Tensor, Tensor | None], Tensor]:
        """Returns a function of the path model's scores, the embedding's and their candidates."""
        weight, index = self.weight, self.index
        if self.gate is None or index is None:
            return lambda paths, embedding, _: (paths * (1 - weight)).add_(embedding, alpha=weight)
        factors = self.gate(index, anchor, rel)
        of_paths, of_embedding, of_degree, of_count, shift = factors.split(1, 1)

        def mix(paths: Tensor, embedding: Tensor, node: Tensor | None) -> Tensor:
            node = torch.arange(index.num_nodes, device=rel.device) if node is None else node
            degree, count = describe_candidates(index, rel, node)
            total = shift.addcmul(paths, 1 - weight + of_paths)
            total.addcmul_(embedding, weight + of_embedding)
            return total.addcmul_(degree, of_degree).addcmul_(count, of_count)

        return mix

    def reasons(
        self, link: Triples, count: int, symmetric: Sequence[int] = ()
    ) -> list[Reason] | None:
        return self.paths.reasons(link, count, symmetric)

    def sees(self, triples: Triples) -> Tensor:
        return self.paths.sees(triples) | self.embedding.sees(triples)

    def without(self, facts: Triples) -> Binding:
        other = copy.copy(self)
        other.paths, other.embedding = self.paths.without(facts), self.embedding.without(facts)
        other.index = self.index and self.index.without(facts)
        return other

    def inductive(self) -> Binding | None:
        return self.paths.inductive()

    def entity_vectors(self, ids: Tensor) -> Tensor | None:
        vectors = self.embedding.entity_vectors(ids)
        if vectors is None or self.untrained is None:
            return vectors
        return vectors.masked_fill(self.untrained[ids].unsqueeze(1), torch.nan)

    def relation_vectors(self) -> Tensor | None:
        vectors, is_new = self.embedding.relation_vectors(), self.untrained_relations
        if vectors is None or is_new is None:
            return vectors
        return vectors.masked_fill(is_new[: len(vectors)].unsqueeze(1), torch.nan)


def _with_untrained(with_parts: PartScores, anchor: Tensor, untrained: Tensor) -> PartScores:
    """Lets the path model speak for new anchors, and say what share new candidates get."""

    @cache
    def lift() -> Tensor:
        """How far the mixed scores of the likely old answers lie above their path scores, in sum.

        The path model picks them, as an embedding may give anything to one of another type.
        """
        best = torch.empty(2, len(anchor), 0, device=anchor.device)
        for node in (~untrained).nonzero().view(-1).split(max(1, SCORES_AT_ONCE // len(anchor))):
            mixed, paths, _ = with_parts(node)
            # The path model gives a fact of its graph 0, for certainty.
            best = torch.cat([best, torch.stack([mixed, paths]).where(paths != 0, EXCLUDED)], 2)
            place = best[1].topk(min(LIKELY_ANSWERS, best.size(2))).indices
            best = best.gather(2, place.expand(2, -1, -1))
        of_mixed, of_paths = best.logsumexp(2, keepdim=True)
        return of_mixed - of_paths

    def scores(candidates: Tensor | None) -> list[Tensor]:
        mixed, paths, embedding = with_parts(candidates)
        is_new = untrained if candidates is None else untrained[candidates]
        if is_new.any():
            mixed = torch.where(is_new, paths + lift(), mixed)
        return [torch.where(untrained[anchor].unsqueeze(1), paths, mixed), paths, embedding]

    return scores
