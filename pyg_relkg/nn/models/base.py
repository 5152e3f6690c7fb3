"""What all link models share: bind to a graph, prepare queries, score candidates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.triples import Triples

Scores = Callable[[Tensor | None], Tensor]
"""Gives a batch's ``[batch, C]`` scores of ``[C]`` or ``[batch, C]`` ids, or of all entities."""
PartScores = Callable[[Tensor | None], list[Tensor]]
"""Gives a model's scores as :data:`Scores` does, and then those of each of its parts alone."""


class Reason(NamedTuple):
    """A path from a link's anchor to its answer."""

    path: Triples
    """Its edges in their order. ``r + num_relations`` crosses a fact of ``r`` backward."""
    weight: float
    """The path's share of how far the link's log-odds fall without the path's facts."""


def alone(scores: Scores) -> PartScores:
    """Returns the function of a model that has no parts."""
    return lambda candidates: [scores(candidates)]


class Binding(ABC):
    """A link model on one graph, for the weights that the model had when it was bound.

    Calling it scores queries in one go, so it is a scorer for
    :func:`~pyg_relkg.evaluation.rank_triples`.
    """

    uses_paths = False
    """Whether paths have a part in its scores."""

    @abstractmethod
    def prepare(self, anchor: Tensor, rel: Tensor) -> Scores:
        """Does the work that a batch of tail queries needs only once.

        Args:
            anchor: ``[batch]``.
            rel: ``[batch]``. ``r + num_relations`` asks for the heads of ``r``.

        Returns:
            A function that scores any candidates for these queries, as often as needed.
        """

    def __call__(self, anchor: Tensor, rel: Tensor, candidates: Tensor | None = None) -> Tensor:
        """Returns the ``[batch, C]`` scores of ``candidates``, or of all entities."""
        return self.prepare(anchor, rel)(candidates)

    def prepare_parts(self, anchor: Tensor, rel: Tensor) -> PartScores:
        """Returns a function as :meth:`prepare` does, which adds a mixture's parts' scores."""
        return alone(self.prepare(anchor, rel))

    def reasons(
        self, link: Triples, count: int, symmetric: Sequence[int] = ()
    ) -> list[Reason] | None:
        """Returns the strongest paths for one triple, or ``None`` if the model follows no paths.

        A fact of a ``symmetric`` relation is taken out together with its mirror image.
        """
        return None

    def sees(self, triples: Triples) -> Tensor:
        """Returns whether each triple is an edge that the scores depend on."""
        return torch.zeros_like(triples.rel, dtype=torch.bool)

    def without(self, facts: Triples) -> "Binding":
        """Returns the model on its graph without a few facts. This binding stays as it is."""
        return self

    def on(self, graph: MessageGraph) -> "Binding":
        """Returns an :meth:`inductive` model on another graph."""
        raise NotImplementedError

    def inductive(self) -> "Binding | None":
        """Returns the trained part that knows facts and entities only from the graph, if any.

        In a mixture it is the first part.
        """
        return None

    def entity_vectors(self, ids: Tensor) -> Tensor | None:
        """Returns the vectors that are scored for these entities, if the model has any."""
        return None

    def relation_vectors(self) -> Tensor | None:
        """Returns a vector for each relation, if the model has any."""
        return None


class LinkModel(torch.nn.Module, ABC):
    """A model that scores links, and takes its graph as an argument."""

    reads_new_facts = False
    """Whether it can use facts and entities that came after training."""
    reads_new_relations = False

    @abstractmethod
    def bind(self, graph: MessageGraph) -> Binding:
        """Does the work that all queries on ``graph`` share. Call ``eval()`` first to rank.

        Returns:
            The model on that graph.
        """

    def bind_with(self, graph: MessageGraph, larger: MessageGraph) -> Binding:
        """Binds to ``graph``, but lets paths follow the facts of a ``larger`` one.

        Returns:
            The model on those graphs.
        """
        return self.bind(graph)

    @property
    def is_trained(self) -> bool:
        """False if the weights show that training never reached them."""
        return True

    def bound_weights(self) -> list[Tensor]:
        """Returns the weights from which :meth:`bind` derives values that a change outdates."""
        return list(self.parameters())
