"""From what the user calls a model to its recipe."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from pyg_relkg import nn
from pyg_relkg._utils.seeding import seeded
from pyg_relkg.config.models import (
    CUSTOM,
    EMBEDDING_MODELS,
    MIXTURES,
    PATHS,
    PRETRAINED,
    default_model,
)
from pyg_relkg.config.settings import DEFAULTS
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.lag import Lag
from pyg_relkg.data.preparation import with_splits, with_supervision
from pyg_relkg.recipes.base import Recipe
from pyg_relkg.recipes.embedding import CustomRecipe, EmbeddingRecipe
from pyg_relkg.recipes.mixture import MixtureRecipe
from pyg_relkg.recipes.paths import PathRecipe
from pyg_relkg.recipes.pretrained import PretrainedRecipe
from pyg_relkg.triples import Triples

Factory = Callable[[int, int], nn.ScoringHead | nn.LinkPredictor]
"""Makes a user's own model from the numbers of entities and relations."""


def as_factory(model: str | Factory | None) -> Factory | None:
    """Returns the function that ``model`` is or names, or ``None`` for a built-in model.

    Only an argument of the user's present call may come here, since a name causes an import.
    """
    if isinstance(model, torch.nn.Module):
        raise ValueError(
            "Expected a function of (num_nodes, num_relations) that makes the model (got a "
            f"{type(model).__name__} that is made already)"
        )
    if model is None or callable(model):
        return model
    if not isinstance(model, str) or not set(model) & set(":."):
        return None
    if os.getcwd() not in sys.path:  # As with `python -m`, which the `relkg` command is not.
        sys.path.insert(0, os.getcwd())
    try:
        factory = pkgutil.resolve_name(model)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Could not import {model} as package.module:function: {error}") from None
    if not callable(factory):
        raise ValueError(f"Expected {model} to be a function (got {type(factory).__name__})")
    return as_factory(factory)


def link_recipe(
    graph: KnowledgeGraph,
    values: Mapping[str, Any],
    factory: Factory | None = None,
    lag: Lag | None = None,
) -> Recipe:
    """Returns the recipe of the model that these settings name, or of the default one."""
    values = DEFAULTS | dict(values)
    name = values.get("model") or default_model(bool(graph.features))
    own = _own_model(factory, graph, values["seed"]) if name == CUSTOM else None
    if own is None and factory is not None:
        raise ValueError(f"This run's model is {name}, which needs no factory. Leave --model out")

    encoder, _ = EMBEDDING_MODELS.get(MIXTURES.get(name, name), (own and own.encoder, None))
    if encoder is not None or values["supervision"] == "fresh":
        graph = with_supervision(graph, values)
    if own is not None:
        return CustomRecipe(own, graph, factory)
    if name in (PATHS, PRETRAINED):
        return PathRecipe(graph) if name == PATHS else PretrainedRecipe(graph)
    lag = lag or Lag()
    if name in MIXTURES:
        return MixtureRecipe(name, graph, lag)
    return EmbeddingRecipe(name, graph, lag.untrained_mask(graph.num_nodes))


def rehearsal_recipe(recipe: Recipe, values: Mapping[str, Any]) -> Recipe | None:
    """Returns ``recipe`` with some facts held out, unless it has such facts or none to spare."""
    if len(recipe.graph.val) > 0:
        return None
    nothing = recipe.graph.train[:0]
    graph = replace(recipe.graph, test=nothing, negatives={}, supervision=None)
    graph = with_splits(graph, {name: values[name] for name in ("seed", "minutes")})
    graph = replace(graph, val=Triples.cat([graph.val, graph.test]), test=nothing)
    return link_recipe(graph, values, recipe.factory) if len(graph.val) > 0 else None


def _own_model(factory: Factory | None, graph: KnowledgeGraph, seed: int) -> nn.LinkPredictor:
    if factory is None:
        raise ValueError(
            "This run has a model of your own, and holds no code. Name its factory with "
            "--model package.module:function, or in Python with model="
        )
    sizes = graph.num_nodes, graph.num_relations
    try:
        inspect.signature(factory).bind(*sizes)
    except TypeError as error:
        raise ValueError(f"Expected a factory of (num_nodes, num_relations) ({error})") from None
    with seeded(seed, 0, torch.device("cpu")):
        made = factory(*sizes)
    if not isinstance(made, nn.ScoringHead | nn.LinkPredictor):
        raise ValueError(
            "Expected the factory to return a ScoringHead or a LinkPredictor of pyg_relkg.nn "
            f"(got {type(made).__name__})"
        )
    model = made if isinstance(made, nn.LinkPredictor) else nn.LinkPredictor(made)
    if (found := (model.head.num_nodes, model.head.num_relations)) != sizes:
        raise ValueError(f"Expected a head for (entities, relations) = {sizes} (got {found})")
    return model
