"""From whatever holds facts to a graph."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_relkg.data.columns import ROLES, triple_columns
from pyg_relkg.data.graph import SPLITS, UNTYPED, KnowledgeGraph
from pyg_relkg.data.grid import TEXT, UNREAD, from_frame, read_grid, suffix
from pyg_relkg.data.hetero import from_hetero_data, to_hetero_data
from pyg_relkg.data.rdf import FORMATS, read_rdf
from pyg_relkg.text import clean
from pyg_relkg.triples import Triples

SPLIT_STEMS = {"train": "train(ing)?", "val": "val|valid|validation|dev", "test": "test(ing)?"}
SUFFIXES = ("", ".txt", ".tsv", ".tab", ".csv", ".parquet", ".pq", *FORMATS)


def read_triples(
    source: Any,
    *,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    sep: str | None = None,
    encoding: str = "utf-8",
) -> HeteroData | tuple[HeteroData, ...]:
    """Reads facts into a ``HeteroData``, or a folder of splits into (train, val, test).

    Args:
        source: A TSV, CSV, Parquet, N-Triples or Turtle file, gzipped or not; a folder with
            train, valid and test files; a DataFrame; a list of tuples; or a ``HeteroData``.
        columns: The head, relation and tail columns, then optionally those of the head's and
            the tail's type, by name or by number from 1. (default: found by their usual names)
        header: Whether the first row holds column names. (default: found from the names)
        sep: The field separator. (default: found from the first lines)
        encoding: The encoding of a text file.
    """
    graph = read_graph(source, columns=columns, header=header, sep=sep, encoding=encoding)
    if not graph.is_split:
        return to_hetero_data(graph, graph.train, None)
    return tuple(to_hetero_data(graph, graph.train, graph.split(name)) for name in SPLITS)


def read_graph(source: Any, **options: Any) -> KnowledgeGraph:
    """As :func:`read_triples`, but gives ids. ``source`` may also be three sources, one a split."""
    parts: list[Any] = [source]
    if isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir():
        parts = split_files(Path(source).expanduser())
    elif isinstance(source, tuple | list) and source and _is_whole(source[0]):
        if len(source) != 3:
            raise ValueError(f"Expected the three splits (train, val, test) (got {len(source)})")
        parts = list(source)
    if all(isinstance(part, HeteroData) for part in parts):
        graph = from_hetero_data(parts)
    else:
        graph = from_frames(
            [None if part is None else read_frame(part, **options) for part in parts]
        )
    return graph.tidied()


def _is_whole(part: Any) -> bool:
    """Whether ``part`` is a set of facts, and not a single one."""
    if isinstance(part, tuple | list):
        return bool(part) and isinstance(part[0], tuple | list)
    return isinstance(part, HeteroData | pd.DataFrame | str | os.PathLike)


def files_of_split(folder: Path, split: str) -> list[Path]:
    files, exact = [f for f in sorted(folder.iterdir()) if f.is_file()], SPLIT_STEMS[split]
    within = f"[^.].*[^a-z]({exact})|({exact})[^a-z].*"
    # A split that we cannot read is found too, so that it is refused and not passed over.
    for stem, suffixes in (exact, SUFFIXES), (within, SUFFIXES), (exact, UNREAD):
        named = [f for f in files if re.fullmatch(stem, f.name.lower().split(".")[0])]
        if found := [f for f in named if suffix(f) in suffixes]:
            return found
    return []


def split_files(folder: Path) -> list[Path | None]:
    found = [files_of_split(folder, split) for split in SPLITS]
    if not found[0]:
        raise ValueError(f"Expected train, valid and test files in {folder} (got no train file)")
    for split, files in zip(SPLITS, found, strict=True):
        if len(files) > 1:
            raise ValueError(
                f"Expected one {split} file in {folder} (got {[f.name for f in files]})"
            )
    return [files[0] if files else None for files in found]


def read_frame(
    source: Any,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    sep: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Head, relation, tail and any types, as text."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if suffix(path) in FORMATS:
            return read_rdf(path, encoding)
        grid = read_grid(path, 3, encoding, sep)
    elif isinstance(source, pd.DataFrame):
        grid = from_frame(source)
    elif isinstance(source, list | tuple | set) and all(
        isinstance(r, list | tuple) for r in source
    ):
        grid = from_frame(pd.DataFrame(list(source), dtype=object), "The list")
    else:
        raise ValueError(
            "Expected a path, a DataFrame, a list of (head, relation, tail) or a HeteroData "
            f"(got {type(source).__name__})"
        )
    frame = triple_columns(grid, columns, header)
    if len(frame.columns) == 4:
        raise ValueError(f"{grid.source} has a {frame.columns[3]} column, but not the other end's")
    return frame


def from_frames(frames: Sequence[pd.DataFrame | None]) -> KnowledgeGraph:
    """Numbers names in sorted order, so that the order of the rows changes nothing."""
    given = [frame for frame in frames if frame is not None]
    if len({len(frame.columns) for frame in given}) > 1:
        raise ValueError("Expected type columns in all splits or in none")

    def numbered(*roles: str) -> tuple[Tensor, np.ndarray]:
        column = pd.concat([frame[role] for role in roles for frame in given], ignore_index=True)
        codes, names = column.factorize()
        merged, names = _normalized(pd.Series(names, dtype=TEXT)).factorize(sort=True)
        return torch.from_numpy(merged[codes]), np.asarray(names, dtype=object)

    node, names = numbered("head", "tail")
    rel, relations = numbered("relation")
    entities = {UNTYPED: names.tolist()}
    if ROLES[3] in given[0]:
        kind, types = numbered(*ROLES[3:])
        key, node = (kind * len(names) + node).unique(return_inverse=True)
        parts = (key % len(names)).split((key // len(names)).bincount().tolist())
        entities = {t: names[part.numpy()].tolist() for t, part in zip(types, parts, strict=True)}
    sizes = [0 if frame is None else len(frame) for frame in frames]
    head, tail = node.view(2, -1)
    splits = [Triples(*ids) for ids in torch.stack([head, rel, tail]).split(sizes, dim=1)]
    return KnowledgeGraph(entities, relations.tolist(), *splits)  # type: ignore[arg-type]


def _normalized(names: pd.Series) -> pd.Series:
    foreign = names.str.contains(r"[^\x00-\x7f]")
    names[foreign] = [clean(name) for name in names[foreign]]
    return names
