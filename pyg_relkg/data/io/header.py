"""What a header's usual names say about the head, the relation and the tail."""

import re
from itertools import product

import pandas as pd

from pyg_relkg.data.io.columns import HEADER_ROWS, Choice
from pyg_relkg.data.io.dates import DATE, EVENT_WORDS, NO_DATE, TIME_WORDS, are_spelt
from pyg_relkg.data.io.grid import NUMBER, Grid, Roles, header_word, name_parts
from pyg_relkg.data.io.marks import is_yes_no

ENDS = ("head", "tail")
ROLES = ("head", "relation", "tail", "head_type", "tail_type")

STEMS = {
    ("head", "tail"): "relation",
    ("subject", "object"): "predicate",
    ("subj", "obj"): "pred",
    ("sub", "obj"): "pred",
    ("h", "t"): "r",
    ("s", "o"): "p",
    ("start", "end"): "type",
    ("source", "target"): None,
    ("source", "destination"): None,
    ("src", "dst"): None,
    ("from", "to"): None,
    ("entity1", "entity2"): None,
    ("node1", "node2"): None,
    ("x", "y"): None,
}
"""The names of the two ends, and the name of the relation that belongs with them."""

ID_ENDINGS = ("", "id", "entity", "node", "nodeid", "index", "curie", "cui")
NAME_ENDINGS = ("name", "label")
PLAIN_RELATIONS = ("relation", "predicate", "relationship", "rel", "pred", "interaction")
RELATIONS = (
    *(s + e for e in ("", "name", "type", "label", "id") for s in (*PLAIN_RELATIONS, "property")),
    *("edgetype", "edgelabel", "linktype", "etype", "metaedge"),
)
VAGUE_RELATIONS = ("type", "label", "edge", "r", "p")
"""These name the relation only in a table that has no column of ``RELATIONS``."""
LINK_WORDS = ("link", "edge", "verb", "type", "label", "action", "association", "connection")
ID_OR_NAME = r"(?i)([ _]|^\w\.)(id|name)$"
"""As in ``drug_id``, or in the ``n.name`` of a Cypher query."""

END_WORDS = {
    end: {pair[side] + ending for pair in STEMS for ending in ID_ENDINGS + NAME_ENDINGS}
    for side, end in enumerate(ENDS)
}
USUAL_WORDS = {**END_WORDS, "relation": {*RELATIONS, *VAGUE_RELATIONS}}


def with_usual_header(grid: Grid) -> Grid:
    """Returns the grid under its header, or as it is if it has none."""
    if grid.header:
        return grid
    widths = (grid.cells.head(HEADER_ROWS) != "").sum(axis=1)
    for line in widths.index:
        if _named_roles(grid.row(line)) == 3 and not _is_fact(grid, line):
            return grid.below(line)
    # A header of other names cannot stand below the first row that is more than a title.
    for line, width in zip(widths.index, widths, strict=True):
        row = grid.row(line)
        if _named_roles(row) == 2 and not _is_fact(grid, line):
            return grid.below(line)
        is_above_index = width > 1 and not row[0] and 0 in grid.filled
        if width + is_above_index >= min(3, max(2, widths.max())):
            is_fact = any(grid.recurs(line)) and not (is_above_index and grid.numbers_columns(line))
            if is_fact or not _describes_columns(grid, line):
                break
            grid.note(line, f"{grid.shown(line)} is taken as the header. If not, pass --no-header")
            return grid.below(line)
    return grid


def _named_roles(row: list[str]) -> int:
    words = set(map(header_word, row))
    return sum(bool(words & usual) for usual in USUAL_WORDS.values())


def _is_fact(grid: Grid, line: int) -> bool:
    """A fact may hold usual names by chance. Unlike a header, it shares names with other rows."""
    cells = [(c, again) for c, again in zip(grid.row(line), grid.recurs(line), strict=True) if c]
    usual = set().union(*USUAL_WORDS.values())
    shares_a_name = any(again for cell, again in cells if header_word(cell) not in usual)
    return len(cells) <= 3 and (shares_a_name or all(again for _, again in cells))


def _describes_columns(grid: Grid, line: int) -> bool:
    """Whether a row with names of its own looks like a header.

    It does if it numbers its columns, is the only row with a ``#``, leaves an index without a name,
    calls a column a link or ids, or has a word above numbered things or dates.
    """
    row, body = grid.row(line), grid.cells.loc[line + 1 :].head(1000)
    if grid.numbers_columns(line):
        return True
    if any(re.fullmatch(NUMBER, cell) for cell in row):
        return False
    if any(_heads_dates(cell, grid.sample[i].loc[line + 1 :]) for i, cell in enumerate(row)):
        return True
    if len(body) < 2:
        return False
    if re.match("#[A-Z]", row[0]) and not body[0].str.startswith("#").any():
        return True
    if not row[0] and body[0].str.isdecimal().all():
        return True
    for cell, (_, cells) in zip(row, body.items(), strict=True):
        if header_word(cell) in (*RELATIONS, *LINK_WORDS) or re.search(ID_OR_NAME, cell):
            return True
        numbered = rf"({NUMBER}|{header_word(cell)}[ _]?\d+)"
        if len(cell) > 1 and cells.str.fullmatch(numbered, case=False).all():
            return True
    return False


