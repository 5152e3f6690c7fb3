"""CSV, TSV and their kin, as cells without the syntax that their writer added."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import large_string

from pyg_relkg.data.io.grid import NUMBER, TEXT, first_true, has_line_ends, trimmed

SEPARATORS = "\t,;|"
SAMPLE_LINES = 1000
MAX_LINE = 1 << 17
MAX_COLUMNS = 1000
QUOTED = r'"([^"]|"")*"'


def read_delimited(text: io.TextIOWrapper, source: str, sep: str | None) -> pd.DataFrame:
    """Returns the trimmed cells, indexed by line number."""
    lines = list(islice(iter(lambda: text.readline(MAX_LINE), ""), SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError("it holds zero bytes")
    if any(len(line) == MAX_LINE for line in lines):
        raise ValueError(f"{source} has a line of more than {MAX_LINE:,} characters")
    sample = [line.lstrip("\ufeff") for line in lines if line.strip("\ufeff \t\n")]
    if not sample:
        raise ValueError(f"{source} is empty")
    sep = "\t" if sep in ("\\t", "tab") else sep or _separator(sample, source)
    if len(sep) != 1:
        raise ValueError(f"Expected one character as the separator (got {sep!r})")
    # In TSV a quote is an ordinary character, unless the writer put quotes around all text.
    quoted = sep != "\t" or any(re.fullmatch(r'("[^\t]*"\t)+"[^\t]*"\s*', s) for s in sample[:5])
    width = max(3, *(len(_split(line, sep, quoted)) for line in lines))
    if width > MAX_COLUMNS:
        raise ValueError(f"{source} has more than {MAX_COLUMNS:,} columns")

    cells = _parse(text, source, sep, quoted, width)
    cells.index = pd.Index(_line_numbers(cells))
    if cells.index[-1] > len(cells) or cells.iloc[-1].str.contains("\n").any():
        _refuse_swallowed_rows(cells, sep, width, source)
    cells[0] = cells[0].str.removeprefix("\ufeff")  # Files that were joined have several.
    cells = _without_rules(trimmed(cells, source))
    if sep == " ":
        cells = _with_whole_comments(cells)
    if _holds_iris(cells):
        return cells.apply(_rdf_names)
    return cells if quoted else cells.apply(_unquoted)


def _separator(sample: list[str], source: str) -> str:
    """The one that gives the most lines the same number of fields: three or more, or else two."""
    if 2 * sum("\t" in line.strip() for line in sample) > len(sample):
        return "\t"
    widths = {s: Counter(len(_split(line, s, s != "\t")) for line in sample) for s in SEPARATORS}
    for least in 3, 2:
        lines = {s: sum(n for w, n in widths[s].items() if w >= least) for s in SEPARATORS}
        best, second = sorted(SEPARATORS, key=lambda sep: -lines[sep])[:2]
        if 2 * lines[best] <= len(sample):
            continue
        if lines[best] == lines[second]:
            raise ValueError(
                f"{source}: both {best!r} and {second!r} could separate the fields. "
                "Add a header, or choose with --sep"
            )
        return best
    rows = [line for line in sample if not line.startswith(("#", "%"))]
    # The first row may be a count, or a header that R left a cell short.
    words = {len(_split(line.strip(), " ", True)) for line in rows[1:] or rows}
    if len(words) == 1 and not set("".join(rows)) & set("\t;|"):
        return " "
    return max(SEPARATORS, key="".join(sample).count)


def _split(line: str, sep: str, quoted: bool) -> list[str]:
    if not quoted:
        return line.split(sep)
    return next(csv.reader([line], delimiter=sep, skipinitialspace=True), [])


def _parse(text: io.TextIOWrapper, source: str, sep: str, quoted: bool, width: int) -> pd.DataFrame:
    """Reads ``width`` columns and a spare one, which shows the rows that are longer."""
    columns = range(width + 1)
    options: dict[str, Any] = {
        "sep": sep,
        "names": columns,
        "index_col": False,
        "dtype": pd.ArrowDtype(large_string()),  # Unlike TEXT, this makes no Python strings.
        "na_filter": False,
        "skip_blank_lines": False,
        "skipinitialspace": True,
        "quoting": csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    }
    # pandas cuts longer rows only under `usecols`, and takes that only if some row is so long.
    for attempt in options, options | {"usecols": columns, "low_memory": False}:
        text.seek(0)
        try:
            return pd.read_csv(text, **attempt).astype(TEXT).fillna("")
        except pd.errors.ParserError as error:
            problem = str(error).split("C error: ")[-1].strip()
        if found := re.search(r"EOF inside string starting at row (\d+)", problem):
            raise ValueError(f"{source}, line {int(found[1]) + 1}: a quote is not closed")
    raise ValueError(f"{source}: {problem}")


def _line_numbers(cells: pd.DataFrame) -> np.ndarray:
    spans = np.ones(len(cells), dtype=np.int64)
    for _, column in cells.items():
        if has_line_ends(column):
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


def _without_rules(cells: pd.DataFrame) -> pd.DataFrame:
    """Drops the lines that Markdown and SQL shells draw around a header and under a table."""
    edges = pd.concat([cells.head(5), cells.tail(1)])
    is_rule = edges.apply(lambda column: column.str.fullmatch(r"([-=+:]{2,})?")).all(axis=1)
    rules = edges.index[is_rule].unique()
    return cells.drop(rules) if 0 < len(rules) < len(cells) else cells


def _with_whole_comments(cells: pd.DataFrame) -> pd.DataFrame:
    """Joins the words of the comments at the top, unless there is one word for each column."""
    top = cells.head(SAMPLE_LINES)
    is_row = ~top[0].str.match("[#%]")
    if not is_row.any():
        return cells
    width = (top.loc[first_true(is_row)] != "").sum()
    for line in top.index[top.index < first_true(is_row)]:
        mark, *words = filter(None, top.loc[line])
        if not mark.strip("#%"):
            words = words if len(words) == width else [" ".join(words)]
            row = [f"{mark} {words[0]}".strip(), *words[1:]]
            cells.loc[line] = row + [""] * (cells.shape[1] - len(row))
    return cells


def _holds_iris(cells: pd.DataFrame) -> bool:
    """Whether two columns hold RDF's ``<iri>``, as subjects and predicates do."""
    rows = cells.iloc[1:SAMPLE_LINES] if len(cells) > 1 else cells  # The first may be a header.
    return sum(bool(rows[i].str.fullmatch("<[^<>]+>|_:.+").all()) for i in rows) >= 2


def _rdf_names(column: pd.Series) -> pd.Series:
    """Names as the RDF reader gives them: no brackets, and no full stop after a statement."""
    terms = column.str.replace(r'(^|[>"\s])\.$', r"\1", regex=True).str.strip()
    return terms.str.replace("^<([^<>]+)>$", r"\1", regex=True)


def _unquoted(column: pd.Series) -> pd.Series:
    """Takes the quotes off TSV cells, where a writer's rule explains them.

    Writers quote all the text of a column, or else the cells that hold a space, a separator or a
    quote. The quotes of any other cell are part of its name.
    """
    if not column.str.startswith('"').any():
        return column
    is_quoted = column.str.fullmatch(QUOTED)
    inner = column.str[1:-1].str.replace('""', '"', regex=False)
    is_bare_text = ~is_quoted & ~column.str.fullmatch(f"({NUMBER})?")
    if is_bare_text.iloc[1:].any() or is_quoted.sum() == 1:  # The first may be a header.
        is_quoted &= inner.str.contains('[ ,;"]')
    return column.mask(is_quoted, inner.str.strip())
