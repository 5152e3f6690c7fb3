"""From what the user calls a model to its recipe."""

import os
import pkgutil
import sys
from collections.abc import Callable

import torch

from pyg_relkg import nn
from pyg_relkg._utils.seeding import seeded
from pyg_relkg.config.embedding import CustomRecipe, EmbeddingRecipe
from pyg_relkg.config.mixture import MixtureRecipe
from pyg_relkg.config.models import CUSTOM, MIXTURES, PATHS
from pyg_relkg.config.paths import PathRecipe
from pyg_relkg.config.recipe import Recipe
from pyg_relkg.data import KnowledgeGraph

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
    if not isinstance(model, str) or ":" not in model:
        return None
    if os.getcwd() not in sys.path:  # As with `python -m`, which the `relkg` command is not.
        sys.path.append(os.getcwd())
    try:
        factory = pkgutil.resolve_name(model)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Expected --model as package.module:function ({error})") from None
    if not callable(factory):
        raise ValueError(f"Expected {model} to be a function (got {type(factory).__name__})")
    return as_factory(factory)


def link_recipe(name: str, graph: KnowledgeGraph, factory: Factory | None, seed: int) -> Recipe:
    """Returns the recipe of the model that a run's settings call ``name``."""
    if name != CUSTOM and factory is not None:
        raise ValueError(f"This run's model is {name}, which needs no factory. Leave --model out")
    if name == PATHS:
        return PathRecipe(graph)
    if name in MIXTURES:
        return MixtureRecipe(name, graph)
    if name != CUSTOM:
        return EmbeddingRecipe(name, graph)
    if factory is None:
        raise ValueError(
            "This run has a model of your own, and holds no code. Name its factory with "
            "--model package.module:function, or in Python with model="
        )
    with seeded(seed, 0, torch.device("cpu")):
        made = factory(graph.num_nodes, graph.num_relations)
    return CustomRecipe(
        made if isinstance(made, nn.LinkPredictor) else nn.LinkPredictor(made), graph
    )
