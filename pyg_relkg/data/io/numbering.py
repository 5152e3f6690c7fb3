"""From rows of names to a graph of ids."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.text import clean
from pyg_relkg.data.graph import SPLITS, UNTYPED, KnowledgeGraph
from pyg_relkg.data.io.facts import LABELS, Rows
from pyg_relkg.data.io.grid import TEXT
from pyg_relkg.triples import Triples


def from_rows(tables: Sequence[Rows]) -> KnowledgeGraph:
    """Numbers names in sorted order, so that the order of the rows changes nothing."""
    frames = [table.frame for table in tables]
    node, names = _numbered(frames, "head", "tail")
    rel, relations = _numbered(frames, "relation")
    entities = {UNTYPED: names.tolist()}
    if "head_type" in frames[0]:
        kind, types = _numbered(frames, "head_type", "tail_type")
        key, node = (kind * len(names) + node).unique(return_inverse=True)
        parts = (key % len(names)).split((key // len(names)).bincount().tolist())
        entities = {t: names[part.numpy()].tolist() for t, part in zip(types, parts, strict=True)}
    head, tail = node.view(2, -1)
    triples = Triples(head, rel, tail)

    split = _each_row(tables, [table.split for table in tables], default=np.int8(0))
    is_true = _each_row(tables, [table.is_true for table in tables], default=True)
    train, val, test = (triples[is_true & (split == i)] for i in range(len(SPLITS)))
    false = {name: triples[~is_true & (split == i)] for i, name in enumerate(SPLITS)}
    graph = KnowledgeGraph(entities, relations.tolist(), train, val, test, false=false)
    if any(role in frame for frame in frames for role in LABELS):
        graph.labels = _labels(frames, node, graph.names)
    return graph


def _numbered(frames: list[pd.DataFrame], *roles: str) -> tuple[Tensor, np.ndarray]:
    """An id for each cell of these roles, role by role, and the names that the ids stand for."""
    column = pd.concat([frame[role] for role in roles for frame in frames], ignore_index=True)
    codes, names = column.factorize()
    merged, names = _normalized(pd.Series(names, dtype=TEXT)).factorize(sort=True)
    return torch.from_numpy(merged[codes]), np.asarray(names, dtype=object)


def _normalized(names: pd.Series) -> pd.Series:
    foreign = names.str.contains(r"[^\x00-\x7f]")
    if not foreign.any():
        return names
    return names.mask(foreign, names[foreign].map(clean).astype(TEXT))


def _each_row(tables: Sequence[Rows], values: list[np.ndarray | None], default: object) -> Tensor:
    parts = [
        np.full(len(table.frame), default) if given is None else given
        for table, given in zip(tables, values, strict=True)
    ]
    return torch.from_numpy(np.concatenate(parts))


def _labels(frames: list[pd.DataFrame], node: Tensor, names: list[str]) -> list[str]:
    """Of several labels, the first in sorted order. An entity without one keeps its name."""
    cells = [frame.reindex(columns=list(LABELS), fill_value="").astype(TEXT) for frame in frames]
    label, texts = _numbered(cells, *LABELS)
    has_label = torch.from_numpy(texts != "")[label]
    first = torch.full((len(names),), len(texts))
    first.scatter_reduce_(0, node[has_label], label[has_label], "amin")
    return [texts[i] if i < len(texts) else n for i, n in zip(first.tolist(), names, strict=True)]
