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
        drawn: The held-out splits that the user did not give, so that answers may rest on them.
    """

    def __init__(self, model: LinkModel, held_out: HeldOut, lag: Lag, drawn: list[str]) -> None:
        self.model, self.held_out, self.lag, self.drawn = model, held_out, lag, drawn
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
        facts = Triples.cat(map(self.graph.split, self.drawn if self.model.reads_new_facts else []))
        if len(facts := facts[~facts.isin(self.lag.withheld, self.graph.num_nodes)]) == 0:
            return self.for_measuring
        graph, lag = self.graph.with_visible(facts), self.lag.with_added(facts)
        return BoundModel(self.held_out.bind(self.model, graph), graph, lag, self.device)
