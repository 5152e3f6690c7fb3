"""Writes files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")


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


def check_output(path: Path, suffixes: tuple[str, ...], overwrite: bool) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"Expected a file name that ends in {', '.join(suffixes)} (got {path})")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Parquet and TSV keep names exact. CSV is for spreadsheets, so no name becomes a formula."""
    with atomic(path) as partial:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(partial, index=False)
        elif path.suffix.lower() == ".tsv":
            frame.to_csv(partial, sep="\t", index=False)
        else:
            frame.apply(_as_text).to_csv(partial, index=False)


def _as_text(column: pd.Series) -> pd.Series:
    if not pd.api.types.is_string_dtype(column):
        return column
    return column.str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
