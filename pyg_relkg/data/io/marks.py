"""The columns that change what a row means: whether it is true, and which split it is in."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from pyg_relkg._utils.text import warn
from pyg_relkg.data.graph import SPLITS
from pyg_relkg.data.io.columns import Choice
from pyg_relkg.data.io.grid import NUMBER, Grid, Roles, first_true

MARKS = ("truth", "negated", "split")
YES = "1 + true t yes y pos positive correct valid affirmed wahr vrai verdadero"
NO = "0 -1 - false f no n neg negative incorrect invalid negated falsch faux falso"
"""The last three of each are how Excel saves TRUE and FALSE in German, French and Spanish."""
ANSWERS = dict.fromkeys(YES.split(), True) | dict.fromkeys(NO.split(), False)
NO_ANSWER = {"", "na", "n/a", "nan", "null", "none", "?", "unknown"}
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
NAMES = {
    "truth": "label|truth|(is)?(true|positive)",
    "negated": "negation|(is)?(negated|false|negative)",
}
CONFIDENCE = "confiden|^conf$|probab|^prob$|certainty|belief|plausib|likelihood|score"
WEIGHT = "weight|^w$|^sign$|strength|trust|polarity|rating"


def values(grid: Grid, column: int) -> set[str]:
    """The column's distinct cells as words, or just some of them if it has many."""
    for cells in grid.sample[column].head(1000), grid.cells[column]:
        if len(distinct := cells.unique()) > 2 * len(ANSWERS):
            break
    return set(map(_word, distinct[:100]))


def _word(cell: str) -> str:
    """Lower case, and one spelling for each number: ``1`` for ``+1``, ``1,0`` and ``1E+00``."""
    if re.fullmatch(NUMBER, cell):
        return f"{float(cell.replace(',', '.')):.15g}"
    return cell.lower()


def is_yes_no(grid: Grid, column: int) -> bool:
    answers = values(grid, column) - {""}
    return bool(answers) and answers <= ANSWERS.keys()


def find_split(grid: Grid, choice: Choice, free: list[int]) -> Roles:
    """Returns the column that is called split, or that holds the names of splits."""
    if "split" in choice.columns:
        return {}
    named = [i for i in free if grid.words[i] == "split"]
    by_values = (i for i in free if grid.sample[i].str.lower().isin(SPLIT_WORDS).mean() > 0.5)
    by_values = (i for i in by_values if "invalid" not in values(grid, i))
    return choice.the_one(grid, "split", named or by_values)


def find_marks(grid: Grid, choice: Choice, free: list[int]) -> Roles:
    """Returns the columns among ``free`` that mark rows. Any other yes or no is a doubt."""
    marks = find_split(grid, choice, free)
    free = [i for i in free if i not in marks.values() and not grid.counts_rows(i)]
    for role in NAMES.keys() - choice.columns.keys():
        named = [i for i in free if re.fullmatch(NAMES[role], grid.words[i])]
        marks |= choice.the_one(grid, role, (i for i in named if values(grid, i) & ANSWERS.keys()))
    free = [i for i in free if i not in marks.values()]
    # Without a header, a last column of 1 and -1 or 0 is the usual way to mark false triples.
    is_open = not grid.header and not {"truth", "negated"} & choice.columns.keys()
    if is_open and free == grid.filled[-1:] and is_yes_no(grid, free[0]):
        return marks | {"truth": free[0]}
    for column in free:
        seen = values(grid, column)
        if len(seen) > 1 and (said := seen - NO_ANSWER) and said <= {*ANSWERS, "not"}:
            ways = (f"{role}={grid.title(column)}" for role in ("truth", "negated", "ignore"))
            raise ValueError(
                f"{grid.source}: column {grid.title(column)} says yes or no for each row. Say "
                f"what that means with {choice.advice(*ways)}"
            )
    return marks


