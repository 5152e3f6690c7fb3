"""A table as a grid of trimmed text, in which every row knows its line."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pyg_relkg._utils.text import warn

TEXT = pd.StringDtype("pyarrow")
SAMPLE_ROWS = 20_000
IN_MEMORY = ("The table", "The list", "The array", "The tensor")
NUMBER = r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?"

Roles = dict[str, int]
"""The column of each role, such as ``{"head": 0, "relation": 1, "tail": 2}``."""


@dataclass(frozen=True)
class Grid:
    cells: pd.DataFrame
    """Columns count from 0, the index holds line numbers, and a missing cell is ``""``."""
    source: str
    unit: str = "line"
    header: tuple[str, ...] = ()
    """The name of each column, once a header is known."""
    not_text: frozenset[int] = frozenset()
    """The columns that held floats, dates, bytes or lists, whose original spelling is lost."""

    @property
    def is_file(self) -> bool:
        return self.source not in IN_MEMORY

    # Columns #################################################################################

    @cached_property
    def filled(self) -> list[int]:
        """The columns that hold anything."""
        return [i for i in range(self.cells.shape[1]) if (self.cells[i] != "").any()]

    @cached_property
    def words(self) -> list[str]:
        """Each column's name as :func:`header_word` gives it, or ``""`` without a header."""
        return [header_word(name) for name in self.header] or [""] * self.cells.shape[1]

    @cached_property
    def sample(self) -> pd.DataFrame:
        """Enough rows to judge a column by."""
        if len(self.cells) <= SAMPLE_ROWS:
            return self.cells
        rows = np.random.default_rng(0).choice(len(self.cells), SAMPLE_ROWS, replace=False)
        return self.cells.iloc[np.sort(rows)]

    def title(self, column: int) -> str:
        """How an option names the column: by its name if that is clear, or else by its number."""
        name = self.header[column] if self.header else ""
        is_clear = name and self.header.count(name) == 1 and not re.search(r"[,=]|^\d+$", name)
        return name if is_clear else str(column + 1)

    def titles(self, columns: Iterable[int]) -> str:
        return ",".join(map(self.title, columns))

    def is_numeric(self, column: int) -> bool:
        cells = self.sample[column]
        return bool(cells[cells != ""].str.fullmatch(NUMBER).all())

    def counts_rows(self, column: int) -> bool:
        """Whether the column holds 0, 1, 2... or 1, 2, 3..."""
        cells = self.cells[column]
        if list(cells.head(2)) not in (["0", "1"], ["1", "2"]) or not cells.str.isdecimal().all():
            return False
        return bool((pd.to_numeric(cells, errors="coerce").diff().iloc[1:] == 1).all())

    def without_index(self, columns: list[int]) -> list[int]:
        """The row numbers that pandas and R write have no name."""
        return [i for i in columns if not self.header or self.header[i] or not self.counts_rows(i)]

    def determines(self, keys: list[int], column: int) -> bool:
        """Whether rows that agree in ``keys`` also agree in ``column``."""
        distinct = self.cells[list({*keys, column})].drop_duplicates()
        return not distinct.duplicated(keys).any()

    def select(self, roles: Mapping[str, int], optional: bool = False) -> pd.DataFrame:
        """Returns these columns by role, with a usable name in every cell unless ``optional``."""
        frame = pd.DataFrame({role: self.cells[column] for role, column in roles.items()})
        if not optional and (blank := any_in_row(frame == "")).any():
            line = first_true(blank)
            role = (frame.loc[line] == "").idxmax()
            raise self.error(line, f"the {role} is missing in {self.shown(line)}")
        for role, column in roles.items():
            if column in self.not_text:
                raise ValueError(
                    f"{self.source}: the {role} column holds floats, dates, bytes or lists, but "
                    "names are text. Store it as text, or read it with dtype=str"
                )
            if self.unit == "line" and has_line_ends(frame[role]):
                line = first_true(frame[role].str.contains("\n", regex=False))
                raise self.error(line, f"a quote is not closed on this line: {self.shown(line)}")
        return frame

    # Rows ####################################################################################

    @property
    def first_line(self) -> int:
        return int(self.cells.index[0])

    def row(self, line: int) -> list[str]:
        return [str(cell) for cell in self.cells.loc[line]]

    def shown(self, line: int) -> str:
        row = self.row(line)
        while row and not row[-1]:
            row.pop()
        return str([cell[:60] for cell in row[:8]])

    def recurs(self, line: int) -> list[bool]:
        """For each cell of a row, whether its column holds it in some row of other content."""
        same = (self.sample == self.cells.loc[line]).to_numpy(bool)
        found = same[~same.all(axis=1)].sum(axis=0) > 0
        return [bool(cell and again) for cell, again in zip(self.row(line), found, strict=True)]

    def numbers_columns(self, line: int) -> bool:
        """Whether a row is the header that programs make up, as ``0,1,2`` or ``V1,V2,V3`` are."""
        row, body = self.row(line), self.cells.loc[line + 1 :].head(1000)
        columns = [i for i, cell in enumerate(row) if cell]
        first = re.fullmatch(r"(?i)(|v|x|_c|col|column|field|var|id)[ _]?([01])", row[columns[0]])
        if not first or body.empty:
            return False
        stem, start = first[0][:-1], int(first[2])
        if [row[i] for i in columns] != [f"{stem}{start + n}" for n in range(len(columns))]:
            return False
        is_above_index = columns[0] == 1 and (body[0] != "").all()
        is_unlike = any(not body[i].str.fullmatch(rf"{stem}\d+").any() for i in columns)
        return bool(is_above_index or is_unlike)

    def without_title(self) -> "Grid":
        """Skips comments and rows of a single cell, neither of which can be data, at the top."""
        top = self.cells.head(100)
        is_title = ((top != "").sum(axis=1) == 1) | top[0].str.match(r"[#%]+(\s|$)")
        if not is_title.iloc[0] or is_title.all():
            return self
        line = self.first_line
        self.note(line, f"{self.shown(line)} is taken as a title, and skipped")
        return replace(self, cells=self.cells.loc[first_true(~is_title) :])

    def below(self, line: int) -> "Grid":
        """Returns the rows under the header at ``line``, without repeats of that header."""
        header, body = self.row(line), self.cells.loc[line + 1 :]
        self._check_title(line)
        width = max(i for i, name in enumerate(header) if name) + 1
        is_short = header[0] and width < len(header) and (body[width] != "").all()
        if is_short and replace(self, cells=body).counts_rows(0):
            header, width = ["", *header[:-1]], width + 1  # R gives its row numbers no cell there.
        if (wide := any_in_row(body.iloc[:, width:] != "")).any():
            raise self.error(
                first_true(wide),
                f"more fields than the header's {width}: {self.shown(first_true(wide))}. "
                "Put quotes around a name that holds the separator",
            )
        if repeats := self._repeats(header, body):
            body = body.drop(repeats)
        if body.empty:
            raise ValueError(f"{self.source} has no rows of data")
        return replace(self, cells=body, header=tuple(header))

    def _check_title(self, line: int) -> None:
        """What stands above the header is skipped, so it must not be data."""
        above, below = self.cells.loc[: line - 1], self.cells.loc[line + 1 :]
        rows = above[(above != "").sum(axis=1) > 1]  # A single cell cannot be data.
        if rows.empty:
            return
        if any((rows[i].isin(below[i]) & (rows[i] != "")).any() for i in rows):
            raise self.error(line, "a header stands below some rows of data. Move it to the top")
        first = int(rows.index[0])
        self.note(first, f"{self.shown(first)} stands above the header, and is skipped")

    def _repeats(self, header: list[str], body: pd.DataFrame) -> list[int]:
        """The lines at which joined files repeat their header."""
        names = dict(enumerate(name.lower() for name in header))
        for i in sorted(names, key=lambda i: not names[i]):  # Named columns rule out most rows.
            body = body[body[i].str.lower().isin(names.values())]
        repeats = []
        for line in map(int, body.index):
            row = [self.row(line)[i].lower() for i in names]
            if row == list(names.values()):
                repeats.append(line)
            elif sorted(row) == sorted(names.values()) and len(set(row) - {""}) > 2:
                raise self.error(line, "the header comes again, in another order")
        return repeats

    # Messages ################################################################################

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.source}, {self.unit} {line}: {problem}")

    def note(self, line: int, remark: str) -> None:
        warn(str(self.error(line, remark)))


