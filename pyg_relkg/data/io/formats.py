"""Opens a table of any format as a grid."""

import csv
import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import python_calamine
import torch

from pyg_relkg._utils.text import unknown
from pyg_relkg.data.io.delimited import MAX_COLUMNS, read_delimited
from pyg_relkg.data.io.grid import TEXT, Grid, trimmed

DELIMITED = ("", ".txt", ".tsv", ".tab", ".csv")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".jsonl", ".ndjson", ".json")
TABLES = (*DELIMITED, *PARQUET, *WORKBOOKS, *JSON, ".npy")
ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".npz")
DAMAGE = (
    *(EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, csv.Error),
    *(pa.ArrowInvalid, pa.ArrowTypeError, python_calamine.CalamineError),
)

Table = str | Path | pd.DataFrame | np.ndarray | list[tuple]
"""A file, a Parquet folder, or rows in memory."""


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[gzip.GzipFile | io.BufferedReader]:
    """Gives the file's bytes, and turns the libraries' errors into ones that name the file."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield stream
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except LookupError as error:
        raise ValueError(f"{error}; try utf-8, utf-16 or cp1252") from None
    except DAMAGE as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def read_grid(
    source: Any, encoding: str = "utf-8", sep: str | None = None, sheet: str | None = None
) -> Grid:
    """Returns the cells of a :data:`Table`. A file's format goes by its suffix."""
    if not isinstance(source, str | Path):
        return _from_memory(source)
    path = Path(source).expanduser()
    if path.is_dir():
        return from_frame(_parquet_folder(path), str(path))
    if suffix(path) in ARCHIVES:
        raise ValueError(f"{path}: {suffix(path)} files are not read. Unpack the table first")
    with opened(path, encoding) as stream:
        if suffix(path) in PARQUET:
            return from_frame(pd.read_parquet(stream, dtype_backend="pyarrow"), str(path))
        if suffix(path) in WORKBOOKS:
            return _workbook(stream, path, sheet)
        if suffix(path) == ".npy":
            return _from_array(np.load(stream, allow_pickle=False), str(path))
        text = io.TextIOWrapper(stream, encoding)
        if suffix(path) in JSON:
            return from_frame(_json_records(text.read().removeprefix("\ufeff"), path), str(path))
        return Grid(read_delimited(text, str(path), sep), str(path))


def from_frame(frame: pd.DataFrame, source: str = "The table") -> Grid:
    """Rows count from 1. Column names, unless they are 0, 1, 2 and so on, are the header."""
    if all(frame.index.names) and frame.shape[1] < 3:  # Its heads or entities are the index.
        frame = frame.reset_index(allow_duplicates=True)
    if frame.shape[1] > MAX_COLUMNS:
        raise ValueError(f"{source} has more than {MAX_COLUMNS:,} columns")
    texts = [_as_text(frame.iloc[:, i]) for i in range(frame.shape[1])]
    not_text = frozenset(i for i, (_, is_exact) in enumerate(texts) if not is_exact)
    cells = pd.DataFrame({i: column.array for i, (column, _) in enumerate(texts)})
    cells.index += 1
    is_named = list(map(str, frame.columns)) != list(map(str, range(frame.shape[1])))
    header = tuple(str(name).strip() for name in frame.columns) if is_named else ()
    return Grid(trimmed(cells.fillna(""), source), source, "row", header, not_text)


def _as_text(column: pd.Series) -> tuple[pd.Series, bool]:
    """The column as text, and whether that is how its names were spelt."""
    kind = pd.api.types.infer_dtype(column, skipna=True)
    is_exact = kind in ("string", "integer", "boolean", "empty", "date", "decimal")
    if not is_exact:
        column = column.astype(object)
        is_exact = all(isinstance(value, str | int | np.integer) for value in column.dropna())
        column = column.map(str, na_action="ignore")
    return column.astype(TEXT), is_exact


