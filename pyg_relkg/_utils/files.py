"""Writes files whole or not at all."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
SIGNED_VALUE = re.compile(r"[+-]+|[+-][0-9.,]+([eE][+-]?[0-9]+)?%?")
"""A number, or signs alone: a spreadsheet has nothing to compute in these."""


def partial_path(path: Path) -> Path:
    return path.with_name(f".partial.{path.name}")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which then takes the place of ``path`` in one step."""
    partial = partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        if partial.exists():
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def output_path(given: str | Path, suffixes: tuple[str, ...], overwrite: bool) -> Path:
    """The path to write to, with ``~`` expanded, if it has a known suffix and is free."""
    path = Path(os.path.expanduser(given))
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"Expected a file name that ends in {', '.join(suffixes)} (got {path})")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite")
    return path


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Parquet and TSV keep names exact. CSV is for spreadsheets, so no name becomes a formula."""
    with atomic(path) as partial:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(partial, index=False)
        elif path.suffix.lower() == ".tsv":
            frame.to_csv(partial, sep="\t", index=False)
        else:
            texts = frame.select_dtypes(exclude=["number", "bool"]).map(_as_text)
            safe = frame.copy()
            for name, column in texts.items():
                safe[name] = column
            text = "".join([*map(str, frame.columns), *map(str, texts.to_numpy().flat)])
            # Without a byte order mark, Excel reads all but ASCII in the system's old encoding.
            encoding = "ascii" if text.isascii() else "utf-8-sig"
            safe.rename(columns=_as_text).to_csv(partial, index=False, encoding=encoding)


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(FORMULA_STARTS):
        return cell if SIGNED_VALUE.fullmatch(cell) else f"'{cell}"
    return cell