def check_measures(grid: Grid, roles: Roles, choice: Choice) -> None:
    """A row with no confidence, or with a weight below 0, may well say that its triple is false."""
    is_our_answer = {"score", "probability", "known"} <= set(grid.words)  # A score has any sign.
    if "truth" in roles or is_our_answer:
        return
    for column in (i for i in choice.free(grid) if i in grid.filled and i not in roles.values()):
        is_weight = re.search(WEIGHT, grid.words[column])
        if grid.header and not (is_weight or re.search(CONFIDENCE, grid.words[column])):
            continue
        amounts = _amounts(grid, column)
        if not (amounts > 0).any() or not (amounts <= 0).any():
            continue
        if not grid.header and (amounts.abs() > 1).any():  # Only shares are known without a name.
            continue
        title, line = grid.title(column), first_true(amounts <= 0)
        doubt = grid.error(
            line,
            f"column {title} is 0 or less here, as in {int((amounts <= 0).sum()):,} rows in all. "
            f"Pass {choice.advice(f'truth={title}')} if those are no facts, or "
            f"{choice.advice(f'ignore={title}')} if they are",
        )
        if not is_weight or (amounts < 0).any():
            raise doubt
        warn(f"{doubt}. They are read as facts")  # Scales begin at 0.


def _amounts(grid: Grid, column: int) -> pd.Series:
    """The column's numbers, with NaN where a row has none."""
    cells = grid.cells[column].str.replace(r" ?%$", "", regex=True)
    cells = cells.str.replace("\N{MINUS SIGN}", "-", regex=False)
    return cells.where(cells.str.fullmatch(NUMBER), "nan").str.replace(",", ".").astype("float64")


def _is_true(grid: Grid, column: int, choice: Choice) -> np.ndarray:
    """A measure that the user chose is true above 0. Codes such as 1 and 2 are no measure."""
    if "truth" in choice.columns and not values(grid, column) <= ANSWERS.keys():
        amounts = _amounts(grid, column)
        is_named = re.search(f"{CONFIDENCE}|{WEIGHT}", grid.words[column])
        if is_named or ((amounts < 0) | (amounts % 1 > 0)).any():
            rest = replace(grid, cells=grid.cells[amounts.isna()])
            _decoded(rest, column, dict.fromkeys([*NO_ANSWER, "#n/a", "-"]), "a number", choice)
            return ~(amounts <= 0).to_numpy()
    return _decoded(grid, column, ANSWERS, "true or false", choice)


def true_rows(grid: Grid, roles: Roles, choice: Choice) -> np.ndarray | None:
    """Returns whether each row is a fact, or ``None`` if no column says."""
    verdicts = []
    if "truth" in roles:
        verdicts.append(_is_true(grid, roles["truth"], choice))
    if "negated" in roles:
        negates = ANSWERS | {"": False, "not": True, "negated": True, "affirmed": False}
        meaning = {word: not said for word, said in negates.items()}
        verdicts.append(_decoded(grid, roles["negated"], meaning, "true or false", choice))
    return np.logical_and.reduce(verdicts) if verdicts else None


def row_splits(grid: Grid, roles: Roles, choice: Choice) -> np.ndarray | None:
    """Returns each row's position in ``SPLITS``, or ``None`` if no column says."""
    if "split" not in roles:
        return None
    meaning = {word: SPLITS.index(split) for word, split in SPLIT_WORDS.items()}
    return _decoded(grid, roles["split"], meaning, "train, valid or test", choice)


def _decoded(grid: Grid, column: int, meaning: dict, expected: str, choice: Choice) -> np.ndarray:
    codes, cells = pd.factorize(grid.cells[column])
    if (odd := next((cell for cell in cells if _word(cell) not in meaning), None)) is not None:
        line, title = first_true(grid.cells[column] == odd), grid.title(column)
        raise grid.error(
            line,
            f"expected {expected} in column {title} (got {odd!r}). If it means "
            f"something else, pass {choice.advice(f'ignore={title}')}",
        )
    return np.array([meaning[_word(cell)] for cell in cells])[codes]
