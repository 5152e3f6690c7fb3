"""Tables of queries, and tables that give entities a label."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from pyg_relkg.data.columns import HEADER_ROWS, ROLES, header_word, usual_columns
from pyg_relkg.data.grid import Grid, first_true, read_grid
from pyg_relkg.text import clean, unknown

Table = str | Path | pd.DataFrame
CLASS_WORDS = ("label", "class", "category", "target")
NAME_WORDS = ("label", "name", "title", "symbol")


def read_queries(
    source: Table, is_name: Callable[[str], bool], encoding: str = "utf-8"
) -> tuple[pd.DataFrame, Grid]:
    """Rows of head, relation, tail and their types.

    What is asked for is empty, or ``?`` unless that is a name in the graph.
    """
    grid = read_grid(source, 2, encoding)
    for line in grid.cells.index[: 1 if grid.has_names else HEADER_ROWS]:
        row = grid.row(line)
        found = usual_columns(row, grid, line)
        named = sum(role in found for role in ROLES[:3])
        if named == 3 or (named == 2 and (grid.has_names or _is_header(row, found))):
            grid.skip_title(line, [found[role] for role in ROLES[:3] if role in found])
            body = grid.below(line)
            frame = body.select(found, optional=True)
            for i in set(range(len(row))) - set(found.values()) if named == 2 else ():
                if row[i] and body.cells[i].iloc[:100].map(is_name).mean() > 0.5:
                    raise grid.error(
                        line, f"call the column {row[i]!r} head, relation or tail, or remove it"
                    )
            break
    else:
        if grid.has_names or (grid.cells.iloc[:, 3:] != "").any(axis=None):
            first = int(grid.cells.index[0])
            raise grid.error(first, f"expected head, relation, tail (got {grid.shown(first)})")
        frame = grid.select(
            dict(zip(ROLES[:3], range(grid.cells.shape[1]), strict=False)), optional=True
        )
    frame = frame.reindex(columns=list(ROLES), fill_value="")
    if is_name("?"):
        return frame, grid
    asked = (frame[list(ROLES[:3])] != "").all(axis=1).to_numpy(bool)[:, None] & (frame == "?")
    return frame.mask(asked, ""), grid


def _is_header(row: list[str], found: dict[str, int]) -> bool:
    """Two usual names could be a query about an entity called "target"; these could not."""
    words = {header_word(row[column]) for column in found.values()}
    return bool(words & {"relation", "predicate"}) or sum(map(bool, row)) == len(found)


def read_labels(
    source: Table | dict, names: list[str], encoding: str = "utf-8", classes: bool = True
) -> pd.DataFrame:
    """Columns entity and label, and type if the table has one.

    The entities' column is the one that holds the graph's ``names``, whatever it is called.
    If the labels are readable names and not ``classes``, rows about other entities and rows
    without a label are passed over.
    """
    if isinstance(source, dict | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["entity", "label"], dtype=object)
    grid, known = read_grid(source, 2, encoding), set(names)
    cells = grid.cells.map(clean)
    hits = cells.apply(lambda column: column.map(known.__contains__)).astype(bool)
    if grid.has_names:
        hits.iloc[0] = False
    # Counting distinct names keeps a column of classes, which may be entities too, from winning.
    found = pd.Series({i: cells[i][hits[i]].nunique() for i in cells.columns})
    if found.max() == 0:
        line = int(cells.index[min(1, len(cells) - 1)])
        raise grid.error(line, f"no column names entities of the graph (got {grid.shown(line)})")
    entity, header = first_true(found == found.max()), None
    start = first_true(hits[entity])
    for line in cells.loc[: start - 1].index[:HEADER_ROWS]:
        words = [header_word(cell) for cell in cells.loc[line]]
        if sum(map(bool, words)) > 1 and header is None and _names_columns(cells, line, words):
            header = line
    if grid.has_names:
        header = int(cells.index[0])
    elif header is not None and classes:
        above, below = cells.loc[: header - 1], cells.loc[header:]
        if any((above[i].isin(below[i]) & (above[i] != "")).any() for i in cells):
            header = None  # Those rows are data, so this one is a misspelt entity too.
        elif not {*CLASS_WORDS, "entity", "id"} & set(map(header_word, cells.loc[header])):
            grid.note(header, f"{grid.shown(header)} is taken as the header")

    words = [""] * cells.shape[1] if header is None else [header_word(c) for c in cells.loc[header]]
    body = grid if header is None else grid.below(header)
    for preferred in "entity", "node":
        entity = words.index(preferred) if preferred in words else entity
    others = [i for i in range(len(words)) if i != entity and (body.cells[i] != "").any()]
    others = [i for i in others if header is None or words[i]]
    kinds = [i for i in others if words[i] in ("type", "entitytype", "nodetype")]
    usual = (
        [i for i in others if words[i].startswith(w)]
        for w in (CLASS_WORDS if classes else NAME_WORDS)
    )
    unusual = [i for i in others if i not in kinds and not (classes and words[i] in NAME_WORDS)]
    fits = next(filter(None, usual), unusual or others)
    if len(fits) != 1:
        line = int(cells.index[0] if header is None else header)
        raise grid.error(line, f"expected one column called 'label' (got {grid.shown(line)})")
    columns = {"entity": entity, "label": fits[0]}
    if kinds and kinds[0] != fits[0]:
        columns["type"] = kinds[0]
    frame = body.select(columns, optional=not classes).map(clean)

    stranger = ~frame["entity"].map(known.__contains__).astype(bool)
    if classes and stranger.any():
        line = first_true(stranger)
        raise grid.error(line, str(unknown("entity", str(frame["entity"][line]), names)))
    frame = frame[~stranger & (frame["label"] != "")].drop_duplicates()
    if (twice := frame.drop(columns="label").duplicated()).any():
        line = first_true(twice)
        raise grid.error(line, f"{frame['entity'][line]!r} has another label further up")
    return frame


def _names_columns(cells: pd.DataFrame, line: int, words: list[str]) -> bool:
    """A header's cells do not come again, as the label of a misspelt entity would."""
    if {"entity", "node", "id"} & set(words):
        return True
    below = cells.loc[line + 1 :]
    return not any(cell and (below[i] == cell).any() for i, cell in cells.loc[line].items())
