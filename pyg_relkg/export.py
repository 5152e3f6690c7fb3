"""Embeddings with their names, for other programs."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyg_relkg.files import atomic, check_output, write_table


def write_embeddings(
    path: Path, names: dict[str, np.ndarray], vectors: np.ndarray, overwrite: bool
) -> None:
    check_output(path, (".parquet", ".npz", ".tsv", ".csv"), overwrite)
    if path.suffix.lower() == ".npz":
        # Fixed-width text, since an array of objects would need pickle.
        arrays: dict[str, Any] = {key: column.astype(str) for key, column in names.items()}
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez(file, embedding=vectors, **arrays)
    else:
        columns = pd.DataFrame(vectors).add_prefix("x")
        write_table(pd.concat([pd.DataFrame(names), columns], axis=1), path)
