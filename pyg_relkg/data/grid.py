"""A table file or DataFrame as a grid of trimmed text, in which every row knows its line."""

import csv
import gzip
import io
import re
import warnings
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowInvalid, large_string

TEXT = pd.StringDtype("pyarrow")
SEPARATORS = "\t,;|"
SAMPLE_LINES = 1000
MAX_LINE = 1 << 17
MAX_COLUMNS = 1000
UNREAD = (
    *(".xlsx", ".xls", ".ods", ".json", ".jsonl", ".owl", ".xml"),
    *(".zip", ".tar", ".bz2", ".xz", ".zst", ".7z"),
)


@dataclass(frozen=True)
class Grid:
    cells: pd.DataFrame
    """Columns count from 0, the index holds line numbers, and a missing cell is ``""``."""
    source: str
    unit: str = "line"
    has_names: bool = False
    """Whether the first row is certain to hold column names."""
    not_text: frozenset[int] = frozenset()
    """The columns that held bytes, or floats, whose original spelling is lost."""

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.source}, {self.unit} {line}: {problem}")

    def row(self, line: int) -> list[str]:
        return [str(cell) for cell in self.cells.loc[line]]

    def shown(self, line: int) -> str:
        row = self.row(line)
        while row and not row[-1]:
            row.pop()
        return str([cell[:60] for cell in row[:8]])

    def below(self, line: int) -> "Grid":
        """The rows under the header at ``line``, which must not be wider than it."""
        header, body = pd.Series(self.row(line)), self.cells.loc[line + 1 :]
        width = int(np.flatnonzero(header != "")[-1]) + 1
        if (wide := (body.iloc[:, width:] != "").any(axis=1)).any():
            first = first_true(wide)
            raise self.error(
                first,
                f"more fields than the header's {width}: {self.shown(first)}. "
                "Put quotes around a name that holds the separator",
            )
        words, again = header[header != ""].str.lower(), body
        for i in words.index:
            again = again[again[i].str.lower().isin(words)]
        repeats = []
        for bad, row in again[words.index].iterrows():
            if list(row.str.lower()) == list(words):
                repeats.append(bad)
            elif sorted(row.str.lower()) == sorted(words) and len(set(words)) > 2:
                raise self.error(int(str(bad)), "the header comes again, in another order")
        return replace(self, cells=body.drop(repeats) if repeats else body)

    def note(self, line: int, remark: str) -> None:
        warnings.warn(str(self.error(line, remark)), stacklevel=2)

    def skip_title(self, line: int, columns: list[int]) -> None:
        """What stands above the header at ``line`` is skipped, so it must not be data."""
        above, below = self.cells.loc[: line - 1], self.cells.loc[line + 1 :]
        full = above[(above[columns] != "").sum(axis=1) >= min(len(columns), 2)]
        if len(full) == 0:
            return
        recurs = [full[i].isin(below[i]) & (full[i] != "") for i in columns]
        if np.any(recurs):
            raise self.error(line, "a header stands below some rows of data. Move it to the top")
        first = int(full.index[0])
        self.note(first, f"{self.shown(first)} stands above the header, and is skipped")

    def select(self, columns: dict[str, int], optional: bool = False) -> pd.DataFrame:
        """The named columns, with a usable name in every cell."""
        frame = pd.DataFrame({role: self.cells[column] for role, column in columns.items()})
        if frame.empty:
            raise ValueError(f"{self.source} has no rows of data")
        if not optional and (blank := (frame == "").any(axis=1)).any():
            line = first_true(blank)
            role = (frame.loc[line] == "").idxmax()
            raise self.error(line, f"the {role} is missing in {self.shown(line)}")
        for role, column in columns.items():
            if column in self.not_text:
                raise ValueError(
                    f"{self.source}: the {role} column holds floats or bytes, but names are text. "
                    "Read it as text, for example with dtype=str"
                )
            if self.unit == "line" and _has_line_ends(frame[role]):
                line = first_true(frame[role].str.contains("\n", regex=False))
                raise self.error(line, f"a quote is not closed on this line: {self.shown(line)}")
        return frame


