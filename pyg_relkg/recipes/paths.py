"""The recipe of the path model."""

from collections.abc import Mapping
from typing import Any

import torch

from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.settings import Settings, settings_of
from pyg_relkg.config import settings as groups
from pyg_relkg.config.models import PATHS
from pyg_relkg.config.settings import Schedule
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.preparation import relation_ids
from pyg_relkg.nn import PathNet
from pyg_relkg.ops.dispatch import uses_kernels
from pyg_relkg.recipes.base import Need, Recipe, weights_need
from pyg_relkg.recipes.path_defaults import choose_settings
from pyg_relkg.training.hiding_groups import groups_like_validation
from pyg_relkg.training.paths.objective import PathObjective
from pyg_relkg.training.paths.optimizer import PathOptimizer
from pyg_relkg.training.trainer import Stage

FLOATS_PER_TRIPLE, FLOATS_PER_ENTITY, FLOATS_PER_EDGE, FLOATS_PER_STATE = 80, 300, 10, 6
"""The graph's index; the profiles; an edge that a step follows; each channel of a state."""
FLOATS_PER_MESSAGE = 9
"""For each channel of an edge's message, which only the plain definitions store."""


class PathRecipe(Recipe):
    def __init__(self, graph: KnowledgeGraph) -> None:
        super().__init__(PATHS, graph)

    def reads(self) -> set[str]:
        shared = settings_of(groups.General, groups.Data, groups.Updating, Schedule, groups.Paths)
        return {*shared, "hidden_channels", "batch_size", "lr", "weight_decay"}

    def choose(self, given: Mapping[str, Any]) -> Settings:
        graph = self.graph
        val = graph.val[graph.val.has_relation(relation_ids(graph, given, "target_relation"))]
        chosen = choose_settings(graph.messages_on("cpu"), val, given.get("long", False))
        values = vars(chosen) | {"validate_every": 1}
        if given.get("batch_size") == 0:
            raise ValueError("Expected 'batch_size' to be at least 1 (got 0)")
        return self.settings({**values, **given, "model": self.name})

    def need(self, settings: Settings, device: torch.device) -> Need:
        graph, states = self.graph, sum(settings.num_states) * len(settings.num_states)
        with torch.device("meta"):
            sketch = self.build(settings)
        edges = min(settings.edge_budget, 2 * len(graph.train)) * len(settings.num_states)
        query = FLOATS_PER_EDGE * edges + FLOATS_PER_STATE * states * settings.hidden_channels
        if not (device.type == "cpu" and uses_kernels()):
            query += FLOATS_PER_MESSAGE * edges * settings.hidden_channels
        working = FLOATS_PER_TRIPLE * len(graph.train) + FLOATS_PER_ENTITY * graph.num_nodes
        sizes = f"{graph.num_nodes:,} entities, {len(graph.train):,} triples"
        options = "--batch-size, --edge-budget or --num-states"
        return weights_need(sketch, 3, working + settings.batch_size * query, sizes, options)

    def build(self, settings: Settings) -> PathNet:
        graph = self.graph
        features = {i: graph.features.get(name) for i, name in enumerate(graph.entities)}
        return PathNet(
            graph.num_relations,
            settings.hidden_channels,
            settings.num_states,
            settings.edge_budget,
            eval_factor=settings.eval_factor,
            num_node_types=len(graph.entities),
            feature_channels={i: x.size(1) for i, x in features.items() if x is not None},
        )

    def stage(self, model: PathNet, settings: Settings, world: World) -> Stage:
        graph, device = self.graph, next(model.parameters()).device
        messages = graph.messages_on(device)
        if settings.hide_pairs:
            group = messages.triples.pair_keys(graph.num_nodes)
        else:
            group = groups_like_validation(graph).to(device)
        targets = relation_ids(graph, settings, "target_relation")
        objective = PathObjective(
            model,
            messages,
            settings.batch_size,
            settings.epoch_size,
            group,
            types=graph.types_for_fitting(device),
            world=world,
            favoured=messages.triples.has_relation(targets) if targets else None,
        )
        optimizer = PathOptimizer(model, settings.lr, settings.weight_decay)
        return Stage(model, objective, optimizer, settings.group(Schedule))

    def summary(self, settings: Settings) -> str:
        return (
            f"{len(settings.num_states)} hops of up to {settings.edge_budget:,} edges, "
            f"up to {settings.epochs} epochs of {settings.epoch_size:,} queries"
        )

    def for_update(self, settings: Settings, has_new_rows: bool) -> dict[str, Any]:
        changes = super().for_update(settings, has_new_rows)
        if "update_epochs" in settings:
            return changes | {"decay": 1.0}
        queries = settings.update_share * settings.epochs * settings.epoch_size
        queries *= 1 if has_new_rows else settings.get("update_reach", 1)
        size = max(settings.batch_size, round(queries / changes["epochs"]))
        return changes | {"epoch_size": size, "decay": 1.0}

    def for_other_graphs(self, model: PathNet, settings: Settings) -> tuple[PathNet, Settings]:
        return model, settings
