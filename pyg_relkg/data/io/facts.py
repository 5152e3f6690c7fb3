"""Reads the rows of one file or table of facts."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyg_relkg.data.io.columns import ALL, Choice, Columns
from pyg_relkg.data.io.fit import check_relations, check_syntax
from pyg_relkg.data.io.formats import read_grid, suffix
from pyg_relkg.data.io.grid import TEXT, Grid, Roles, first_true
from pyg_relkg.data.io.header import ENDS, ROLES, named_roles, with_usual_header
from pyg_relkg.data.io.kinds import column_types
from pyg_relkg.data.io.marks import MARKS, check_measures, find_marks, row_splits, true_rows
from pyg_relkg.data.io.openke import is_openke, read_openke
from pyg_relkg.data.io.rdf import SYNTAXES, read_rdf
from pyg_relkg.data.io.times import unnamed_beside_times, without_times

LABELS = ("head_label", "tail_label")
ONLY_RELATION = "linked_to"
"""The relation of an edge list."""


@dataclass(frozen=True)
class ReadOptions:
    """The options of :func:`pyg_relkg.read_triples`."""

    columns: Columns | None = None
    header: bool | None = None
    sep: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None


@dataclass(frozen=True)
class Rows:
    """The rows of a table, and how they were read."""

    frame: pd.DataFrame
    """Head, relation and tail as text, with any types and labels."""
    source: str
    columns: str
    """Where each role was found, in words."""
    unused: list[str] = field(default_factory=list)
    is_true: np.ndarray | None = None
    split: np.ndarray | None = None
    """Each row's position in ``SPLITS``."""
    may_have_header: bool = False
    """Whether the first row was taken as a fact without the user saying so."""
    missing: frozenset[str] = frozenset()
    """The marks, as ``role=column``, that the user chose and only other tables may have."""
    layout: list[str] = field(default_factory=list)
    """The columns of head, relation and tail; and without a header, the kind of table."""


def read_rows(source: Any, options: ReadOptions, is_part: bool = False) -> Rows:
    """Returns the rows of a file or of a table in memory, which may be one part of a graph."""
    roles = (*ROLES, *LABELS, *MARKS)
    choice = Choice.parse(options.columns, "--columns", [ROLES[:3], ROLES, ENDS], roles)
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
        if suffix(source) in SYNTAXES:
            frame = read_rdf(source, options.encoding)
            rows = Rows(frame, str(source), "subject, predicate and object of each statement")
            return _typed(rows, choice.constants)
        if is_openke(source) and not (choice.columns or choice.ignored):
            frame = read_openke(source, options.encoding)
            rows = Rows(frame, str(source), "head, tail and relation, in OpenKE's order")
            return _typed(rows, choice.constants)
    grid = read_grid(source, options.encoding, options.sep, options.sheet)
    # Often only the held-out files of a folder say which rows are true.
    own = choice.without_missing(grid, MARKS) if is_part else choice
    rows = _rows(_with_header(grid, own, options.header), own, options)
    missing = choice.columns.items() - own.columns.items()
    return replace(rows, missing=frozenset(map("=".join, missing)))


def _typed(rows: Rows, types: dict[str, str]) -> Rows:
    """Adds the types that hold for all rows."""
    if not types:
        return rows
    cells = {role: pd.Series(name, rows.frame.index, dtype=TEXT) for role, name in types.items()}
    frame = rows.frame.assign(**cells)
    if ("head_type" in frame) != ("tail_type" in frame):
        raise ValueError(f"Expected both head_type= and tail_type= in --columns for {rows.source}")
    told = "".join(f", {role}={ALL}{types[role]}" for role in sorted(types))
    return replace(rows, frame=frame, columns=rows.columns + told)


def _with_header(grid: Grid, choice: Choice, header: bool | None) -> Grid:
    grid = choice.with_header(grid)
    if header is not False:
        grid = with_usual_header(grid)
    if grid.header:
        return grid
    grid = grid.without_title()
    return grid.below(grid.first_line) if header else grid


