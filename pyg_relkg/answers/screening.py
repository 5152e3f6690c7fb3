"""Answers a user's table of queries or candidates, and keeps the table's own columns."""

from typing import Any

import numpy as np
import pandas as pd

from pyg_relkg.answers.predictor import Answer, Predictor
from pyg_relkg.answers.queries import Names, answer_queries
from pyg_relkg.data.io.columns import Columns
from pyg_relkg.data.io.formats import Table
from pyg_relkg.data.io.grid import first_true
from pyg_relkg.data.io.queries import QueryTable, read_queries
from pyg_relkg.data.vocabulary import Vocabulary

MAX_NAMED = 1000


def read_table(
    vocabulary: Vocabulary, source: Table, encoding: str, columns: Columns | None, whole: bool
) -> QueryTable:
    """With ``whole``, every row must be a whole triple."""
    table = read_queries(source, vocabulary.__contains__, encoding, columns)
    if whole and (blank := (table.frame.iloc[:, :3] == "").any(axis=1)).any():
        raise table.grid.error(first_true(blank), "expected a head, a relation and a tail")
    return table


def answer_table(
    predictor: Predictor, table: QueryTable, k: int, exclude_known: bool, skip_unknown: bool
) -> Answer:
    """Returns the answers. ``query`` counts the table's rows from 0, skipped ones too."""
    frame, grid, others = table
    is_skipped, skipping = _has_unknown(predictor.vocabulary, table, skip_unknown)
    kept = np.flatnonzero(~is_skipped)
    rows = Names(*(column.tolist() for _, column in frame.iloc[kept].items()))
    answers, notes = answer_queries(
        predictor, rows, k, exclude_known, lambda i, e: grid.error(frame.index[kept[i]], e)
    )
    answers["query"] = kept[answers["query"]]
    own = others.iloc[answers["query"]].reset_index(drop=True)
    taken = set(answers.columns)
    own.columns = pd.Index([_free_name(str(name), taken) for name in own.columns], dtype=object)
    return Answer(pd.concat([answers, own], axis=1) if own.shape[1] else answers, skipping + notes)


def _free_name(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_given"
    taken.add(name)
    return name


def _has_unknown(
    vocabulary: Vocabulary, table: QueryTable, skip: bool
) -> tuple[np.ndarray, list[str]]:
    """Marks the rows with a name that the run lacks, and adds a note. Raises unless ``skip``."""
    frame, grid, _ = table
    marks = np.zeros(len(frame), bool)
    missing: list[tuple[Any, ...]] = []  # The line, role, name and type of each.

    def exists(role: str, name: str, kind: str) -> object:
        return (
            vocabulary.has_relation(name)
            if role == "relation"
            else vocabulary.candidates(name, kind)
        )

    for role in "head", "relation", "tail":
        column = frame.reindex(columns=[role, f"{role}_type"], fill_value="")
        rows = list(zip(*(cells.tolist() for _, cells in column.items()), strict=True))
        if own := {row for row in set(rows) if row[0] and not exists(role, *row)}:
            marks |= (is_own := np.array([row in own for row in rows]))
            missing += [(frame.index[i], role, *rows[i]) for i in np.flatnonzero(is_own).tolist()]
    if not missing:
        return marks, []

    missing.sort()
    names = list(dict.fromkeys(name for _, _, name, _ in missing))
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    listed = ", ".join(repr(name[:200]) for name in names[:MAX_NAMED]) + more
    if skip:
        message = f"Skipped {int(marks.sum()):,} of {len(marks):,} rows for unknown names: {listed}"
        return marks, [message]
    line, role, name, kind = missing[0]
    try:
        vocabulary.relation(name) if role == "relation" else vocabulary.entity(name, kind)
    except ValueError as error:
        first = str(error) if str(error).endswith("?") else f"{error}."
    everyone = f" In all, {len(names):,} names are unknown: {listed}." if names[1:] else ""
    raise grid.error(line, f"{first}{everyone} Pass --skip-unknown to answer the other rows")
