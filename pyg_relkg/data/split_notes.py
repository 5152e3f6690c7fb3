"""What a user should know about the splits before trusting the metrics."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.preparation import relation_ids
from pyg_relkg.data.twins import given_away
from pyg_relkg.triples import Triples

HELD_OUT = {"val": "validation", "test": "test"}
MANY_GIVEN_AWAY = 0.1
MANY_UNSEEN = 0.05
FEW_TRIPLES = 30


def split_notes(
    data: KnowledgeGraph, graph: KnowledgeGraph, settings: Mapping[str, Any]
) -> Iterator[str]:
    """Yields messages about ``graph``, which is ``data`` with the splits of the run."""
    plural = "s" * (graph.num_relations != 1)
    yield (
        f"{graph.num_nodes:,} entities, {graph.num_relations:,} relation{plural}; "
        f"{len(graph.train):,} training, {len(graph.val):,} validation and "
        f"{len(graph.test):,} test triples"
    )
    if settings["all_facts"]:
        return
    if drawn := [s for s in HELD_OUT if len(graph.split(s)) and not len(data.split(s))]:
        yield f"The data has no {' or '.join(drawn)} split: it is drawn from the other facts"

    targets = relation_ids(graph, settings, "target_relation")
    if len(data.test):
        yield from _given_away_note(graph, graph.test[graph.test.has_relation(targets)])
    for split, title in HELD_OUT.items():
        judged = graph.split(split)[graph.split(split).has_relation(targets)]
        yield from _unseen_note(graph, judged, title)
        if 0 < len(judged) < FEW_TRIPLES:
            triples = "triple" if len(judged) == 1 else "triples"
            yield f"The {title} metrics rest on only {len(judged)} {triples}: expect much noise"
    if unjudged := graph.num_relations - graph.test.rel.unique().numel():
        yield f"Relations without test triples: {unjudged:,}. The run's metrics list each one's"


def _given_away_note(graph: KnowledgeGraph, test: Triples) -> Iterator[str]:
    count = given_away(graph.train, test, graph.num_nodes)["total"]
    if count > MANY_GIVEN_AWAY * len(test):
        yield (
            f"{count:,} test triples have their reverse or a duplicate in training, under some "
            "relation, which can raise the metrics. If a relation holds both ways, --symmetric "
            "leaves the reverses out of training"
        )


def _unseen_note(graph: KnowledgeGraph, held_out: Triples, title: str) -> Iterator[str]:
    is_seen = torch.zeros(graph.num_nodes, dtype=torch.bool)
    is_seen[graph.train.head] = is_seen[graph.train.tail] = True
    count = int((~is_seen[held_out.head] | ~is_seen[held_out.tail]).sum())
    if count > MANY_UNSEEN * len(held_out):
        yield (
            f"{count:,} of {len(held_out):,} {title} triples have an entity that training never "
            "saw. The model learns nothing about those, which lowers the metrics"
        )
