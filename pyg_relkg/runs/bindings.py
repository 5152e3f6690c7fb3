"""A run's model on its training facts, and on all the facts that its answers may use."""

from functools import cached_property

import torch

from pyg_relkg.data.lag import Lag
from pyg_relkg.evaluation.evidence import BoundModel
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.nn import Binding, LinkModel
from pyg_relkg.triples import Triples


class Bindings:
    """A model with its present weights, each way that a run needs it. Each is made when needed.

    Args:
        model: The model.
        held_out: Its graph.
        lag: How the weights lag that graph.
        visible: The held-out splits that answers may rest on.
    """

    def __init__(self, model: LinkModel, held_out: HeldOut, lag: Lag, visible: list[str]) -> None:
        self.model, self.held_out, self.lag, self.visible = model, held_out, lag, visible
        self.graph, self.device = held_out.graph, torch.device(held_out.device)

    @cached_property
    def scorer(self) -> Binding:
        """On the training facts."""
        return self.held_out.bind(self.model)

    @cached_property
    def for_measuring(self) -> BoundModel:
        return BoundModel(self.scorer, self.graph, self.lag, self.device)

    @cached_property
    def for_answers(self) -> BoundModel:
        if not self.visible:
            return self.for_measuring
        graph = self.graph.with_visible(self.visible)
        lag = self.lag.with_added(Triples.cat(map(self.graph.split, self.visible)))
        return BoundModel(self.held_out.bind(self.model, graph), graph, lag, self.device)
