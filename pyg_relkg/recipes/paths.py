"""The recipe of the path model."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.progress import tell
from pyg_relkg._utils.seeding import seeded
from pyg_relkg._utils.settings import Settings, settings_of
from pyg_relkg.config import settings as groups
from pyg_relkg.config.models import PATHS
from pyg_relkg.config.settings import Schedule
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.preparation import relation_ids
from pyg_relkg.evaluation.contest import gain
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.nn import PathNet
from pyg_relkg.nn.models.paths.net import PRETRAINED_HOPS, PRETRAINED_WIDTH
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
SHARED_RATE = 0.5
"""The factor on the learning rate for the weights that came pretrained."""
BLIND_STEPS, MAX_BLIND_SHARE = 40, 0.25
FIRST_LOOK = 1000
"""This many validation triples usually show that training has gained."""


class PathRecipe(Recipe):
    def __init__(self, graph: KnowledgeGraph) -> None:
        super().__init__(PATHS, graph)

    def reads(self) -> set[str]:
        shared = settings_of(groups.General, groups.Data, groups.Updating, Schedule, groups.Paths)
        return {*shared, "hidden_channels", "batch_size", "lr", "weight_decay"}

    def choose(self, given: Mapping[str, Any]) -> Settings:
        graph = self.graph
        val = graph.val[graph.val.has_relation(relation_ids(graph, given, "target_relation"))]
        fits = given.get("hidden_channels", PRETRAINED_WIDTH) == PRETRAINED_WIDTH
        fits &= len(given.get("num_states", ())) <= PRETRAINED_HOPS
        how = given.get("long", False), given.get("from_pretrained", fits)
        values = vars(choose_settings(graph.messages_on("cpu"), val, *how)) | {"validate_every": 1}
        values["step_budget"] = given.get("edge_budget", values["step_budget"])
        if given.get("batch_size") == 0:
            raise ValueError("Expected 'batch_size' to be at least 1 (got 0)")
        return self.settings({**values, **given, "model": self.name})

    def need(self, settings: Settings, device: torch.device) -> Need:
        graph, states = self.graph, sum(settings.num_states) * len(settings.num_states)
        with torch.device("meta"):
            sketch = self.build(settings)
        budget = settings.get("step_budget", settings.edge_budget)
        edges = min(budget, 2 * len(graph.train)) * len(settings.num_states)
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
        make = (
            partial(PathNet.pretrained, tables=True) if settings.get("from_pretrained") else PathNet
        )
        return make(
            graph.num_relations,
            hidden_channels=settings.hidden_channels,
            num_states=settings.num_states,
            edge_budget=settings.edge_budget,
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
        steps = settings.epochs * settings.epoch_size // settings.batch_size
        objective = PathObjective(
            model,
            messages,
            settings.batch_size,
            settings.epoch_size,
            group,
            types=graph.types_for_fitting(device),
            world=world,
            favoured=messages.triples.has_relation(targets) if targets else None,
            epochs=settings.epochs,
            blind_share=min(MAX_BLIND_SHARE, BLIND_STEPS / max(1, steps)),
            edge_budget=settings.get("step_budget"),
        )
        if model.reader is not None:  # Training it gains nothing, and takes a fifth of the time.
            model.reader.requires_grad_(False)
        optimizer = PathOptimizer(
            model, settings.lr, settings.weight_decay, SHARED_RATE * settings.lr
        )
        return Stage(model, objective, optimizer, settings.group(Schedule))

    def finish(self, model: Any, settings: Settings, held_out: HeldOut, is_whole: bool) -> None:
        """Goes back to the pretrained weights, if training has made the model worse."""
        if model.reader is None or "update_share" in settings or len(held_out.rows("val")) == 0:
            return
        with seeded(settings.seed, 0, torch.device("cpu")):
            first = self.build(settings).to(held_out.device)
        found = gain(model, first, held_out, held_out.validation_sample(FIRST_LOOK))
        if not found.is_sure and len(held_out.rows("val")) > FIRST_LOOK:
            found = gain(model, first, held_out, held_out.validation_sample())
        if found.mean < 0:
            tell("Training gained nothing for the path model, so it keeps its pretrained weights")
            model.load_state_dict(first.state_dict())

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