def _from_memory(source: Any) -> Grid:
    if isinstance(source, pd.DataFrame):
        return from_frame(source)
    if isinstance(source, torch.Tensor):
        return _from_array(source.numpy(force=True), "The tensor")
    if isinstance(source, np.ndarray):
        return _from_array(source, "The array")
    if isinstance(source, list | tuple | set) and all(
        isinstance(row, list | tuple | dict) for row in source
    ):
        return from_frame(pd.DataFrame(list(source), dtype=object), "The list")
    raise ValueError(
        "Expected a path, a DataFrame, an array, a list of (head, relation, tail), a Data or a "
        f"HeteroData (got {type(source).__name__})"
    )


def _from_array(array: np.ndarray, source: str) -> Grid:
    is_rows = array.ndim == 2 and array.shape[1] <= max(5, len(array))
    if not (is_rows or array.dtype.names):
        raise ValueError(
            f"{source} has shape {list(array.shape)}, but a table has a row for each fact. "
            "If it has a column for each, pass its transpose"
        )
    return from_frame(pd.DataFrame(array), source)


def _workbook(stream: Any, path: Path, sheet: str | None) -> Grid:
    sheets = pd.read_excel(
        stream, None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    sheets = {name: cells for name, cells in sheets.items() if not cells.empty}
    if sheet is not None and sheet not in sheets:
        raise unknown(f"sheet of {path}:", sheet, sheets)
    if not sheets:
        raise ValueError(f"{path} is empty")
    if sheet is None and len(sheets) > 1:
        raise ValueError(
            f"{path} has the sheets {', '.join(map(repr, sheets))}. Choose that of the facts with "
            "--sheet, or save the table as a file of its own"
        )
    return from_frame(sheets[sheet or next(iter(sheets))], str(path))


def _json_records(text: str, path: Path) -> pd.DataFrame:
    """A record on each line, or one list of them. Numbers keep their spelling."""
    decoder, records, end = json.JSONDecoder(parse_float=str, parse_int=str), [], 0
    try:
        while (start := json.decoder.WHITESPACE.match(text, end).end()) < len(text):  # type: ignore[attr-defined]
            record, end = decoder.raw_decode(text, start)
            records.append(record)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be a table") from None
    if len(records) == 1 and records[0] and isinstance(records[0], list):
        records = records[0] if isinstance(records[0][0], list | dict) else records
    parts = records[0].values() if len(records) == 1 and isinstance(records[0], dict) else []
    is_nested = sum(isinstance(part, list | dict) for part in parts) > len(parts) / 2
    is_alike = any(all(isinstance(record, kind) for record in records) for kind in (dict, list))
    if is_nested or not is_alike:
        raise ValueError(f"Expected an object for each row of {path}, or a list for each")
    if records and len({key for r in records if isinstance(r, dict) for key in r}) > MAX_COLUMNS:
        raise ValueError(f"{path} has more than {MAX_COLUMNS:,} columns")
    return pd.DataFrame(records, dtype=object)


def _parquet_folder(folder: Path) -> pd.DataFrame:
    """All files as one table. Folders named ``key=value`` give a column of text."""
    import pyarrow.dataset  # It takes a while to import, and few need it.

    files = parquet_files(folder)
    if not files:
        raise ValueError(f"Expected a file, or a folder of Parquet files (got {folder})")
    keys = [part.split("=")[0] for part in files[0].relative_to(folder).parent.parts if "=" in part]
    hive = pyarrow.dataset.partitioning(pa.schema([(k, pa.string()) for k in keys]), flavor="hive")
    try:
        dataset = pyarrow.dataset.dataset(
            list(map(str, files)), partitioning=hive, partition_base_dir=str(folder)
        )
        if len({frozenset(part.physical_schema.names) for part in dataset.get_fragments()}) > 1:
            raise ValueError(f"The files in {folder} have different columns. Pass one of them")
        return dataset.to_table().to_pandas(types_mapper=pd.ArrowDtype)
    except DAMAGE as error:
        raise ValueError(f"{folder} holds a damaged file: {error}") from None


def parquet_files(folder: Path) -> list[Path]:
    """The Parquet files in a folder and in its ``key=value`` folders."""
    files = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() and "=" in path.name:
            files += parquet_files(path)
        elif path.suffix.lower() in PARQUET and path.is_file() and path.name[0] not in "._":
            files.append(path)
    return files
