"""The recipe of the path model as it comes: nothing is trained."""

from collections.abc import Mapping
from typing import Any

import torch

from pyg_relkg._utils.settings import Settings, settings_of
from pyg_relkg.config import settings as groups
from pyg_relkg.config.models import PRETRAINED
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.nn import PathNet
from pyg_relkg.recipes.base import FLOATS_PER_TRIPLE, Need, Part, Recipe
from pyg_relkg.recipes.path_defaults import SHAPES, choose_depth, lean_budget, survey_graph
from pyg_relkg.training.paces import Paces


class PretrainedRecipe(Recipe):
    trains = False

    def __init__(self, graph: KnowledgeGraph) -> None:
        super().__init__(PRETRAINED, graph)

    def reads(self) -> set[str]:
        shared = settings_of(groups.General, groups.Data)
        return {*shared, "minutes", "num_states", "edge_budget", "eval_factor"}

    def choose(self, given: Mapping[str, Any]) -> Settings:
        # No held-out fact has a part, so that all can be ranked as unseen.
        graph = self.graph.messages_on("cpu")
        num_states, budget = SHAPES[choose_depth(survey_graph(graph, graph.triples[:0]))]
        budget = lean_budget(graph, budget)
        chosen = {"num_states": num_states, "edge_budget": budget, "eval_factor": 1}
        return self.settings({**chosen, **given, "model": self.name})

    def need(self, settings: Settings, device: torch.device) -> Need:
        triples = len(self.graph.train)
        return Need(2 * FLOATS_PER_TRIPLE * triples, 0, f"{triples:,} triples", "--edge-budget")

    def build(self, settings: Settings) -> PathNet:
        sizes = {name: settings[name] for name in ("num_states", "edge_budget", "eval_factor")}
        return PathNet.pretrained(self.graph.num_relations, **sizes)

    def parts(self, model: PathNet, settings: Settings, paces: Paces | None) -> list[Part]:
        return []

    def for_other_graphs(self, model: PathNet, settings: Settings) -> tuple[PathNet, Settings]:
        return model, settings
