"""Stands in for the validation split of a run that trains on all its facts.

Such a run first trains with some facts held out, which gives it its mix and its probabilities. It
then goes on from those weights, as an update does.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pyg_relkg._utils.settings import Settings, settings_of
from pyg_relkg.config.settings import Updating
from pyg_relkg.data.preparation import with_splits
from pyg_relkg.recipes.base import Recipe
from pyg_relkg.recipes.resolver import link_recipe
from pyg_relkg.triples import Triples

REHEARSAL_TIME = 0.75
"""The share of ``minutes`` that the rehearsal may take."""


def rehearsal_recipe(recipe: Recipe, values: Mapping[str, Any]) -> Recipe | None:
    """Returns ``recipe`` with some facts held out, unless it has such facts or none to spare."""
    if len(recipe.graph.val) > 0:
        return None
    nothing = recipe.graph.train[:0]
    graph = replace(recipe.graph, test=nothing, negatives={}, supervision=None)
    graph = with_splits(graph, {"seed": values["seed"]})
    graph = replace(graph, val=Triples.cat([graph.val, graph.test]), test=nothing)
    return link_recipe(graph, values, recipe.factory) if len(graph.val) > 0 else None


def rehearsal_settings(settings: Settings) -> Settings:
    """Even for an update, the rehearsal starts from nothing, and so is a whole run."""
    whole = {name: value for name, value in settings.items() if name not in settings_of(Updating)}
    return Settings(whole | {"minutes": REHEARSAL_TIME * settings.minutes})
