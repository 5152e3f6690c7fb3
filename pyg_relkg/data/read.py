"""From whatever holds facts to a graph."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from pyg_relkg._utils.text import warn
from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.data.io.facts import ONLY_RELATION, ReadOptions, Rows, read_rows
from pyg_relkg.data.io.folders import Source, folder_sources, holds_negatives
from pyg_relkg.data.io.formats import suffix
from pyg_relkg.data.io.header import ENDS
from pyg_relkg.data.io.numbering import from_rows
from pyg_relkg.data.io.rdf import SYNTAXES
from pyg_relkg.data.io.summary import summary


def read_graph(source: Any, **options: Any) -> KnowledgeGraph:
    """As ``read_triples``, but returns ids. ``source`` may list a source for each split."""
    folder: Path | None = None
    other_files: list[str] = []
    if isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir():
        folder = Path(source).expanduser()
        sources, other_files = folder_sources(folder)
    elif isinstance(source, tuple | list) and source and _is_whole(source[0]):
        if len(source) != 3:
            raise ValueError(f"Expected the three splits (train, val, test) (got {len(source)})")
        sources = [_source(part, split) for part, split in zip(source, SPLITS, strict=True)]
    else:
        sources = [_source(source, None)]
    if all(is_from_pyg(each.table, "Data", "HeteroData") for each in sources):
        from pyg_relkg.data.io.pyg import from_pyg

        return from_pyg([each.table for each in sources]).tidied()

    reading = ReadOptions(**options)
    tables = [_read(each, reading) for each in sources if each.table is not None]
    if missing := frozenset.intersection(*(table.missing for table in tables)):
        raise ValueError(f"None of the tables has the column of --columns {min(missing)}")
    tables = _with_anonymous_nodes_apart(tables)
    _check_alike(tables)
    _note_possible_headers(tables)
    graph = from_rows(tables).tidied()
    return replace(
        graph, origin=summary(tables, graph, folder, other_files), layout=tables[0].layout
    )


def is_from_pyg(value: Any, *classes: str) -> bool:
    """``isinstance`` for classes of ``torch_geometric.data``, which takes seconds to import."""
    module = sys.modules.get("torch_geometric.data")
    return module is not None and any(isinstance(value, getattr(module, c)) for c in classes)


def _is_whole(part: Any) -> bool:
    """Whether ``part`` is a set of facts, and not a single one."""
    if isinstance(part, tuple | list):
        return bool(part) and isinstance(part[0], tuple | list | dict)
    wholes = pd.DataFrame | np.ndarray | Tensor | str | os.PathLike
    return isinstance(part, wholes) or is_from_pyg(part, "Data", "HeteroData")


def _source(table: Any, split: str | None) -> Source:
    is_path = isinstance(table, str | os.PathLike)
    return Source(table, split, is_path and holds_negatives(Path(table).expanduser()))


def _read(source: Source, options: ReadOptions) -> Rows:
    """Reads a table, and gives its rows what the table's name or place says about them."""
    rows = read_rows(source.table, options, is_part=source.split is not None)
    if source.is_false and rows.is_true is None:
        if source.split is None:
            raise ValueError(
                f"{rows.source} is named as a file of false triples. Pass the folder that holds "
                "it beside the facts, or rename it if it holds facts"
            )
        rows = replace(rows, is_true=np.zeros(len(rows.frame), bool))
    if source.split is None:
        return rows
    split = np.full(len(rows.frame), SPLITS.index(source.split), np.int8)
    if rows.split is not None and (rows.split != split).any():
        raise ValueError(
            f"{rows.source} should hold the {source.split} split, but its split column says "
            "otherwise. Pass that file alone, or leave the column out with --columns ignore=COLUMN"
        )
    return replace(rows, split=split)


def _with_anonymous_nodes_apart(tables: list[Rows]) -> list[Rows]:
    """The parts of a graph share the labels of blank nodes, but never one of Turtle's ``[]``.

    Those are named after their file, and ``kg.train.ttl`` begins as ``kg.test.ttl`` does.
    """
    tables, stems = list(tables), [Path(table.source).name.split(".")[0] for table in tables]
    for i, table in enumerate(tables):
        if stems[i] in stems[:i] and suffix(Path(table.source)) in SYNTAXES:
            ends = {
                end: table.frame[end].str.replace(r"^_:\[", f"_:[{i}.", regex=True) for end in ENDS
            }
            tables[i] = replace(table, frame=table.frame.assign(**ends))
    return tables


def _check_alike(tables: Sequence[Rows]) -> None:
    """The files of one graph have the same roles, in the same sense."""
    main = max(tables, key=lambda table: len(table.frame))
    others = [table for table in tables if table is not main]
    relations = main.frame["relation"].unique() if others else []
    for table in others:
        frame = table.frame.head(10_000)
        if ("head_type" in frame) != ("head_type" in main.frame):
            raise ValueError(f"Expected type columns in both {main.source} and {table.source}")
        known = {role: frame[role].isin(relations).mean() for role in ("head", "relation", "tail")}
        is_edge_list = [(t.frame["relation"].iloc[0] == ONLY_RELATION) for t in (main, table)]
        if known["relation"] < 0.5 and (max(known.values()) > 0.5 or any(is_edge_list)):
            raise ValueError(
                f"{table.source} has its relations in another column than {main.source}, or in "
                "none. Save the two alike, or give each a header"
            )


def _note_possible_headers(tables: Sequence[Rows]) -> None:
    """A header of unknown names cannot be told from a fact, so it is kept and pointed out."""
    for table in (table for table in tables if table.may_have_header):
        first = table.frame.iloc[0, :3]
        rests = [other.frame.iloc[1:] for other in tables]
        roles = ["head", "tail"] if first["relation"] == ONLY_RELATION else ["relation"]
        is_alone = not any((rest[role] == first[role]).any() for rest in rests for role in roles)
        others_recur = table.frame[roles[0]].head(10_000).duplicated().mean() >= 0.4
        if is_alone and others_recur:
            warn(
                f"{table.source}, line {first.name}: {first.tolist()} is read as a fact. If it is "
                "a header, pass --header"
            )
            return
