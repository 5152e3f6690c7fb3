"""What a model begins from when that is not nothing: an older model, and the maps of its rows."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from pyg_relkg._utils.settings import Settings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.lag import Lag
from pyg_relkg.nn.axes import ENTITIES, NODE_TYPES, RELATIONS
from pyg_relkg.nn.models.transfer import RowMap, carry_over, find_tables
from pyg_relkg.recipes.base import Recipe
from pyg_relkg.training.paces import Pace, Paces

MIN_SHARE, MIN_RATE, NEW_RELATION_RATE = 0.05, 0.15, 0.5
"""An update's optimiser starts afresh, and its first steps at the full rate would undo much."""
MIN_REACH, FULL_REACH_SHARE = 1e-4, 0.25
"""All weights learn at the update's rate once a quarter of the old entities have other facts."""
ANEW_SHARE = 0.75
"""If this share of the entities must forget, the whole embedding trains as it first did."""


def update_defaults(old: KnowledgeGraph, graph: KnowledgeGraph, lag: Lag) -> dict[str, Any]:
    """Returns a length and rates of training that suit how far ``graph`` is from ``old``."""
    tainted = lag.tainted(graph)
    is_anew, is_fresh = float(tainted.float().mean()) >= ANEW_SHARE, lag.fresh(graph)
    to_learn = len(lag.added) + len(lag.removed)
    to_learn += 0 if is_anew else int(tainted[graph.train.head].sum())
    growth, touched = to_learn / len(graph.train), lag.touched(graph) & ~is_fresh
    reach = 1 if is_anew else int(touched.sum()) / max(1, int((~is_fresh).sum())) / FULL_REACH_SHARE
    if len(old.entities) == 1 < len(graph.entities):
        growth = reach = 1  # The weights of node types were never used.
    least_rate = NEW_RELATION_RATE if lag.new_relations else MIN_RATE
    chosen = {"update_share": MIN_SHARE + growth, "update_rate": least_rate + growth}
    rounded = {name: round(min(1.0, value), 3) for name, value in chosen.items()}
    reach = round(min(1.0, max(MIN_REACH, reach)), 4)
    return rounded | {"update_reach": reach, "update_anew": is_anew}


@dataclass(frozen=True)
class Start:
    """``old`` is a graph that has become ``graph``, which the weights of ``model`` ``lag``."""

    model: Module
    old: KnowledgeGraph
    graph: KnowledgeGraph
    node: Tensor
    """The new id of each old entity, or -1."""
    lag: Lag

    @staticmethod
    def on_more(model: Module, old: KnowledgeGraph, graph: KnowledgeGraph) -> "Start":
        """For a ``graph`` that trains on the validation facts of ``old`` too."""
        return Start(model, old, graph, torch.arange(old.num_nodes), Lag(added=old.val))

    @staticmethod
    def elsewhere(model: Module, old: KnowledgeGraph, graph: KnowledgeGraph) -> "Start":
        """For a ``graph`` of other entities, whose first relations are those of ``old``."""
        lag = Lag(new_relations=graph.num_relations - old.num_relations)
        return Start(model, old, graph, torch.full((old.num_nodes,), -1), lag)

    def load(self, model: Module) -> None:
        """Gives ``model`` the old weights, which follow their entities, relations and types.

        The rows of new relations are zero, so that they have no effect until they are trained.
        """
        tables = find_tables(self.model, model, self._maps(self.lag.untrained))
        for name, weight in model.state_dict().items():
            if name in tables and tables[name].axis.kind == RELATIONS.kind:
                weight.zero_()
        carry_over(self.model, model, tables)

    def prepare(self, recipe: Recipe, model: Module, settings: Settings) -> Paces:
        """Loads the weights to train on from, and returns which of their rows learn faster."""
        fresh = self.lag.fresh(self.graph).nonzero().view(-1)
        tables = find_tables(self.model, model, self._maps(fresh))
        anew = recipe.forgetting(model, settings)
        spared = set(anew.state_dict(keep_vars=True).values() if anew else ())
        carry_over(self.model, model, tables, spared)
        reach, paces = settings.get("update_reach", 1), dict[Tensor, Pace]()
        for name, weight in model.named_parameters():
            if name not in tables:
                continue
            (kind, dim), (source, _) = tables[name]
            factors = torch.ones(len(source))
            if kind == ENTITIES.kind:
                factors[self.lag.touched(self.graph)] = 1 / reach
            factors[source < 0] = 1 / (reach * settings.update_rate)
            if len(rows := (factors != 1).nonzero().view(-1)) > 0:
                shape = [-1 if axis == dim else 1 for axis in range(weight.dim())]
                factors = factors[rows].view(shape).to(weight)
                paces[weight] = Pace(dim, rows.to(weight.device), factors)
        return paces

    def _maps(self, fresh: Tensor) -> dict[str, RowMap]:
        old, graph, stays = self.old, self.graph, (self.node >= 0).nonzero().view(-1)
        source = torch.full((graph.num_nodes,), -1).index_put_((self.node[stays],), stays)
        relations = RowMap.appending(
            graph.num_relations - self.lag.new_relations, graph.num_relations
        )
        return {
            ENTITIES.kind: RowMap(source.index_fill_(0, fresh, -1), old.num_nodes),
            RELATIONS.kind: relations._replace(old_size=old.num_relations),
            NODE_TYPES.kind: RowMap.appending(len(old.entities), len(graph.entities)),
        }
