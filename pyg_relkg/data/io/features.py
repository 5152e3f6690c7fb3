"""Reads a table of node features."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from pyg_relkg._utils.text import clean, warn
from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.io.columns import ALL, Choice, Columns
from pyg_relkg.data.io.formats import Table, read_grid
from pyg_relkg.data.io.grid import NUMBER, Grid, first_true
from pyg_relkg.data.io.labels import COUNTER_WORDS, ENTITY_WORDS, TYPE_WORDS, with_entity_header
from pyg_relkg.data.io.summary import listed, not_used
from pyg_relkg.data.vocabulary import Vocabulary

ROLES = "entity", "type"
MISSING = "", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"
TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
GROUPED = r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"
DECIMAL_COMMA = rf"[+-]?\d*,\d+([eE][+-]?\d+)?|{GROUPED}"


def with_features(
    graph: KnowledgeGraph, source: Table, encoding: str = "utf-8", columns: Columns | None = None
) -> KnowledgeGraph:
    """Returns ``graph`` with the numbers of a table that has a row for each entity.

    What neither the table nor the graph has is NaN: see :func:`with_means`.
    """
    if isinstance(source, pd.DataFrame) and source.index.inferred_type == "string":
        source = source.reset_index(allow_duplicates=True)
    choice = Choice.parse(columns, "--feature-columns", [ROLES[:1], ROLES], ROLES)
    known = {*graph.names, *graph.labels}
    grid = with_entity_header(choice.with_header(read_grid(source, encoding)), known, classes=False)
    roles = _roles(grid, choice, known)
    others = [i for i in choice.free(grid) if i not in roles.values()]
    grid = _without_thousands_points(grid, others)
    numbers = {i: column for i in others if (column := _numbers(grid, i)) is not None}
    if all(np.isnan(column).all() for column in numbers.values()):
        raise ValueError(f"{grid.source} has no column of numbers beside that of the entities")

    table, node = pd.DataFrame(numbers), _entities(grid, roles, graph, choice)
    features, names = dict(graph.features), dict(graph.feature_names)
    for number in graph.node_type[node[node >= 0]].unique().tolist():
        kind, rows = list(graph.entities)[number], (node >= 0) & (graph.node_type[node] == number)
        own = table[rows.numpy()]
        if not (places := _columns_of_type(grid, own, graph, kind)):
            continue
        if kind not in features and grid.header:
            names[kind] = [grid.header[i] for i in places]
        blank = torch.full((len(graph.entities[kind]), len(places)), torch.nan)
        features[kind] = features.get(kind, blank).float().clone()
        features[kind][node[rows] - graph.starts[kind]] = torch.tensor(
            own[places].to_numpy().copy()
        )
    features = {kind: features[kind] for kind in graph.entities if kind in features}
    unused = not_used(
        columns=[grid.title(i) for i in others if i not in numbers and i in grid.filled]
    )
    count, found = int(table.notna().any().sum()), int((node >= 0).sum())
    told = f"Read {count} features of {found:,} entities from {grid.source}"
    origin = ". ".join(filter(None, [graph.origin, told + unused]))
    return replace(graph, features=features, feature_names=names, origin=origin)


def _columns_of_type(grid: Grid, rows: pd.DataFrame, graph: KnowledgeGraph, kind: str) -> list[int]:
    """Those with the names of the type's features, if it has any. Else those that its rows fill."""
    places = list(map(int, rows.columns))
    if (wanted := graph.feature_names.get(kind)) and grid.header:
        if [grid.header[i] for i in places] == wanted:  # Even if names repeat.
            return places
        by_name = {grid.header[i].casefold(): i for i in places}
        if missing := [name for name in wanted if name.casefold() not in by_name]:
            raise ValueError(f"{grid.source} lacks these features of {kind}: {listed(missing)}")
        return [by_name[name.casefold()] for name in wanted]
    filled = [i for i in places if rows[i].notna().any()]
    if kind not in graph.features or len(filled) == (count := graph.features[kind].size(1)):
        return filled
    if rows.shape[1] != count:
        raise ValueError(
            f"Expected {count} features for {kind} (got {len(filled)} in {grid.source})"
        )
    return places


def with_means(graph: KnowledgeGraph) -> KnowledgeGraph:
    """Returns ``graph`` with each missing feature replaced by the mean of its column."""
    features = dict(graph.features)
    for kind, x in graph.features.items():
        if lacking := int(x.isnan().any(1).sum()):
            warn(
                f"{lacking:,} of the {len(x):,} entities of type {kind} lack some features, and "
                "get the mean of the others"
            )
            features[kind] = x.where(~x.isnan(), x.nanmean(0).nan_to_num())
    return replace(graph, features=features)