def header_word(name: str) -> str:
    """A column's name without letter case and punctuation. Neo4j's ``:END_ID(A)`` is ``endid``."""
    name = re.sub(r"^\w*:(START_ID|END_ID|TYPE|ID)(\(.*\))?$", r"\1", name)
    return re.sub(r"[\W_]", "", name.casefold())


def name_parts(name: str) -> list[str]:
    """``["order", "date"]`` for ``orderDate``, ``ORDER_DATE`` and ``Order date 2``."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def any_in_row(flags: pd.DataFrame) -> pd.Series:
    """``flags.any(axis=1)``, which pandas is slow at for columns of Arrow."""
    found = np.zeros(len(flags), bool)
    for _, column in flags.items():
        found |= column.to_numpy(bool)
    return pd.Series(found, flags.index)


def first_true(mask: pd.Series) -> int:
    return int(mask.index[int(mask.argmax())])


def has_line_ends(column: pd.Series) -> bool:
    # One scan of the column's joined text is ten times as quick as a test of each cell.
    chunks = column.array.__arrow_array__().chunks
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in chunks)
    suspect = any((text == ord("\n")).any() for text in texts)  # Or in a cell that was cut off.
    return suspect and bool(column.str.contains("\n").any())


def trimmed(cells: pd.DataFrame, source: str) -> pd.DataFrame:
    """Returns the cells without padding, and without empty rows."""
    cells = pd.DataFrame({i: column.str.strip() for i, column in cells.items()})
    used = any_in_row(cells != "")
    if not used.any():
        raise ValueError(f"{source} is empty")
    return cells if used.all() else cells[used]
