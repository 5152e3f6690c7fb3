"""Applies the settings that are about the data: symmetry, splits and fixed supervision."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.hashing import NameHashes
from pyg_relkg.data.splitting import SUPERVISION, TEST, VAL, Shares, split_triples
from pyg_relkg.data.twins import twin_groups
from pyg_relkg.data.vocabulary import Vocabulary
from pyg_relkg.triples import Triples

USUAL_SHARE, SMALL_GRAPH_SHARE = 0.05, 0.1
MIN_HELD_OUT, MAX_HELD_OUT = 200, 20_000
SCORES_PER_MINUTE, MIN_AFFORDABLE = 1e8, 100


def affordable_triples(graph: KnowledgeGraph, minutes: float) -> int:
    """Returns how many triples one pass may rank among all entities, in a run with this limit."""
    if minutes == 0 or graph.negatives:
        return sys.maxsize
    return max(MIN_AFFORDABLE, int(SCORES_PER_MINUTE * minutes / graph.num_nodes))


def split_ratios(graph: KnowledgeGraph, settings: Mapping[str, Any]) -> dict[str, float]:
    """Returns ``val_ratio`` and ``test_ratio``, each only if that split has to be drawn."""
    if len(graph.val) > 0 or settings.get("all_facts"):
        return {}
    targets = relation_ids(graph, settings, "target_relation")
    count = max(1, int(graph.train.has_relation(targets).sum()))
    most = min(MAX_HELD_OUT, affordable_triples(graph, settings.get("minutes", 0)))
    share = min(SMALL_GRAPH_SHARE, max(USUAL_SHARE, MIN_HELD_OUT / count), most / count)
    names = ["val_ratio"] if graph.is_split else ["val_ratio", "test_ratio"]
    ratios = {name: settings.get(name, share) for name in names}
    if sum(ratios.values()) >= 1:
        raise ValueError("Expected 'val_ratio' and 'test_ratio' to leave something to train on")
    return ratios


def with_symmetry(graph: KnowledgeGraph, settings: Mapping[str, Any]) -> KnowledgeGraph:
    if symmetric := relation_ids(graph, settings, "symmetric"):
        graph = replace(graph, symmetric=symmetric).tidied()
        graph.check_trainable()
    return graph


def with_splits(graph: KnowledgeGraph, settings: Mapping[str, Any]) -> KnowledgeGraph:
    """Returns the graph with its symmetric relations and its splits. Those that exist are kept."""
    graph = with_symmetry(graph, settings)
    targets = relation_ids(graph, settings, "target_relation")
    if settings.get("all_facts"):
        return _with_all_in_training(graph)

    if ratios := split_ratios(graph, settings):
        shares = Shares(val=ratios["val_ratio"], test=ratios.get("test_ratio", 0))
        hashes = NameHashes(graph.entities, graph.relations, settings.get("seed", 0))
        graph = _with_held_out_facts(graph, hashes, shares, targets)
        graph = _with_held_out_false_triples(graph, hashes, shares, targets)
    if targets and not graph.val.has_relation(targets).any() and settings.get("val_ratio") != 0:
        raise ValueError(
            f"No edge of {list(settings['target_relation'])} is or can be held out for "
            "validation: it needs at least 4, whose entities have other edges too"
        )
    return graph


def with_stand_ins(graph: KnowledgeGraph, seed: int) -> KnowledgeGraph:
    """Returns the graph with a tenth of its training facts as its validation split.

    They are for a model that has learned none of them, so each goes by itself.
    """
    order = torch.randperm(len(graph.train), generator=torch.Generator().manual_seed(seed))
    count = min(MAX_HELD_OUT, int(SMALL_GRAPH_SHARE * len(order)))
    train, val = graph.train[order[count:].sort().values], graph.train[order[:count]]
    return replace(graph, train=train, val=val, negatives={}, supervision=None)


def with_supervision(graph: KnowledgeGraph, settings: Mapping[str, Any]) -> KnowledgeGraph:
    """Returns the graph with the mask of fixed supervision if that is chosen, or else with none."""
    if settings["supervision"] == "fresh":
        return replace(graph, supervision=None)
    if graph.supervision is not None:
        return graph
    group = twin_groups(graph.train, graph.node_type, graph.symmetric)
    hashes = NameHashes(graph.entities, graph.relations, settings["seed"])
    shares = Shares(supervision=settings["disjoint_train_ratio"])
    supervision = split_triples(graph.train, group, hashes, shares) == SUPERVISION
    if not supervision.any():
        raise ValueError("Expected a relation with 2 edges or more for fixed supervision")
    return replace(graph, supervision=supervision)


def relation_ids(graph: KnowledgeGraph, settings: Mapping[str, Any], name: str) -> list[int]:
    """Returns the relations that the setting ``name`` lists."""
    vocabulary = Vocabulary(graph)
    return [vocabulary.relation(relation) for relation in settings.get(name, ())]


def _with_all_in_training(graph: KnowledgeGraph) -> KnowledgeGraph:
    facts = graph.facts.unique(graph.num_nodes)
    false = Triples.cat(graph.false.values()).unique(graph.num_nodes)
    graph = replace(graph, supervision=None, benchmark="", negatives={})
    graph = replace(graph, false={"train": false} if len(false) else {})
    return replace(graph, train=facts, val=facts[:0], test=facts[:0])


def _with_held_out_facts(
    graph: KnowledgeGraph, hashes: NameHashes, shares: Shares, targets: list[int]
) -> KnowledgeGraph:
    group = twin_groups(graph.train, graph.node_type, graph.symmetric)
    part = split_triples(graph.train, group, hashes, shares, targets)
    return replace(
        graph,
        train=graph.train[part < VAL],
        val=graph.train[part == VAL],
        test=Triples.cat([graph.test, graph.train[part == TEST]]),
        supervision=None if graph.supervision is None else graph.supervision[part < VAL],
    )


def _with_held_out_false_triples(
    graph: KnowledgeGraph, hashes: NameHashes, shares: Shares, targets: list[int]
) -> KnowledgeGraph:
    if "train" not in graph.false:
        return graph
    triples = graph.false["train"]
    low, high = triples.edge_index.aminmax(dim=0)
    _, group = Triples(low, triples.rel, high).keys(graph.num_nodes).unique(return_inverse=True)
    part = split_triples(triples, group, hashes, shares, targets, keep_names=False)

    false = {"train": triples[part < VAL]}
    for split, code in ("val", VAL), ("test", TEST):
        false[split] = Triples.cat([graph.false.get(split, triples[:0]), triples[part == code]])
    return replace(graph, false={split: kept for split, kept in false.items() if len(kept)})
