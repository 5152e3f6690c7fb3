"""Reads tables that give entities a class, or a readable name."""

import re
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from pyg_relkg._utils.text import clean, unknown
from pyg_relkg.data.graph import SPLITS
from pyg_relkg.data.io.columns import HEADER_ROWS, Choice, Columns
from pyg_relkg.data.io.formats import Table, read_grid
from pyg_relkg.data.io.grid import Grid, Roles, first_true, header_word
from pyg_relkg.data.io.marks import find_split, row_splits
from pyg_relkg.data.io.summary import not_used, shortened

ROLES = ("entity", "label", "type", "split")
CLASS_WORDS = "label|class|category|target"
NAME_WORDS = "label|name|title|symbol"
ENTITY_WORDS = "entity|node|(entity|node)?id|(entity|node)(index|idx)"
TYPE_WORDS = "(entity|node)?type"
COUNTER_WORDS = r"|no|nr|n|num|number|index|idx|(row|line)(no|nr|num|number|id)?|unnamed\d*"


class Labels(NamedTuple):
    frame: pd.DataFrame
    """Entity and label, and type and split if the table has them."""
    origin: str
    """How the table was read, in words."""


def read_labels(
    source: Table | dict | pd.Series,
    names: list[str],
    encoding: str = "utf-8",
    classes: bool = True,
    columns: Columns | None = None,
) -> Labels:
    """Reads a table of labels for the entities called ``names``.

    If the labels are readable names and not ``classes``, rows about other entities and rows
    without a label are passed over.
    """
    option = "--label-columns" if classes else "--name-columns"
    if isinstance(source, dict | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["entity", "label"], dtype=object)
        columns = "entity,label"
    choice = Choice.parse(columns, option, [ROLES[:2], ROLES[:3]], ROLES if classes else ROLES[:3])
    grid, known = choice.with_header(read_grid(source, encoding)), set(names)
    grid = replace(grid, cells=grid.cells.map(clean).astype(grid.cells.dtypes))
    grid = with_entity_header(grid, known, classes)
    roles = _roles(grid, choice, known, classes)

    frame = grid.select({r: roles[r] for r in ROLES[:3] if r in roles}, optional=not classes)
    frame = frame.assign(**choice.constants)
    if (splits := row_splits(grid, roles, choice)) is not None:
        frame["split"] = [SPLITS[i] for i in splits]
    stranger = ~frame["entity"].map(known.__contains__).astype(bool)
    if classes and stranger.any():
        line = first_true(stranger)
        raise grid.error(line, str(unknown("entity", str(frame["entity"][line]), names)))
    frame = frame[~stranger & (frame["label"] != "")].drop_duplicates()
    if frame.empty:
        raise ValueError(f"{grid.source} gives no entity of the graph a label. See {option}")
    if (twice := frame.filter(["entity", "type"]).duplicated()).any():
        line = first_true(twice)
        raise grid.error(line, f"{frame['entity'][line]!r} has another label further up")

    found = ", ".join(f"{role}={grid.title(roles[role])}" for role in ROLES if role in roles)
    example = " is ".join(repr(shortened(name)) for name in frame.iloc[0, :2])
    unused = not_used(columns=[grid.title(i) for i in grid.filled if i not in roles.values()])
    table = grid.source if grid.is_file else grid.source.lower()
    return Labels(
        frame,
        f"Read {table} (columns {found}). For one, {example}{unused}",
    )