def first_true(mask: pd.Series) -> int:
    return int(mask.index[int(mask.argmax())])


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> gzip.GzipFile | io.BufferedReader:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def from_frame(frame: pd.DataFrame, source: str = "The table") -> Grid:
    """Rows count from 1. Column names, unless they are 0, 1, 2 and so on, become row 0."""
    columns = [frame.iloc[:, i] for i in range(frame.shape[1])]
    texts = [_as_text(column) for column in columns]
    not_text = frozenset(i for i, (_, exact) in enumerate(texts) if not exact)
    cells = pd.DataFrame({i: column.array for i, (column, _) in enumerate(texts)})
    cells.index += 1
    named = list(frame.columns) != list(range(frame.shape[1]))
    if named:
        cells = pd.concat([pd.DataFrame([map(str, frame.columns)], dtype=TEXT), cells])
    return Grid(_trimmed(cells.fillna(""), source), source, "row", named, not_text)


def _as_text(column: pd.Series) -> tuple[pd.Series, bool]:
    """The column as text, and whether that is how its names were spelt."""
    try:
        text = column.astype(TEXT)
    except (UnicodeError, ArrowInvalid):
        return column.astype(object).map(repr, na_action="ignore").astype(TEXT), False
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind.startswith(("mixed", "categorical")):
        return text, not any(isinstance(value, float) for value in column.dropna())
    return text, kind != "floating"


