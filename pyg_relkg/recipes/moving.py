"""Takes a path model to another graph, where what it learned may do more harm than good."""

from typing import NamedTuple

import torch

from pyg_relkg._utils.seeding import seeded
from pyg_relkg._utils.settings import Settings
from pyg_relkg.config.models import PRETRAINED
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.preparation import with_stand_ins
from pyg_relkg.evaluation.contest import gain
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.nn import LinkModel
from pyg_relkg.recipes.base import Recipe
from pyg_relkg.recipes.lookup import link_recipe
from pyg_relkg.recipes.pretrained import PretrainedRecipe
from pyg_relkg.recipes.resolving import on_other_graph
from pyg_relkg.recipes.start import Start
from pyg_relkg.triples import Triples

CONTEST_TRIPLES, MAIN_SHARE = 2000, 0.1
SHAPE = "num_states", "edge_budget", "eval_factor"


class Moved(NamedTuple):
    recipe: Recipe
    settings: Settings
    model: LinkModel


def moved(
    model: LinkModel, settings: Settings, old: KnowledgeGraph, graph: KnowledgeGraph
) -> Moved:
    """Returns a copy of ``model`` if that is surely better on ``graph``, or the pretrained one."""
    device, targets = next(model.parameters()).device, settings.target_relation
    settings = on_other_graph(settings, _relations(graph, graph.facts))
    if settings.model == PRETRAINED:
        return _pretrained(graph, settings, device)
    own = _built(link_recipe(graph, settings), settings, device)
    Start.elsewhere(model, old, graph).load(own.model)
    # Only tables can answer a relation that has no facts to count, or to hold out.
    needed = _relations(old, old.train, MAIN_SHARE).union(targets)
    is_alike = (graph.train.rel < old.num_relations).float().mean() > 0.5
    if not model.reads_new_relations or (is_alike and needed - _relations(graph, graph.train)):
        return own
    held_out = HeldOut(with_stand_ins(graph, settings.seed), device=device).without_test()
    if len(rows := held_out.validation_sample(CONTEST_TRIPLES)) == 0:
        return own
    other = _pretrained(graph, settings, device)
    return own if gain(own.model, other.model, held_out, rows).is_sure else other


def _relations(graph: KnowledgeGraph, facts: Triples, share: float = 0) -> set[str]:
    """Those with more than this ``share`` of the facts."""
    rels = (facts.rel.bincount() > share * len(facts)).nonzero().view(-1)
    return {graph.relations[rel] for rel in rels.tolist()}


def _pretrained(graph: KnowledgeGraph, settings: Settings, device: torch.device) -> Moved:
    recipe = PretrainedRecipe(graph)
    kept = {name: value for name, value in settings.items() if name not in SHAPE}
    return _built(recipe, recipe.choose(kept), device)


def _built(recipe: Recipe, settings: Settings, device: torch.device) -> Moved:
    with seeded(settings.seed, 0, torch.device("cpu")):
        model = recipe.build(settings)
    assert isinstance(model, LinkModel)
    return Moved(recipe, settings, model.to(device).eval())