def _rows(grid: Grid, choice: Choice, options: ReadOptions) -> Rows:
    choice = without_times(grid, choice)
    roles = named_roles(grid, choice)
    free = [i for i in choice.free(grid) if i in grid.filled and i not in roles.values()]
    if not all(end in roles for end in ENDS):
        roles, free = _by_position(grid, roles, free, choice)
    elif "relation" not in roles and not choice.listed:
        roles |= _unnamed_relation(grid, roles, free, choice)
    roles |= find_marks(grid, choice, [i for i in free if i not in roles.values()])
    roles = {role: column for role, column in roles.items() if role not in choice.constants}

    frame = grid.select({role: roles[role] for role in ROLES if role in roles})
    if grid.unit == "line" and options.sep is None:
        check_syntax(grid, roles)
    check_relations(grid, roles, choice)
    check_measures(grid, roles, choice)
    types = column_types(grid, roles, choice)
    if "relation" not in roles:
        frame.insert(1, "relation", pd.Series(ONLY_RELATION, frame.index, dtype=TEXT))
    frame = frame.assign(**{role: grid.cells[roles[role]] for role in LABELS if role in roles})

    order = [role for role in (*ROLES, *LABELS, *MARKS) if role in roles]
    columns = ", ".join(f"{role}={grid.title(roles[role])}" for role in order)
    unused = [grid.title(i) for i in grid.filled if i not in roles.values()]
    marks = true_rows(grid, roles, choice), row_splits(grid, roles, choice)
    may_have_header = not grid.header and options.header is None and grid.is_file
    layout = [grid.title(roles[role]) for role in ROLES[:3] if role in roles]
    layout += [] if grid.header else ["file" if grid.is_file else grid.source]
    rows = Rows(frame, grid.source, f"columns {columns}", unused, *marks, may_have_header)
    return _typed(replace(rows, layout=layout), types)


def _by_position(
    grid: Grid, named: Roles, free: list[int], choice: Choice
) -> tuple[Roles, list[int]]:
    """Head, relation and tail in this order, or the two ends; and the columns after those."""
    free = grid.without_index(free)
    columns = sorted([*free, *(named[role] for role in ROLES[:3] if role in named)])
    roles = dict(zip(ENDS if len(columns) == 2 else ROLES[:3], columns, strict=False))
    rest = columns[3:]
    if len(columns) < 2:
        line = grid.first_line
        raise grid.error(line, f"expected head, relation and tail (got {grid.shown(line)})")
    unmarked = set(rest) - set(find_marks(grid, choice, rest).values())
    if choice.times and len(columns) > 2 and (unmarked or "relation" not in named):
        raise unnamed_beside_times(grid, choice, columns)
    if grid.header and (unmarked or any(roles.get(r) != named[r] for r in ROLES[:3] if r in named)):
        raise ValueError(
            f"{grid.source}: the header {list(filter(None, grid.header))[:12]} does not say which "
            f"columns are head, relation and tail. Name them with {choice.option}"
        )
    if unmarked:
        line = first_true(grid.cells[min(unmarked)] != "")
        raise grid.error(
            line,
            f"expected 3 fields, or a header that names head, relation and tail (got "
            f"{grid.shown(line)}). Choose the columns by name or number with {choice.option}",
        )
    return named | roles, rest


def _unnamed_relation(grid: Grid, roles: Roles, free: list[int], choice: Choice) -> Roles:
    """The header names just the two ends. That is an edge list, unless relations may be there."""
    marks = find_marks(grid, choice, free).values()
    fitting = [i for i in free if i not in marks and _could_be_relations(grid, i)]
    if fitting and len(grid.filled) == 3 and roles["head"] < fitting[0] < roles["tail"]:
        return {"relation": fitting[0]}
    if fitting:
        edges = choice.advice(grid.titles(roles[end] for end in ENDS))
        readings = [[roles["head"], i, roles["tail"]] for i in fitting[:3]]
        raise ValueError(
            f"{grid.source}: no column is called relation. Pass "
            f"{choice.advice(*map(grid.titles, readings))}; or {edges} if all rows have one "
            "relation"
        )
    return {}


def _could_be_relations(grid: Grid, column: int) -> bool:
    cells = grid.sample[column]
    if grid.is_numeric(column):
        is_measure = re.search("weight|score|time", grid.words[column])
        return not (is_measure or cells.str.contains("[.,]").any() or grid.counts_rows(column))
    return not cells.str.fullmatch("(un)?directed", case=False).all()
