"""Objectives for tests, with no term that was not asked for."""

import torch

from pyg_relkg.config.settings import LinkLoss
from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.training.embedding.objective import LinkObjective
from pyg_relkg.training.hiding import EdgeHiding


def loss_terms(loss="softmax", negatives=256, **more):
    plain = {"relation_weight": 0.0, "relation_rows": 0, "dropout": 0.0}
    return LinkLoss(loss, negatives, **plain | more)


def graph_of(model, triples):
    return MessageGraph(triples, model.head.num_nodes, model.head.num_relations)


def objective_for(model, triples, terms, size, supervision=None, group=None, num_neighbors=0):
    graph, hiding = graph_of(model, triples), None
    if model.encoder is not None:
        group = torch.arange(len(triples)) if group is None else group
        hops = model.hops(num_neighbors) if num_neighbors else None
        hiding = EdgeHiding(graph, group, supervision, hops)
    return LinkObjective(model, graph, terms, size, hiding)


def loss_of(objective, batch):
    return objective.loss(objective.draw(batch))


def trainer_of(run):
    """Of a run whose model has one part."""
    (part,) = run.recipe.parts(run.model, run.settings, None)
    return part.trainer(run.held_out, run.world)
