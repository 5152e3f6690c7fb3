"""Reads tables of queries."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from pyg_relkg.data.io.columns import Choice, Columns
from pyg_relkg.data.io.formats import Table, read_grid
from pyg_relkg.data.io.grid import Grid, Roles
from pyg_relkg.data.io.header import ROLES, named_roles, with_usual_header


class QueryTable(NamedTuple):
    frame: pd.DataFrame
    """Head, relation, tail and their types. What a row asks for is empty."""
    grid: Grid
    others: pd.DataFrame
    """The table's other columns, which are the user's own."""


def read_queries(
    source: Table,
    is_name: Callable[[str], bool],
    encoding: str = "utf-8",
    columns: Columns | None = None,
) -> QueryTable:
    """What a row asks for is empty, or ``?`` unless that is a name in the graph."""
    choice = Choice.parse(columns, "--columns", [ROLES[:3], ROLES], ROLES)
    grid = _with_header(choice.with_header(read_grid(source, encoding)), is_name)
    roles = {role: i for role, i in named_roles(grid, choice).items() if role in ROLES}
    if len(roles) < 2:
        roles = _by_position(grid, roles, choice)
    _check_named(grid, roles, choice, is_name)

    frame = grid.select(roles, optional=True).reindex(columns=list(ROLES), fill_value="")
    frame = frame.assign(**choice.constants)
    if not is_name("?"):
        is_whole = (frame[list(ROLES[:3])] != "").all(axis=1).to_numpy(bool)
        frame = frame.mask(is_whole[:, None] & (frame == "?"), "")
    return QueryTable(frame, grid, _other_columns(source, grid, roles))


def _other_columns(source: Table, grid: Grid, roles: Roles) -> pd.DataFrame:
    """A DataFrame's keep their values as they are, and a file's stay text."""
    names = grid.header or ("",) * grid.cells.shape[1]
    columns = [i for i in range(grid.cells.shape[1]) if i not in roles.values()]
    # An index that pandas or R wrote has no name, and `query` takes its place.
    columns = [i for i in columns if names[i] or (i in grid.filled and not grid.counts_rows(i))]
    if isinstance(source, pd.DataFrame) and source.shape[1] == grid.cells.shape[1]:
        others = source.iloc[grid.cells.index - 1, columns]
    else:
        others = grid.cells[columns]
    return others.set_axis([names[i] or f"column_{i + 1}" for i in columns], axis=1)


def _with_header(grid: Grid, is_name: Callable[[str], bool]) -> Grid:
    """A first row of the graph's names is a query, and one without any is a header or a title."""
    if grid.header:
        return grid
    first = list(filter(None, grid.row(grid.first_line)))
    if "?" in first or all(map(is_name, first)):  # Even if they are usual names of columns.
        if len(grid.cells) > 1:
            with_usual_header(grid)  # This refuses a header further down.
        return grid
    grid = with_usual_header(grid)
    if grid.header or any(map(is_name, first)):
        return grid
    grid = grid.without_title()
    line = grid.first_line
    row = list(filter(None, grid.row(line)))
    if len(grid.cells) == 1 or len(row) == 1 or "?" in row or any(map(is_name, row)):
        return grid
    grid.note(line, f"{grid.shown(line)} is taken as the header")
    return grid.below(line)


def _by_position(grid: Grid, named: Roles, choice: Choice) -> Roles:
    """Head, relation and tail in this order, if that agrees with the role that has a name."""
    columns = sorted({*choice.free(grid), *named.values()})
    roles = dict(zip(ROLES[:3], columns, strict=False))
    is_wider = any(i in grid.filled for i in columns[3:])
    if is_wider and not grid.header:
        line = grid.first_line
        raise grid.error(
            line,
            f"expected head, relation, tail (got {grid.shown(line)}). Choose the columns with "
            f"{choice.option}",
        )
    if grid.header and (is_wider or len(roles) < 3 or not all(grid.header[i] for i in columns[:3])):
        return named
    return roles if named.items() <= roles.items() else named


def _check_named(grid: Grid, roles: Roles, choice: Choice, is_name: Callable[[str], bool]) -> None:
    """A role without a column is what the rows ask for, unless an unused column could be it."""
    missing = [role for role in ROLES[:3] if role not in roles]
    if len(missing) > 1:
        raise ValueError(
            f"{grid.source}: expected columns for two of head, relation and tail (got "
            f"{list(filter(None, grid.header))[:12]}). Name them, as in "
            f"{choice.advice('head=COLUMN,relation=COLUMN')}"
        )
    if not missing or len(choice.columns) > 1:
        return
    for column in set(choice.free(grid)) - set(roles.values()):
        if grid.cells[column].head(100).map(is_name).mean() > 0.5 and not grid.counts_rows(column):
            ways = (f"{role}={grid.title(column)}" for role in (missing[0], "ignore"))
            raise ValueError(
                f"{grid.source}: column {grid.title(column)} holds names of the graph. Say what "
                f"it is with {choice.advice(*ways)}"
            )