def _roles(grid: Grid, choice: Choice, known: set[str]) -> dict[str, int]:
    roles = choice.roles(grid)
    free = [i for i in choice.free(grid) if i in grid.filled]
    if "type" not in roles and not choice.constants:
        roles |= choice.the_one(
            grid, "type", [i for i in free if re.fullmatch(TYPE_WORDS, grid.words[i])]
        )
    if "entity" not in roles:
        names = {i: grid.sample[i].map(clean) for i in free if i not in roles.values()}
        hits = {i: len(known.intersection(cells.unique())) for i, cells in names.items()}
        if (most := max(hits.values(), default=0)) == 0:
            line = grid.first_line
            raise grid.error(
                line, f"no column names entities of the graph (got {grid.shown(line)})"
            )
        # Where names are numbers, a feature or an index may look like them.
        fitting = [i for i in hits if 2 * hits[i] > most]
        fitting = [i for i in fitting if not _is_index(grid, i)] or fitting
        named = [i for i in fitting if re.fullmatch(ENTITY_WORDS, grid.words[i])]
        roles["entity"] = (named or fitting)[0]
    return roles


def _is_index(grid: Grid, column: int) -> bool:
    return bool(grid.header and re.fullmatch(COUNTER_WORDS, grid.words[column]))


def _without_thousands_points(grid: Grid, columns: list[int]) -> Grid:
    """In a table with decimal commas, ``1.250`` is 1250."""

    def marked(column: int, mark: str, pattern: str) -> bool:
        """Whether some cells have the mark, and all that have it fit the pattern."""
        cells = grid.cells[column]
        cells = cells[cells.str.contains(mark)]
        return len(cells) > 0 and bool(cells.str.fullmatch(f"({pattern})").all())

    columns = [i for i in columns if i not in grid.not_text]
    if not any(marked(i, r",|\..*\.", DECIMAL_COMMA) for i in columns):
        return grid
    grouped = [i for i in columns if marked(i, r"\.", GROUPED)]
    if grouped and any(marked(i, r"\.", NUMBER) for i in columns if i not in grouped):
        cells = grid.cells[grouped[0]]
        line = first_true(cells.str.contains(".", regex=False))
        raise _unclear_mark(grid, line, grouped[0], "point")
    table = grid.cells.copy(deep=False)
    for column in grouped:
        # A point beside a comma leaves no doubt about that comma either.
        table[column] = table[column].str.replace(".", "", regex=False).str.replace(",", ".")
    return replace(grid, cells=table)


def _unclear_mark(grid: Grid, line: int, column: int, mark: str) -> ValueError:
    return grid.error(
        line,
        f"the {mark} of {grid.cells[column][line]!r} in column {grid.title(column)} could mark "
        "decimals or thousands. Write decimals with a point, and thousands without a mark",
    )


def _numbers(grid: Grid, column: int) -> np.ndarray | None:
    """The column as floats, or ``None`` if it holds text or numbers the rows."""
    if _is_index(grid, column) and (not grid.header[column] or grid.counts_rows(column)):
        return None
    cells = grid.cells[column].str.lower().replace(TRUTH)
    is_given = ~cells.isin(MISSING)
    text = cells.where(is_given).str.replace(r"^([^.,]*),([^.,]*)$", r"\1.\2", regex=True)
    values = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    is_number = np.abs(values) < 2.0**128 - 2.0**103  # It rounds to a finite float32.
    if is_given.any() and 2 * is_number.sum() <= is_given.sum():
        return None
    if (is_wrong := is_given & ~is_number).any():
        line = first_true(is_wrong)
        found = grid.cells[column][line][:60]
        raise grid.error(line, f"expected a number in column {grid.title(column)} (got {found!r})")
    with_comma = cells[cells.str.contains(",", regex=False)]
    if len(with_comma) > 0 and with_comma.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all():
        raise _unclear_mark(grid, int(with_comma.index[0]), column, "comma")
    return values.astype(np.float32)


def _entities(
    grid: Grid, roles: dict[str, int], graph: KnowledgeGraph, choice: Choice
) -> torch.Tensor:
    """The entity of each row, or -1 if the graph lacks it."""
    frame, vocabulary = grid.select(roles, optional=True), Vocabulary(graph)
    frame = frame.assign(**choice.constants)
    kinds = frame["type"] if "type" in frame and graph.is_typed else [""] * len(frame)
    node, first_lines = [], dict[int, int]()
    for line, name, kind in zip(frame.index, frame["entity"], kinds, strict=True):
        entity, *others = vocabulary.candidates(name, kind) or [-1]
        if others:
            way = f"Add a column 'type', or pass {choice.advice(f'type={ALL}TYPE')}"
            raise grid.error(line, f"several entities are called {name!r}. {way}")
        first = first_lines.setdefault(entity, line)
        if entity >= 0 and first != line and grid.row(first) != grid.row(line):
            raise grid.error(line, f"{name!r} has other features further up")
        node.append(entity)
    return torch.tensor(node)
