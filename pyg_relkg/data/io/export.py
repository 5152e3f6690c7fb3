"""Embeddings with their names, for other programs."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from pyg_relkg._utils.files import atomic, output_path, write_table
from pyg_relkg._utils.text import warn

MAX_GROWTH, FREE_PADDING = 16, 1 << 24
"""Padded names may take this many times their own characters, and this many characters more."""


def write_embeddings(
    path: str | Path, names: dict[str, np.ndarray], vectors: np.ndarray, overwrite: bool
) -> None:
    path = output_path(path, (".parquet", ".npz", ".tsv", ".csv"), overwrite)
    if path.suffix.lower() == ".npz":
        _write_npz(path, names, vectors)
    else:
        columns = pd.DataFrame(vectors).add_prefix("x")
        write_table(pd.concat([pd.DataFrame(names), columns], axis=1), path)


def _write_npz(path: Path, names: dict[str, np.ndarray], vectors: np.ndarray) -> None:
    arrays = {"embedding": vectors}
    for key, column in names.items():
        arrays |= _text_arrays(key, column.tolist())
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for key, array in arrays.items():
            # NumPy compresses all or none. Padding shrinks to nothing; vectors only take time.
            member = zipfile.ZipInfo(f"{key}.npy")
            member.compress_type = zipfile.ZIP_STORED if array is vectors else zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def _text_arrays(key: str, names: list[str]) -> dict[str, np.ndarray]:
    """One array of text or, where padding would swamp the names, their bytes and offsets.

    Without pickle, NumPy stores text only with every name padded to the longest.
    """
    longest, total = max(map(len, names)), sum(map(len, names))
    if len(names) * longest <= MAX_GROWTH * total + FREE_PADDING:
        return {key: np.array(names, dtype=str)}
    warn(
        f"A name of {longest:,} characters is too long for an array of text, so the file has "
        f"'{key}_utf8' and '{key}_offsets' in place of '{key}'. A .parquet file has plain names"
    )
    encoded = [name.encode() for name in names]
    return {
        f"{key}_utf8": np.frombuffer(b"".join(encoded), np.uint8),
        f"{key}_offsets": np.cumsum([0, *map(len, encoded)], dtype=np.int64),
    }