def read_grid(
    source: str | Path | pd.DataFrame, fields: int, encoding: str = "utf-8", sep: str | None = None
) -> Grid:
    """Reads a table whose rows should have at least ``fields`` fields."""
    if isinstance(source, pd.DataFrame):
        return from_frame(source)
    path = Path(source).expanduser()
    if suffix(path) in UNREAD:
        raise ValueError(f"{path}: {suffix(path)} files are not read. Save the table as CSV or TSV")
    try:
        with open_bytes(path) as stream:
            if suffix(path) in (".parquet", ".pq"):
                return from_frame(pd.read_parquet(stream, dtype_backend="pyarrow"), str(path))
            text = io.TextIOWrapper(stream, encoding)
            return Grid(_parse(text, str(path), fields, sep), str(path))
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except LookupError as error:
        raise ValueError(f"{error}; try utf-8, utf-16 or cp1252") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, ArrowInvalid, csv.Error) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _parse(text: io.TextIOWrapper, source: str, fields: int, sep: str | None) -> pd.DataFrame:
    lines = list(islice(iter(lambda: text.readline(MAX_LINE), ""), SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError("it holds zero bytes")
    if any(len(line) == MAX_LINE for line in lines):
        raise ValueError(f"{source} has a line of more than {MAX_LINE:,} characters")
    sample = [line.lstrip("\ufeff") for line in lines if line.strip("\ufeff \t\n")]
    if not sample:
        raise ValueError(f"{source} is empty")
    sep = "\t" if sep in ("\\t", "tab") else sep or _separator(sample, source, fields)
    if len(sep) != 1:
        raise ValueError(f"Expected one character as the separator (got {sep!r})")
    # In TSV a quote is an ordinary character, unless the writer put quotes around all text.
    quoted = sep != "\t" or any(re.fullmatch(r'("[^\t]*"\t)+"[^\t]*"\s*', s) for s in sample[:5])
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    width = max(fields, *(len(_split(line, sep, quoted)) for line in lines))
    if width > MAX_COLUMNS:
        raise ValueError(f"{source} has more than {MAX_COLUMNS:,} columns")
    text.seek(0)
    try:
        cells = pd.read_csv(  # type: ignore[call-overload]
            text,
            sep=sep,
            names=range(width + 1),  # The spare column shows a row that is too long.
            index_col=False,
            dtype=pd.ArrowDtype(large_string()),  # Unlike TEXT, this makes no Python strings.
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            quoting=quoting,
        )
    except pd.errors.ParserError as error:
        problem = str(error).split("C error: ")[-1].strip()
        if found := re.search(r"EOF inside string starting at row (\d+)", problem):
            raise ValueError(f"{source}, line {int(found[1]) + 1}: a quote is not closed") from None
        if found := re.search(r"in line (\d+), saw (\d+)", problem):
            raise ValueError(f"{source}, line {found[1]}: too many fields ({found[2]})") from None
        raise ValueError(f"{source}: {problem}") from None
    cells = cells.astype(TEXT).fillna("")
    cells.index = pd.Index(_line_numbers(cells))
    if (len(cells) and cells.index[-1] > len(cells)) or cells.iloc[-1].str.contains("\n").any():
        _refuse_swallowed_rows(cells, sep, width, source)
    cells[0] = cells[0].str.removeprefix("\ufeff")  # Files that were joined have several.
    return _trimmed(cells if quoted else cells.apply(_unescaped), source)


def _split(line: str, sep: str, quoted: bool) -> list[str]:
    if not quoted:
        return line.split(sep)
    return next(csv.reader([line], delimiter=sep, skipinitialspace=True), [])


def _separator(sample: list[str], source: str, fields: int) -> str:
    """The one that gives the most lines the same number of fields."""
    support = {}
    for sep in SEPARATORS:
        widths = Counter(len(_split(line, sep, sep != "\t")) for line in sample)
        support[sep] = max((n for width, n in widths.items() if width >= fields), default=0)
    best, second = sorted(SEPARATORS, key=lambda sep: -support[sep])[:2]
    if 2 * sum("\t" in line.strip() for line in sample) > len(sample):
        return "\t"
    if support[best] == 0:
        if all(len(line.split()) == fields and not set(line) & set(",;|") for line in sample):
            return " "
        return max(SEPARATORS, key="".join(sample).count)
    if support[best] == support[second]:
        raise ValueError(
            f"{source}: both {best!r} and {second!r} could separate the fields. "
            "Add a header, or choose with --sep"
        )
    return best


def _has_line_ends(column: pd.Series) -> bool:
    """One scan of a column's joined text is ten times as quick as a test of each cell."""
    chunks = column.array.__arrow_array__().chunks
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in chunks)
    suspect = any((text == ord("\n")).any() for text in texts)  # Or in a cell that was cut off.
    return suspect and bool(column.str.contains("\n").any())


def _line_numbers(cells: pd.DataFrame) -> np.ndarray:
    spans = np.ones(len(cells), dtype=np.int64)
    for _, column in cells.items():
        if _has_line_ends(column):
            spans += column.str.count("\n").to_numpy(np.int64)
    return spans.cumsum() - spans + 1


def _refuse_swallowed_rows(cells: pd.DataFrame, sep: str, width: int, source: str) -> None:
    like_a_row = f"\\n([^\\n]*{re.escape(sep)}){{{width - 1}}}"
    for _, column in cells.items():
        if (suspect := column.str.count(like_a_row) > 0).any():
            raise ValueError(
                f"{source}, line {first_true(suspect)}: a quote that opens here takes in lines "
                "that look like rows. Close it on its line, or remove the column"
            )


def _unescaped(column: pd.Series) -> pd.Series:
    """Undoes how spreadsheets and pandas write ``5" disk`` into TSV: ``"5"" disk"``."""
    if not column.str.startswith('"').any():
        return column
    escaped = column.str.fullmatch(r'"[^"]*(""[^"]*)+"')
    return column.mask(escaped, column.str[1:-1].str.replace('""', '"', regex=False))


def _trimmed(cells: pd.DataFrame, source: str) -> pd.DataFrame:
    cells = pd.DataFrame({i: column.str.strip() for i, column in cells.items()})
    used = (cells != "").any(axis=1)
    if not used.any():
        raise ValueError(f"{source} is empty")
    return cells if used.all() else cells[used]
