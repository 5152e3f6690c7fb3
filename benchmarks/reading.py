"""`read_triples` beside `pandas.read_csv`, on generated files of 5 triples an entity."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import in_process, measure, resident, save

from pyg_relkg import read_triples


def write(path, count):
    random = np.random.default_rng(0)
    sizes = {"head": count // 5, "relation": 200, "tail": count // 5}
    columns = {
        role: ("relation_" if role == "relation" else "entity_")
        + pd.Series(random.integers(size, size=count)).astype(str)
        for role, size in sizes.items()
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def numbered(path):
    """The least that pandas needs to turn the names into ids."""
    frame = pd.read_csv(path)
    return pd.concat([frame["head"], frame["tail"]]).factorize(), frame["relation"].factorize()


def read(function, path):
    warnings.simplefilter("ignore")
    return measure(lambda _: function(path), 0, 1) | {"process_gb": resident("VmHWM")}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for count in 500_000, 5_000_000:
            write(path := Path(folder, "facts.csv"), count)
            readers = {
                "ours": partial(read_triples, verbose=False),
                "pandas": pd.read_csv,
                "numbered": numbered,
            }
            save(
                "reading",
                f"{count:,}; pandas {pd.__version__}",
                {k: in_process(read, f, path) for k, f in readers.items()},
            )
