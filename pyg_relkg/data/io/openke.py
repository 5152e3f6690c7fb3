"""OpenKE's files: a line with the number of rows, then ids in the order head, tail, relation."""

import io
import re
from pathlib import Path

import pandas as pd

from pyg_relkg.data.io.formats import opened
from pyg_relkg.data.io.grid import TEXT

NAME_FILES = {"entity2id.txt": ["head", "tail"], "relation2id.txt": ["relation"]}


def is_openke(path: Path) -> bool:
    return bool(re.fullmatch(r".+2id\.txt(\.gz)?", path.name.lower()))


def read_openke(path: Path, encoding: str) -> pd.DataFrame:
    """Returns head, relation and tail, by name if the files of names lie beside ``path``."""
    rows = _rows(path, encoding, r"(\d+)\s+(\d+)\s+(\d+)", "the ids of head, tail and relation")
    frame = pd.DataFrame(rows, columns=["head", "tail", "relation"], dtype=TEXT)
    for name, roles in NAME_FILES.items():
        if (table := path.with_name(name)).is_file():
            pairs = _rows(table, encoding, r"(.*\S)\s+(\d+)", "a name and its id")
            names = {number: name for name, number in pairs}
            if len(set(names.values())) < len(pairs):
                raise ValueError(f"Expected each name and each id once in {table}")
            for role in roles:
                if missing := set(frame[role].unique()) - names.keys():
                    raise ValueError(f"{table} lacks the id {min(missing)}, which {path.name} uses")
                frame[role] = frame[role].map(names).astype(TEXT)
    return frame[["head", "relation", "tail"]]


def _rows(path: Path, encoding: str, pattern: str, expected: str) -> list[tuple[str, ...]]:
    with opened(path, encoding) as stream:
        lines = io.TextIOWrapper(stream, encoding).read().removeprefix("\ufeff").split("\n")
    rows: list[tuple[str, ...]] = []
    count, row = None, re.compile(pattern)
    for number, line in enumerate(map(str.strip, lines), start=1):
        if line.isdecimal() and not rows and count is None:
            count = int(line)
        elif match := row.fullmatch(line):
            rows.append(match.groups())
        elif line:
            raise ValueError(f"{path}, line {number}: expected {expected} (got {line[:60]!r})")
    if not rows or count not in (None, len(rows)):
        raise ValueError(f"Expected {count or 'some'} rows in {path} (got {len(rows)})")
    return rows
