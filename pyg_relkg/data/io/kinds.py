"""The node types that hold for a whole column."""

import re

from pyg_relkg._utils.text import warn
from pyg_relkg.data.graph import UNTYPED
from pyg_relkg.data.io.columns import ALL, Choice
from pyg_relkg.data.io.grid import Grid, Roles, name_parts
from pyg_relkg.data.io.header import END_WORDS, ENDS, STEMS

ID_SPACE = r":(?:START|END)_ID\((.+)\)$"
ID_WORDS = ("id", "idx", "index", "key", "no", "nr")
PLACE_WORDS = {*(word for pair in STEMS for word in pair), "parent", "child", "left", "right"}
PLACE_WORDS |= {"dest", "tgt", "first", "second", "other", "node", "entity", "row", "col"}


def column_types(grid: Grid, roles: Roles, choice: Choice) -> dict[str, str]:
    """Returns the types that the user gave, or else Neo4j's id spaces, by role."""
    names = [grid.header[roles[end]] if grid.header else "" for end in ENDS]
    spaces = [re.search(ID_SPACE, name) for name in names]
    types = {
        f"{end}_type": space[1].strip() if space else UNTYPED
        for end, space in zip(ENDS, spaces, strict=True)
        if any(spaces) and f"{end}_type" not in roles
    }
    types |= choice.constants
    given = [role for role in ("head_type", "tail_type") if role in roles or role in types]
    if len(given) == 1:
        kind = "type column" if given[0] in roles else "type"
        title = grid.title(roles[given[0]]) if given[0] in roles else types[given[0]]
        ignoring = f", or pass {choice.advice(f'ignore={title}')}" if given[0] in roles else ""
        raise ValueError(
            f"{grid.source} has the {kind} {title}, but not the other end's. Name that with "
            f"head_type= or tail_type= in --columns, as a column or as {ALL}TYPE{ignoring}"
        )
    if not given:
        _check_one_kind(grid, [roles[end] for end in ENDS], names, choice)
    return types


def _check_one_kind(grid: Grid, ends: list[int], names: list[str], choice: Choice) -> None:
    """Each table of a database numbers its own rows, so user 20 is seldom item 20."""
    parts = [name_parts(name) for name in names]
    kinds = [_kind(words) for words in parts]
    is_usual = all(grid.words[i] in END_WORDS[end] for i, end in zip(ends, ENDS, strict=True))
    stems = [re.sub("id$", "", grid.words[i]) for i in ends]
    if is_usual or kinds[0] == kinds[1] or not all(stems) or not all(map(grid.is_numeric, ends)):
        return
    heads, tails = (grid.cells[i].drop_duplicates() for i in ends)
    if (shared := heads[heads.isin(tails)]).empty:
        return
    head, tail = (kind or stem for kind, stem in zip(kinds, stems, strict=True))
    apart, alike = (
        choice.advice(f"head_type={ALL}{first},tail_type={ALL}{second}")
        for first, second in ((head, tail), (UNTYPED, UNTYPED))
    )
    doubt = (
        f"{grid.source}: columns {names[0]} and {names[1]} share ids, such as {shared.iloc[0]}. "
        f"Pass {apart} if they are two kinds of things, or {alike} if they are one"
    )
    are_ids = all(grid.words[i].endswith(ID_WORDS[:3]) for i in ends)
    are_akin = head[:3] == tail[:3]  # As follower and followee are.
    if are_ids and not are_akin and not choice.columns.keys() >= set(ENDS):
        raise ValueError(doubt)
    warn(f"{doubt}. They are read as one kind")


def _kind(words: list[str]) -> str:
    """``user`` for ``source_user_id``, ``userid`` and ``User2``."""
    words = [re.sub("(?<=...)id$", "", word) for word in words if word not in ID_WORDS]
    return "_".join(word for word in words if len(word) > 1 and word not in PLACE_WORDS)
