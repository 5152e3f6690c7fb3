"""Stands in for the validation split of a run that trains on all its facts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.seeding import seeded
from pyg_relkg._utils.settings import Settings, settings_of
from pyg_relkg.config.recipe import Recipe
from pyg_relkg.config.resolver import link_recipe
from pyg_relkg.config.settings import Updating
from pyg_relkg.data.preparation import with_splits
from pyg_relkg.evaluation.calibration import Calibration, calibrate
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.evaluation.queries import QueryTraits
from pyg_relkg.triples import Triples


def rehearse(
    recipe: Recipe, model: Any, settings: Settings, world: World, say: Callable[[str], None]
) -> Calibration | None:
    """Trains a second model like ``model`` with some facts held out, and returns its calibration.

    ``model`` takes over what else was chosen on those facts. A tiny graph may have none to spare.
    """
    device, nothing = next(model.parameters()).device, recipe.graph.train[:0]
    graph = replace(recipe.graph, test=nothing, false={}, negatives={})
    # Even for an update, the second model starts from nothing, and so needs a whole run.
    graph = replace(graph, supervision=None, newcomers=None)
    settings = Settings({n: v for n, v in settings.items() if n not in settings_of(Updating)})
    graph = with_splits(graph, {"seed": settings.seed})
    graph = replace(graph, val=Triples.cat([graph.val, graph.test]), test=nothing)
    if len(graph.val) == 0:
        return None

    say(f"Training once more without {len(graph.val):,} facts, to fit the probabilities on")
    other = link_recipe(graph, settings, recipe.factory)
    with seeded(settings.seed, 0, torch.device("cpu")):
        twin: Any = other.build(settings).to(device)
    # Like the model that it stands for, it keeps its last weights.
    held_out = HeldOut(other.graph, (), device, world, validates=False)
    other.trainer(twin, settings, held_out, world).fit(progress=False)
    recipe.adopt_choices(model, twin)
    return calibrate(held_out.bind(twin), held_out, QueryTraits(other.graph))