def with_entity_header(grid: Grid, known: set[str], classes: bool) -> Grid:
    """A header is among the rows above the first one that labels an entity."""
    if grid.header:
        return grid
    if grid.numbers_columns(grid.first_line):
        return grid.below(grid.first_line)
    entities = max(grid.filled, key=lambda i: len(known.intersection(grid.sample[i])))
    usual = re.compile("|".join([CLASS_WORDS, NAME_WORDS, ENTITY_WORDS]))
    above = []
    for line in grid.cells.index[:HEADER_ROWS]:
        row = grid.row(line)
        usual_cells = sum(bool(usual.fullmatch(header_word(cell))) for cell in row)
        # Unlike a header, the row of a misspelt entity has a label that comes again.
        is_data = row[entities] in known or any(grid.recurs(line))
        if usual_cells >= (2 if is_data else 1) and sum(map(bool, row)) > 1:
            return grid.below(line)
        if is_data:
            break
        above.append(line)

    # A header of other names has several cells, or leaves the first to an index.
    for line in above:
        if any(grid.row(line)[1:]) and line != grid.cells.index[-1]:
            if classes:
                grid.note(line, f"{grid.shown(line)} is taken as the header")
            return grid.below(line)
    if 0 < len(above) < len(grid.cells):
        grid.note(above[0], f"{grid.shown(above[0])} is taken as a title, and skipped")
        return replace(grid, cells=grid.cells.drop(above))
    return grid


def _roles(grid: Grid, choice: Choice, known: set[str], classes: bool) -> Roles:
    roles = choice.roles(grid)

    def free(words: str = ".*") -> list[int]:
        unused = (i for i in choice.free(grid) if i in grid.filled and i not in roles.values())
        return [i for i in unused if re.fullmatch(words, grid.words[i])]

    if "entity" not in roles:
        roles |= choice.the_one(grid, "entity", _entity_columns(grid, free(), known, choice))
    if classes and len(free()) > ("label" not in roles):
        roles |= find_split(grid, choice, free())
    if "label" not in roles:
        words = CLASS_WORDS if classes else NAME_WORDS
        exact, alike = free(words), free(f"({words}).*|.*({words})")
        others = [i for i in free() if not grid.counts_rows(i)] or free()
        plain = [i for i in others if i not in free(f"{TYPE_WORDS}|{NAME_WORDS}")]
        # Classes come again. Gephi's Label, which is a name, does not.
        shared = [i for i in alike if classes and not grid.cells[i].is_unique]
        fitting = [i for i in exact if i in shared] or shared or exact or alike or plain or others
        if not fitting:
            raise ValueError(f"{grid.source} has no column of labels beside that of the entities")
        roles |= choice.the_one(grid, "label", fitting)
    if "type" not in roles and not choice.constants:
        roles |= choice.the_one(grid, "type", free(TYPE_WORDS))
    return roles


def _entity_columns(grid: Grid, free: list[int], known: set[str], choice: Choice) -> list[int]:
    """The columns that hold the graph's names, without those that number the rows."""
    hits = {i: len(known.intersection(grid.cells[i].unique())) for i in free}
    if not any(hits.values()):
        raise grid.error(
            grid.first_line,
            f"no column names entities of the graph (got {grid.shown(grid.first_line)})",
        )
    # Classes may be entities too, but they are few.
    distinct = {i: grid.cells[i].nunique() for i in free if hits[i]}
    fitting = [i for i in distinct if 2 * distinct[i] > max(distinct.values())]

    counters = [i for i in fitting if grid.counts_rows(i)]
    indexes = [i for i in fitting if re.fullmatch(COUNTER_WORDS, grid.words[i])]
    if grid.header or len(grid.filled) > 2:  # A bare pair has no column to spare.
        fitting = [i for i in fitting if i not in counters or i not in indexes]
    if not fitting:
        raise ValueError(
            f"{grid.source}: column {grid.title(counters[0])} only counts the rows. If those "
            f"numbers are the entities, pass "
            f"{choice.advice(*(f'entity={grid.title(i)}' for i in counters))}"
        )

    best = max(hits[i] for i in fitting)
    fitting = [i for i in fitting if 2 * hits[i] > best]
    # An index, also one that was shuffled or filtered, gives way to a column that fits as well.
    for numbering in indexes, counters:
        if any(hits[i] == best for i in fitting if i not in numbering):
            fitting = [i for i in fitting if i not in numbering]
    return [i for i in fitting if re.fullmatch("entity|node", grid.words[i])] or fitting