def _heads_dates(cell: str, below: pd.Series) -> bool:
    """A fact may stand above a few others with dates, but hardly above many."""
    if re.search(r"\d", cell) or cell.lower() in NO_DATE:
        return False
    if re.fullmatch(TIME_WORDS, cell.lower()):
        return are_spelt(below, r".*\d.*")
    is_named = any(re.fullmatch(EVENT_WORDS, part) for part in name_parts(cell))
    return (is_named or len(below) >= 10) and are_spelt(below, DATE)


def named_roles(grid: Grid, choice: Choice) -> Roles:
    """Returns the roles that the user chose, and those that the header's usual names give."""
    roles = choice.roles(grid)
    free = [column for column in choice.free(grid) if grid.words[column]]
    if not all(end in roles for end in ENDS):
        roles |= _ends(grid, choice, free, roles)
    if "relation" not in roles and not choice.listed:
        roles |= _relation(grid, choice, free, roles)
    for end, (role, endings) in product(ENDS, [("type", ["type"]), ("label", NAME_ENDINGS)]):
        if end in roles and f"{end}_{role}" not in roles:
            words = {
                stem + e for stem in (_stem(grid.words[roles[end]]), end) if stem for e in endings
            }
            fitting = [i for i in free if grid.words[i] in words and i not in roles.values()]
            if role == "type" or len(fitting) == 1:  # A doubt about labels changes no fact.
                roles |= choice.the_one(grid, f"{end}_{role}", fitting)
    return roles


def _stem(word: str) -> str:
    """``source`` for ``sourceid``."""
    return re.sub(f"(?<=.)({'|'.join(ID_ENDINGS + NAME_ENDINGS)})$", "", word, count=1)


def _ends(grid: Grid, choice: Choice, free: list[int], chosen: Roles) -> Roles:
    wanted = [end for end in ENDS if end not in chosen]
    columns = {end: [i for i in free if grid.words[i] in END_WORDS[end]] for end in wanted}
    stems = {_stem(grid.words[i]) for fitting in columns.values() for i in fitting}
    stems |= {_stem(grid.words[chosen[end]]) for end in ENDS if end in chosen}
    # A pair goes first: beside subject and object, "source" is where a fact is from.
    pairs = [pair for pair in STEMS if set(pair) <= stems]
    pairs = [pair for pair in pairs if STEMS[pair] in grid.words] or pairs
    roles: Roles = {}
    for end, fitting in columns.items():
        if pairs:
            fitting = [i for i in fitting if any(_stem(grid.words[i]) in pair for pair in pairs)]
        ids = [i for i in fitting if not grid.words[i].endswith(NAME_ENDINGS)] or fitting
        roles |= choice.the_one(grid, end, _finest(grid, ids))
    return roles


def _finest(grid: Grid, columns: list[int]) -> list[int]:
    """Of several ids of one end, such as ``x_id`` and ``x_index``, one that fixes the others."""
    words = {grid.words[i]: i for i in columns}
    stems = set(map(_stem, words))
    if len(columns) < 2 or len(words) < len(columns) or len(stems) > 1:
        return columns
    stem = stems.pop()
    kind = [i for i, word in enumerate(grid.words) if word == f"{stem}type"]
    for column in (words[stem + ending] for ending in ID_ENDINGS if stem + ending in words):
        if all(grid.determines([column, *kind], other) for other in columns):
            return [column]
    return columns


def _relation(grid: Grid, choice: Choice, free: list[int], ends: Roles) -> Roles:
    free = [i for i in free if i not in ends.values()]
    fitting = [i for i in free if grid.words[i] in RELATIONS]
    vague = [i for i in free if grid.words[i] in VAGUE_RELATIONS and _may_be_relations(grid, i)]
    own = STEMS.get(tuple(_stem(grid.words[ends[end]]) for end in ENDS if end in ends))  # type: ignore[arg-type]
    fitting = fitting or vague
    fitting = [i for i in fitting if grid.words[i] == own] or fitting
    # Columns that stand for each other, as an id and a name do, give the same graph.
    if len(fitting) > 1 and not vague:
        fitting.sort(key=lambda i: RELATIONS.index(grid.words[i]))
        if all(grid.determines([i], j) for i, j in product(fitting, repeat=2)):
            fitting = fitting[:1]
    return choice.the_one(grid, "relation", fitting)


def _may_be_relations(grid: Grid, column: int) -> bool:
    """A label may say true or false, and Gephi's type says whether an edge is directed."""
    if grid.words[column] == "label" and is_yes_no(grid, column):
        return False
    return not grid.sample[column].str.fullmatch("((un)?directed)?", case=False).all()
