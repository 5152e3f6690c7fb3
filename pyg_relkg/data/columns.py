"""Finds the head, relation and tail in a grid."""

import re
from collections.abc import Sequence

import pandas as pd

from pyg_relkg.data.grid import Grid, first_true
from pyg_relkg.text import clean

ROLES = ("head", "relation", "tail", "head_type", "tail_type")
ENDS = [
    ("head", "tail"),
    ("subject", "object"),
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("subj", "obj"),
    ("entity1", "entity2"),
    ("node1", "node2"),
    ("h", "t"),
    ("s", "o"),
]
ENDINGS = ("", "entity", "id", "name", "node")
RELATIONS = (
    *("relation", "predicate", "relationship", "rel", "pred", "relationtype", "relationname"),
    *("relationid", "edgetype", "edge", "interaction", "property", "type", "r", "p"),
)
HEADER_ROWS = 30


def header_word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def triple_columns(
    grid: Grid, columns: str | Sequence[str | int] | None = None, header: bool | None = None
) -> pd.DataFrame:
    """The grid's head, relation and tail, and the two node types if it has them."""
    wanted = columns.split(",") if isinstance(columns, str) else list(columns or [])
    wanted = [clean(column) for column in wanted]
    if columns is not None and (len(wanted) not in (3, 5) or len(set(wanted)) < len(wanted)):
        raise ValueError(
            "Expected 3 different columns (head, relation, tail), or 5 with the head's and "
            f"the tail's type (got {wanted})"
        )
    by_position = all(column.isdecimal() for column in wanted)
    chosen = {role: int(c) - 1 for role, c in zip(ROLES, wanted, strict=False) if by_position}
    if not all(0 <= column < grid.cells.shape[1] for column in chosen.values()):
        raise ValueError(f"{grid.source} lacks some of the columns {wanted}, which count from 1")

    first = int(grid.cells.index[0])
    if header is not False or grid.has_names:
        for line in grid.cells.index[: 1 if grid.has_names else HEADER_ROWS]:
            row = grid.row(line)
            found = usual_columns(row, grid, line) if by_position else _named(row, wanted)
            if all(role in found for role in ROLES[:3]):
                grid.skip_title(line, [found[role] for role in ROLES[:3]])
                if len(wanted) == 3 and {"headtype", "tailtype"} <= set(map(header_word, row)):
                    grid.note(line, "the type columns are not used: name all five in --columns")
                return grid.below(line).select(chosen or found)
    if not by_position:
        raise grid.error(first, f"expected a header with {wanted} (got {grid.shown(first)})")

    filled = [column for column, cells in grid.cells.items() if (cells != "").any()]
    if not chosen and len(filled) > 3:
        line = first_true(grid.cells[filled[3]] != "")
        raise grid.error(
            line,
            f"expected 3 fields, or a header that names head, relation and tail (got "
            f"{grid.shown(line)}). Choose the columns by name or number with --columns",
        )
    if not chosen and len(filled) < 3:
        raise grid.error(first, f"expected head, relation and tail (got {grid.shown(first)})")
    chosen = chosen or dict(zip(ROLES, filled, strict=False))  # type: ignore[arg-type]
    if header or grid.has_names:
        if not wanted:
            _check_order(grid, first, chosen)
        return grid.below(first).select(chosen)
    frame = grid.select(chosen)
    if header is None and grid.unit == "line" and _stands_apart(frame):
        raise grid.error(
            first,
            f"{grid.shown(first)} looks like a header, but not with the usual names. If it is "
            "one, name its head, relation and tail with --columns; if not, pass --no-header",
        )
    if header is None and grid.unit == "line" and _has_lone_relation(frame):
        grid.note(first, f"{grid.shown(first)} is read as a fact. If it is a header, pass --header")
    return frame


def usual_columns(row: list[str], grid: Grid, line: int) -> dict[str, int]:
    """The roles whose usual names ``row`` holds."""
    words = [header_word(cell) for cell in row]

    def find(*names: str) -> int | None:
        name = next((name for name in names if name in words), None)
        if name is not None and words.count(name) > 1:
            repeated.append(name)
        return None if name is None else words.index(name)

    repeated: list[str] = []
    ends = [[find(*(stem + ending for ending in ENDINGS)) for stem in pair] for pair in ENDS]
    # A matching pair goes first: beside subject and object, "source" is where a fact is from.
    pairs = [pair for pair in ends if None not in pair]
    heads, tails = (
        [end for end in side if end is not None] for side in zip(*pairs or ends, strict=True)
    )
    found = {
        "head": heads[0] if heads else None,
        "relation": find(*RELATIONS),
        "tail": tails[0] if tails else None,
        "head_type": find(*(stem + "type" for stem, _ in ENDS)),
        "tail_type": find(*(stem + "type" for _, stem in ENDS)),
    }
    roles = {role: column for role, column in found.items() if column is not None}
    if all(role in roles for role in ROLES[:3]) and (repeated or len(heads) + len(tails) > 2):
        raise grid.error(line, f"several columns of {grid.shown(line)} fit; choose with --columns")
    return roles


def _named(row: list[str], wanted: list[str]) -> dict[str, int]:
    cells = [clean(cell) for cell in row]
    if not all(name in cells for name in wanted):
        cells, wanted = ([name.casefold() for name in names] for names in (cells, wanted))
    if not all(cells.count(name) == 1 for name in wanted):
        return {}
    return {role: cells.index(name) for role, name in zip(ROLES, wanted, strict=False)}


def _check_order(grid: Grid, line: int, chosen: dict[str, int]) -> None:
    usual = usual_columns(grid.row(line), grid, line)
    if any(chosen.get(role) != column for role, column in usual.items()):
        raise grid.error(
            line, f"name the head, relation and tail of {grid.shown(line)} with --columns"
        )


def _stands_apart(frame: pd.DataFrame) -> bool:
    """Whether the first row shares no name with the others, though their names recur."""
    first, rest = frame.iloc[0], frame.iloc[1:]
    if (header_word(first["head"]), header_word(first["tail"])) in ENDS[:4]:
        return not (rest["relation"] == first["relation"]).any()
    if any((rest[role] == name).any() for name in first.iloc[:3] for role in ROLES[:3]):
        return False
    if any(header_word(name) in RELATIONS[:4] for name in first):
        return True
    return len(rest) > 1 and rest["relation"].iloc[:10_000].duplicated().mean() >= 0.5


def _has_lone_relation(frame: pd.DataFrame) -> bool:
    """Whether the first row's relation is the only one that never comes again."""
    if len(frame) < 20 or (frame["relation"].iloc[1:] == frame["relation"].iloc[0]).any():
        return False
    return bool(frame["relation"].iloc[1:].duplicated(keep=False).all())
