"""From what the user names as DATA to a graph with its splits."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Dataset

from pyg_relkg.config import LinkSettings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.io.folders import has_splits
from pyg_relkg.data.read import read_graph
from pyg_relkg.datasets import WN18RR, Family, FB15k237, OGBLBioKG, OGBLWikiKG2
from pyg_relkg.datasets.base import SplitDataset
from pyg_relkg.hashing import NameHashes
from pyg_relkg.splitting import SUPERVISION, TEST, VAL, Shares, split_triples
from pyg_relkg.text import unknown
from pyg_relkg.triples import Triples
from pyg_relkg.twins import twin_groups
from pyg_relkg.vocabulary import Vocabulary

OGB = {"ogbl-biokg": OGBLBioKG, "ogbl-wikikg2": OGBLWikiKG2}
DATASETS = {"fb15k-237": FB15k237, "wn18rr": WN18RR, "family": Family, **OGB}
MAX_HELD_OUT = 20_000
MIN_HELD_OUT = 200


def open_graph(data: Any, **options: Any) -> KnowledgeGraph:
    """A user's own file or folder of splits goes before a data set of the same name."""
    if isinstance(data, str | os.PathLike):
        path, name = Path(data).expanduser(), str(data).lower().replace("fb15k237", "fb15k-237")
        is_own = path.is_file() or (path.is_dir() and has_splits(path))
        layouts = [cls for cls in OGB.values() if (path / "mapping" / cls.relation_file).is_file()]
        if layouts and (path / "split").is_dir() and not is_own:
            data = layouts[0](path)
        elif name in DATASETS and not is_own:
            data = DATASETS[name]()
        elif not path.exists():
            hint = (
                ""
                if path.suffix or path.parent != Path()
                else f". {unknown('data set', name, DATASETS)}"
            )
            raise FileNotFoundError(f"No file or folder {data}{hint}")
    if isinstance(data, SplitDataset):
        return data.graph
    if isinstance(data, tuple):
        data = tuple(map(_only_graph, data))
    return read_graph(_only_graph(data), **options)


def _only_graph(data: Any) -> Any:
    return data[0] if isinstance(data, Dataset) and len(data) == 1 else data


def split_ratios(graph: KnowledgeGraph, given: dict[str, Any]) -> dict[str, float]:
    """Defaults for ``val_ratio`` and ``test_ratio`` that suit the graph, if a split is drawn."""
    if len(graph.val) > 0 or given.get("all_facts"):
        return {}
    count = max(1, len(of_relations(graph.train, _relation_ids(graph, given, "target_relation"))))
    share = min(0.1, max(0.05, MIN_HELD_OUT / count), MAX_HELD_OUT / count)
    return {"val_ratio": share, "test_ratio": 0 if graph.is_split else share}


def with_splits(graph: KnowledgeGraph, given: dict[str, Any]) -> KnowledgeGraph:
    """The graph under the settings that are about the data. Splits that exist are kept."""
    if symmetric := _relation_ids(graph, given, "symmetric"):
        graph = replace(graph, symmetric=symmetric).tidied()
    targets = _relation_ids(graph, given, "target_relation")
    if given.get("all_facts"):
        return _with_all_in_training(graph)

    if len(graph.val) == 0:
        ratios = split_ratios(graph, given) | given
        shares = Shares(val=ratios["val_ratio"], test=0 if graph.is_split else ratios["test_ratio"])
        hashes = NameHashes(graph.entities, graph.relations, given.get("seed", 0))
        graph = _with_held_out_facts(graph, hashes, shares, targets)
        graph = _with_held_out_false_triples(graph, hashes, shares, targets)
    if targets and len(of_relations(graph.val, targets)) == 0 and given.get("val_ratio") != 0:
        raise ValueError(
            f"No edge of {list(given['target_relation'])} is or can be held out for validation: "
            "it needs at least 4, whose entities have other edges too"
        )
    return graph


def with_supervision(graph: KnowledgeGraph, settings: LinkSettings) -> KnowledgeGraph:
    """The graph with a supervision mask if the settings ask for a fixed one, or else without."""
    if settings.supervision == "fresh":
        return replace(graph, supervision=None)
    if graph.supervision is not None:
        return graph
    group = twin_groups(graph.train, graph.node_type, graph.symmetric)
    hashes = NameHashes(graph.entities, graph.relations, settings.seed)
    shares = Shares(supervision=settings.disjoint_train_ratio)
    supervision = split_triples(graph.train, group, hashes, shares) == SUPERVISION
    if not supervision.any():
        raise ValueError("Expected a relation with 2 edges or more for fixed supervision")
    return replace(graph, supervision=supervision)


def of_relations(triples: Triples, relations: list[int]) -> Triples:
    """The triples of these relations, or all if none is listed."""
    return triples[torch.isin(triples.rel, torch.tensor(relations))] if relations else triples


def _relation_ids(graph: KnowledgeGraph, given: dict[str, Any], setting: str) -> list[int]:
    vocabulary = Vocabulary(graph)
    return [vocabulary.relation(name) for name in given.get(setting, ())]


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
