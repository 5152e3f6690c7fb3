"""The columns that say when a fact held, which are neither its ends nor its relation."""

import re
from dataclasses import replace

import pandas as pd

from pyg_relkg.data.io.columns import Choice
from pyg_relkg.data.io.dates import ANY_YEAR, DATE, EVENT_WORDS, STAMP, TIME_WORDS, YEAR, are_spelt
from pyg_relkg.data.io.fit import FEWER, MANY
from pyg_relkg.data.io.grid import Grid, name_parts
from pyg_relkg.data.io.header import END_WORDS, LINK_WORDS, RELATIONS

NAMED_SHARE = 0.8
"""Under a name that suits times, more cells may be like "c. 1900"."""
SPANS = ("from", "to"), ("start", "end")
"""These name the two ends of a fact, or of a span of time."""
DATED_RELATIONS = f"{EVENT_WORDS}|on|inception|due|deadline"


def without_times(grid: Grid, choice: Choice) -> Choice:
    """Returns ``choice`` with the times out of the way, or raises if the rest is in doubt."""
    free = [i for i in choice.free(grid) if i in grid.filled]
    times = [i for i in free if not _has_a_role(grid, i) and _is_time(grid, i)]
    times += _span_of_years(grid, [i for i in free if i not in times])
    own = replace(choice, times=frozenset(times))
    if not times or {"head", "tail"} & choice.columns.keys():
        return own
    columns = sorted({*grid.without_index(free), *choice.roles(grid).values()})
    others = [i for i in columns if i not in times]
    if len(others) > 2 or {_end(grid, i) for i in others} >= END_WORDS.keys():
        return own

    if len(columns) < 2:
        return choice
    # Two other columns are the ends, unless one is a relation that leads to dates.
    if len(others) == 2:
        middle = columns[1]
        if len(columns) > 3 or middle in times or not _may_be_relations(grid, middle, times[0]):
            return own
        if not grid.header and (_name_events(grid, middle) or grid.is_numeric(times[0])):
            return choice
    ends = f"{choice.advice(grid.titles(others))} to leave it out, or " if len(others) == 2 else ""
    raise ValueError(
        f"{grid.source}: column {grid.title(times[0])} holds dates, which are no entities unless "
        f"you say so. Pass {ends}{choice.advice(grid.titles(columns[:3]))} to read it all the same"
    )


def unnamed_beside_times(grid: Grid, choice: Choice, columns: list[int]) -> ValueError:
    """Beside a time, a third column is as often an amount or a row's id as it is a relation."""
    recurring = [i for i in columns if not grid.sample[i].is_unique]
    columns = recurring if len(recurring) > 1 else columns
    ways = [columns[:3]] if len(columns) > 2 else []
    ways += [columns[:2]] if grid.words[columns[1]] not in RELATIONS or not ways else []
    return ValueError(
        f"{grid.source}: column {grid.title(min(choice.times))} holds dates, and no header says "
        "which of the others are head, relation and tail. Name those, or just the two ends, as in "
        f"{choice.advice(*map(grid.titles, ways))}"
    )


def _end(grid: Grid, column: int) -> str | None:
    return next((end for end, words in END_WORDS.items() if grid.words[column] in words), None)


def _has_a_role(grid: Grid, column: int) -> bool:
    """A header that calls dates the tail or the object is followed."""
    word = grid.words[column]
    if word == "t":
        return "h" in grid.words
    return not any(word in span for span in SPANS) and bool(_end(grid, column) or word in RELATIONS)


def _is_time(grid: Grid, column: int) -> bool:
    cells = grid.sample[column]
    if are_spelt(cells, DATE):
        return True
    if _is_called(grid, column, EVENT_WORDS) and are_spelt(cells, DATE, NAMED_SHARE):
        return True
    if _is_called(grid, column, TIME_WORDS):  # In whatever spelling.
        return bool(cells[cells != ""].str.contains(r"\d").mean() > 0.5)
    # Numbers that look like times are ids if the other columns have such ids too.
    named = [i for i in grid.filled if _is_called(grid, i, f"{EVENT_WORDS}|t")]
    others = [i for i in grid.filled if i != column and i not in named]
    if grid.header:
        if column not in named or len(others) < 2 or any(grid.words[column] in s for s in SPANS):
            return False
    elif grid.filled[2:] != [column]:
        return False
    elif are_spelt(cells, YEAR):
        has_few = FEWER * grid.sample[others[1]].nunique() <= cells.nunique()
        return not (has_few or any(map(grid.is_numeric, others)))
    return any(
        are_spelt(cells, spelling) and not any(are_spelt(grid.sample[i], spelling) for i in others)
        for spelling in ([STAMP, ANY_YEAR] if grid.header else [STAMP])
    )


def _is_called(grid: Grid, column: int, words: str) -> bool:
    """By the last word of its name: order_date is a date, and date_id is an id."""
    return bool(grid.header and re.fullmatch(words, "".join(name_parts(grid.header[column])[-1:])))


def _span_of_years(grid: Grid, free: list[int]) -> list[int]:
    """From and to, if they hold years, in order or after two columns that could be the ends."""
    for span in SPANS:
        pair = [i for word in span for i in free if grid.words[i] == word]
        others = [i for i in free if i not in pair and grid.words[i] not in RELATIONS]
        if len(pair) != 2 or len(ends := grid.without_index(others)) < 2:
            continue
        if all(are_spelt(grid.sample[i], f"{ANY_YEAR}|{STAMP}|{DATE}", NAMED_SHARE) for i in pair):
            first, last = (pd.to_numeric(grid.sample[i], errors="coerce") for i in pair)
            if (first > last).mean() <= 0.05 or ends[1] < min(pair):
                return pair
    return []


def _may_be_relations(grid: Grid, column: int, time: int) -> bool:
    """Relations that lead to dates are a few words that come again, unlike goods."""
    if grid.words[column] in (*RELATIONS, *LINK_WORDS) or _name_events(grid, column):
        return True
    names = grid.sample[column].drop_duplicates()
    if grid.header or len(names) >= MANY or 2 * len(names) > max(4, len(grid.sample)):
        return False
    return grid.is_numeric(time) or not names.str.contains(r"\d").all()


def _name_events(grid: Grid, column: int) -> bool:
    """Whether most cells are like born_on, dateOfBirth or Wikidata's P569."""

    def is_event(name: str) -> bool:
        parts = name_parts(name)
        is_property = re.search(r"(^|[/:])P5[6-8]\d$", name)
        return bool(is_property or any(re.fullmatch(DATED_RELATIONS, part) for part in parts))

    return bool(grid.sample[column].head(1000).map(is_event).mean() > 0.5)
