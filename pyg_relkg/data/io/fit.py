"""Holds a reading of a table against its data."""

from pyg_relkg.data.io.columns import Choice
from pyg_relkg.data.io.grid import Grid, Roles
from pyg_relkg.data.io.header import PLAIN_RELATIONS, ROLES

FEWER = 3
"""A column has few names if each of the two ends has this many times as many."""
MANY = 10
"""Fewer relations than this are never too many."""
SYNTAX = r"""'.*'|`.*`|".*[^"]|[^"].*"|.*(\s\.|[;,]|\\\\)"""


def check_relations(grid: Grid, roles: Roles, choice: Choice) -> None:
    """Relations are few and are not entities. Raises if another reading fits that rule better."""
    if "relation" not in roles:
        return
    usual = [roles[role] for role in ROLES[:3]]
    unused = [i for i in choice.free(grid) if i in grid.filled and i not in roles.values()]
    names = _Names(grid, [*usual, *unused])
    if "relation" not in choice.columns and (better := _better_columns(names, usual, unused)):
        problem = f"{grid.title(usual[1])} does not look like relations, which are few and are "
        problem += "not entities"
    elif "head" not in choice.columns and (better := _better_heads(names, usual, unused)):
        problem = f"{grid.title(usual[0])} may say where the facts are from"
    else:
        return
    raise ValueError(
        f"{grid.source}: column {problem}. Pass {choice.advice(grid.titles(better))}, or "
        f"{choice.advice(grid.titles(usual))} to read it so all the same"
    )


class _Names:
    """The distinct names of some columns."""

    def __init__(self, grid: Grid, columns: list[int]) -> None:
        self.grid = grid
        self.of = {column: set(grid.sample[column].unique()) for column in columns}

    def count(self, column: int) -> int:
        return len(self.of[column])

    def are_few(self, column: int, *ends: int) -> bool:
        return all(FEWER * self.count(column) <= self.count(end) for end in ends)

    def are_entities(self, column: int, *ends: int) -> bool:
        shared = self.of[column] & set().union(*(self.of[end] for end in ends))
        return 2 * len(shared) > self.count(column)


def _better_columns(names: _Names, usual: list[int], unused: list[int]) -> list[int]:
    """Head, relation and tail as the data suggests them; two columns for an edge list; or none."""
    grid, (head, relation, tail) = names.grid, usual
    count, is_plain = names.count(relation), grid.words[relation] in PLAIN_RELATIONS

    # Do the relations break the rule?
    # Ids of relations and of entities both count from 0, so a few shared numbers say nothing.
    as_entities = names.are_entities(relation, head, tail)
    as_entities &= count >= MANY or not grid.is_numeric(relation)
    hardly_recur = count >= MANY and 2 * count > len(grid.sample)
    too_many = hardly_recur or (count >= MANY and not is_plain)
    if names.are_few(relation, head, tail) or not (as_entities or too_many):
        return []

    # Does one of the ends keep it, or a column that was not used?
    for other, ends in (tail, (head, relation)), (head, (relation, tail)):
        stands_apart = not names.are_entities(other, *ends)
        if names.are_few(other, *ends) and (stands_apart or grid.is_numeric(other)):
            return [ends[0], other, ends[1]]
        if as_entities and stands_apart and names.count(other) < min(count, MANY):
            return [ends[0], other, ends[1]]
    if as_entities or hardly_recur:
        for other in unused:
            if names.count(other) > 1 and names.are_few(other, head, tail, relation):
                return [head, other, tail]

    # Is it an edge list, with row numbers before its ends or a measure after or between them?
    if is_plain:
        return []
    if grid.counts_rows(head):
        return [relation, tail]
    is_measure = not names.are_entities(tail, head, relation)
    if is_measure and (as_entities or grid.is_numeric(tail)) and not names.are_few(relation, head):
        return [head, relation]
    if hardly_recur and (grid.header or grid.is_numeric(relation)):
        return [head, tail]
    return []


def _better_heads(names: _Names, usual: list[int], unused: list[int]) -> list[int]:
    """A "source" with a few names of its own may be a database, as in drug, target, source."""
    grid, (head, relation, tail) = names.grid, usual
    if grid.words[head] != "source" or names.are_entities(head, tail):
        return []
    for other in unused:
        could_be_heads = other < head or names.are_entities(other, tail)
        is_row_id = names.count(other) == len(grid.sample)
        if could_be_heads and not is_row_id and names.are_few(head, other, tail):
            return [other, relation, tail]
    return []


def check_syntax(grid: Grid, roles: Roles) -> None:
    """Raises if nearly all names of a column keep brackets or marks of some other format."""
    for role in (role for role in ROLES[:3] if role in roles):
        if len(names := grid.sample[roles[role]].head(1000)) >= 3:
            is_open = names.str.count(r"[(\[{]") != names.str.count(r"[)\]}]")
            if (is_open | names.str.fullmatch(SYNTAX)).mean() >= 0.9:
                raise ValueError(
                    f"{grid.source} does not look like a table: its {role}s, such as "
                    f"{names.iloc[-1][:60]!r}, hold the syntax of another format. Give the file "
                    "that format's suffix, or pass --sep to read it as a table all the same"
                )
