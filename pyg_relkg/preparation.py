"""From what the user names as DATA to a graph with its splits."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Dataset

from pyg_relkg.config import LinkSettings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.read import files_of_split, read_graph
from pyg_relkg.datasets import WN18RR, Family, FB15k237, OGBLBioKG, OGBLWikiKG2
from pyg_relkg.datasets.base import SplitDataset
from pyg_relkg.patterns import twin_groups
from pyg_relkg.splitting import SUPERVISION, TEST, VAL, split_triples
from pyg_relkg.text import unknown
from pyg_relkg.triples import Triples
from pyg_relkg.vocabulary import Vocabulary

OGB = {"ogbl-biokg": OGBLBioKG, "ogbl-wikikg2": OGBLWikiKG2}
DATASETS = {"fb15k-237": FB15k237, "wn18rr": WN18RR, "family": Family, **OGB}
MAX_HELD_OUT = 20_000
MIN_HELD_OUT = 200


def open_graph(data: Any, **options: Any) -> KnowledgeGraph:
    """A user's own file or folder of splits goes before a data set of the same name."""
    if isinstance(data, str | os.PathLike):
        path, name = Path(data).expanduser(), str(data).lower().replace("fb15k237", "fb15k-237")
        is_own = path.is_file() or (path.is_dir() and files_of_split(path, "train"))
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


def with_splits(graph: KnowledgeGraph, given: dict[str, Any]) -> KnowledgeGraph:
    """Applies the settings that are about the data. Splits that exist are kept."""
    names = Vocabulary(graph)
    if symmetric := [names.relation(name) for name in given.get("symmetric", ())]:
        graph = replace(graph, symmetric=symmetric).tidied()
    targets = [names.relation(name) for name in given.get("target_relation", ())]
    if given.get("all_facts"):
        whole = graph.facts.unique(graph.num_nodes)
        graph = replace(graph, supervision=None, benchmark="", negatives={})
        return replace(graph, train=whole, val=whole[:0], test=whole[:0])

    if len(graph.val) == 0:
        count = len(of_relations(graph.train, targets))
        share = min(MAX_HELD_OUT / max(1, count), max(0.05, min(0.1, MIN_HELD_OUT / max(1, count))))
        val = given.get("val_ratio", share)
        test = 0 if graph.is_split else given.get("test_ratio", share)
        given |= {"val_ratio": val, "test_ratio": given.get("test_ratio", test)}
        part = split_triples(
            graph.train, _groups(graph), val, test, 0, given.get("seed", 0), targets
        )
        graph = replace(
            graph,
            train=graph.train[part < VAL],
            val=graph.train[part == VAL],
            test=Triples.cat([graph.test, graph.train[part == TEST]]),
            supervision=None if graph.supervision is None else graph.supervision[part < VAL],
        )
    if targets and len(of_relations(graph.val, targets)) == 0 and given.get("val_ratio") != 0:
        raise ValueError(
            f"No edge of {list(given['target_relation'])} is or can be held out for validation: "
            "it needs at least 4, whose entities have other edges too"
        )
    return graph


def with_supervision(graph: KnowledgeGraph, settings: LinkSettings) -> KnowledgeGraph:
    if settings.supervision == "fresh":
        return replace(graph, supervision=None)
    if graph.supervision is not None:
        return graph
    ratio = settings.disjoint_train_ratio
    part = split_triples(graph.train, _groups(graph), 0, 0, ratio, settings.seed)
    if not (part == SUPERVISION).any():
        raise ValueError("Expected a relation with 2 edges or more for fixed supervision")
    return replace(graph, supervision=part == SUPERVISION)


def given_away(graph: KnowledgeGraph) -> int:
    """How many test triples have a twin in training."""
    group = twin_groups(graph.facts, graph.node_type, graph.num_relations)
    return int(torch.isin(group[len(group) - len(graph.test) :], group[: len(graph.train)]).sum())


def of_relations(triples: Triples, relations: list[int]) -> Triples:
    """The triples of these relations, or all if none is listed."""
    return triples[torch.isin(triples.rel, torch.tensor(relations))] if relations else triples


def hiding_groups(graph: KnowledgeGraph) -> torch.Tensor:
    """Which of the mirrored training triples hide from the encoder together.

    Training should resemble validation. If most of a relation's validation triples have twins in
    training, as in WN18RR, the encoder may learn to use them; otherwise it must do without.
    """
    train, count = graph.mirrored(graph.train), graph.num_relations
    both = Triples.cat([train, graph.val])
    group = twin_groups(both, graph.node_type, count, graph.symmetric)
    helped = graph.val.rel[torch.isin(group[len(train) :], group[: len(train)])]
    usable = 2 * helped.bincount(minlength=count) > graph.val.rel.bincount(minlength=count)
    alone = torch.isin(group[: len(train)], group[usable[both.rel]])
    swap = graph.is_symmetric(train.rel) & (train.head > train.tail)
    own = train.flip().keys(graph.num_nodes).where(swap, train.keys(graph.num_nodes))
    return (-1 - own).where(alone, group[: len(train)]).unique(return_inverse=True)[1]


def _groups(graph: KnowledgeGraph) -> torch.Tensor:
    train = graph.mirrored(graph.train)
    group = twin_groups(train, graph.node_type, graph.num_relations, graph.symmetric)
    return group[: len(graph.train)]
