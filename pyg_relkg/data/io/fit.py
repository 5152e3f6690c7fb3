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
    if "relation" not in roles or "relation" in choice.columns:
        return
    if better := _better_columns(grid, roles, choice.free(grid)):
        usual = grid.titles(roles[role] for role in ROLES[:3])
        raise ValueError(
            f"{grid.source}: column {grid.title(roles['relation'])} does not look like relations, "
            f"which are few and are not entities. Pass {choice.advice(grid.titles(better))}, or "
            f"{usual} to read it so all the same"
        )


def _better_columns(grid: Grid, roles: Roles, free: list[int]) -> list[int]:
    """Head, relation and tail as the data suggests them; two columns for an edge list; or none."""
    head, relation, tail = (roles[role] for role in ROLES[:3])
    names = {column: set(grid.sample[column].unique()) for column in {*free, head, relation, tail}}

    def are_few(column: int, *ends: int) -> bool:
        return all(FEWER * len(names[column]) <= len(names[end]) for end in ends)

    def are_entities(column: int, *ends: int) -> bool:
        shared = names[column] & set().union(*(names[end] for end in ends))
        return 2 * len(shared) > len(names[column])

    count, is_plain = len(names[relation]), grid.words[relation] in PLAIN_RELATIONS
    # Ids of relations and of entities both count from 0, so a few shared numbers say nothing.
    as_entities = are_entities(relation, head, tail)
    as_entities &= count >= MANY or not grid.is_numeric(relation)
    hardly_recur = count >= MANY and 2 * count > len(grid.sample)
    too_many = hardly_recur or (count >= MANY and not is_plain)
    if are_few(relation, head, tail) or not (as_entities or too_many):
        return []

    for other, ends in (tail, (head, relation)), (head, (relation, tail)):
        stands_apart = not are_entities(other, *ends)
        if are_few(other, *ends) and (stands_apart or grid.is_numeric(other)):
            return [ends[0], other, ends[1]]
        if as_entities and stands_apart and len(names[other]) < min(count, MANY):
            return [ends[0], other, ends[1]]
    if as_entities or hardly_recur:
        for other in sorted(set(free) - set(roles.values())):
            if len(names[other]) > 1 and are_few(other, head, tail, relation):
                return [head, other, tail]
    is_measure = not are_entities(tail, head, relation) and (as_entities or grid.is_numeric(tail))
    if is_measure and not are_few(relation, head) and not is_plain:
        return [head, relation]
    if hardly_recur and not is_plain and (grid.header or grid.is_numeric(relation)):
        return [head, tail]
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
