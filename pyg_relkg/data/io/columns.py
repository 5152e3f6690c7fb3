"""The columns that a user names, and the errors that ask for them."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyg_relkg._utils.text import clean
from pyg_relkg.data.io.grid import Grid, Roles

HEADER_ROWS = 30
IGNORE = "ignore"
ALL = "all:"
"""``head_type=all:user`` gives every head that type, where ``head_type=user`` names a column."""

Columns = str | Sequence[str | int] | Mapping[str, str | int]
"""Columns by name or by number from 1, in the order of their roles or as ``role=column``."""


@dataclass(frozen=True)
class Choice:
    """What the user said about a table's columns."""

    option: str
    """The option that says it, such as ``--columns``."""
    columns: dict[str, str]
    ignored: list[str]
    listed: int
    """How many columns came as a plain list, which leaves out no role that the table has."""
    constants: dict[str, str] = field(default_factory=dict)
    """The types that hold for all rows, by role."""
    times: frozenset[int] = frozenset()
    """The columns that were found to hold times, and so are not free for a role."""

    @staticmethod
    def parse(
        columns: Columns | None, option: str, orders: Sequence[Sequence[str]], roles: Sequence[str]
    ) -> "Choice":
        """``orders`` lists the roles that a plain list of columns has, for each length."""
        if isinstance(columns, Mapping):
            columns = [f"{role}={column}" for role, column in columns.items()]
        items = columns.split(",") if isinstance(columns, str) else list(columns or [])
        plain, named = [], []
        for item in map(clean, items):
            if match := re.fullmatch(f"({'|'.join([*roles, IGNORE])}) *= *(.+)", item):
                named.append((match[1], match[2]))
            else:
                plain.append(item)
        order = next((order for order in [(), *orders] if len(order) == len(plain)), None)
        pairs = [*zip(order or (), plain, strict=False), *named]
        constants = {
            role: match[1]
            for role, column in pairs
            if role.endswith("type") and (match := re.fullmatch(f"{ALL} *(.+)", column))
        }
        pairs = [(role, column) for role, column in pairs if role not in constants]
        chosen = {role: column for role, column in pairs if role != IGNORE}
        ignored = [column for role, column in pairs if role == IGNORE]
        if order is None or len({*chosen.values(), *ignored}) < len(pairs):
            forms = " or ".join(",".join(order).upper() for order in orders)
            raise ValueError(
                f"Expected {option} to list different columns as {forms}, or as ROLE=COLUMN with "
                f"a role among {', '.join([*roles, IGNORE])} (got {','.join(map(str, items))})"
            )
        return Choice(option, chosen, ignored, min(len(plain), len(pairs), 3), constants)

    def with_header(self, grid: Grid) -> Grid:
        """Returns the grid under the row that holds the chosen names, if any were chosen."""
        names = [name for name in self.columns.values() if not name.isdecimal()]
        if grid.header or not names:
            return grid
        for line in grid.cells.index[:HEADER_ROWS]:
            if all(_place(grid.row(line), name) is not None for name in names):
                return grid.below(line)
        line = grid.first_line
        problem = f"expected a header with {names} (got {grid.shown(line)})"
        raise grid.error(line, problem + self._type_hint(names))

    def _type_hint(self, missing: list[str]) -> str:
        types = [(r, c) for r, c in self.columns.items() if r.endswith("type") and c in missing]
        ways = ",".join(f"{role}={ALL}{name}" for role, name in types)
        return f". To give all rows one type, write {ways}" if ways else ""

    def roles(self, grid: Grid) -> Roles:
        """Returns the place of each chosen column."""
        roles = {}
        for role, name in self.columns.items():
            if (column := _column(grid, name)) is None:
                have = list(filter(None, grid.header)) or f"1 to {grid.filled[-1] + 1}"
                problem = f"{grid.source} has no column {name!r} (it has {have})"
                raise ValueError(problem + self._type_hint([name]))
            roles[role] = column
        return roles

    def free(self, grid: Grid) -> list[int]:
        """Returns the columns that the user neither chose nor ignored, but for the times."""
        taken = {_column(grid, name) for name in [*self.columns.values(), *self.ignored]}
        taken |= self.times
        return [column for column in range(grid.cells.shape[1]) if column not in taken]

    def advice(self, *values: str) -> str:
        """The option with each of these values added to what it holds, ready for a shell."""
        return " or ".join(f"{self.option} {shlex.quote(self._joined(value))}" for value in values)

    def _joined(self, value: str) -> str:
        """An option counts only once, so advice repeats the choices that it does not replace."""
        pairs = [*self.columns.items(), *((IGNORE, column) for column in self.ignored)]
        pairs += [(role, ALL + name) for role, name in self.constants.items()]
        new = [item.rpartition("=") for item in value.split(",")]
        roles = {role for role, _, _ in new} - {IGNORE}
        columns = {column for _, _, column in new}
        if "" in roles:  # A plain list, which stands first.
            roles = {"head", "relation", "tail"}
            kept = [f"{r}={c}" for r, c in pairs if r not in roles and c not in columns]
            return ",".join([value, *kept])
        kept = [
            column if i < self.listed else f"{role}={column}"
            for i, (role, column) in enumerate(pairs)
            if role not in roles and column not in columns
        ]
        return ",".join([*kept, value])

    def without_missing(self, grid: Grid, roles: Iterable[str]) -> "Choice":
        """Drops those of ``roles`` whose column the table lacks."""
        top = [grid.header, *map(grid.row, grid.cells.index[:HEADER_ROWS])]

        def is_there(name: str) -> bool:
            if name.isdecimal():
                return int(name) - 1 in grid.filled
            return any(_place(row, name) is not None for row in top)

        kept = {r: name for r, name in self.columns.items() if r not in roles or is_there(name)}
        return replace(self, columns=kept)

    def the_one(self, grid: Grid, role: str, fitting: Iterable[int]) -> Roles:
        """Returns the role with its column if one fits. Several are a doubt, and so an error."""
        columns = list(fitting)
        if len(columns) > 1:
            options = self.advice(*(f"{role}={grid.title(column)}" for column in columns[:4]))
            raise ValueError(f"{grid.source}: several columns could be the {role}. Pass {options}")
        return {role: columns[0]} if columns else {}


def _column(grid: Grid, name: str) -> int | None:
    if name.isdecimal():
        return int(name) - 1 if 0 < int(name) <= grid.cells.shape[1] else None
    return _place(grid.header, name)


def _place(header: Sequence[str], name: str) -> int | None:
    """Where the header has the name once, in its own letter case if need be."""
    for spelt in clean, lambda text: clean(text).casefold():
        places = [i for i, cell in enumerate(header) if spelt(cell) == spelt(name)]
        if len(places) == 1:
            return places[0]
    return None
