"""Opens what the user names as DATA: a data set, or anything that the readers take."""

import os
from pathlib import Path
from typing import Any

from torch_geometric.data import Dataset

from pyg_relkg._utils.text import unknown
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.io.folders import has_splits
from pyg_relkg.data.read import read_graph
from pyg_relkg.datasets.base import SplitDataset
from pyg_relkg.datasets.benchmarks import WN18RR, FB15k237
from pyg_relkg.datasets.family import Family
from pyg_relkg.datasets.ogb import OGBLBioKG, OGBLWikiKG2

OGB = {"ogbl-biokg": OGBLBioKG, "ogbl-wikikg2": OGBLWikiKG2}
DATASETS = {"fb15k-237": FB15k237, "wn18rr": WN18RR, "family": Family, **OGB}


def open_graph(data: Any, **options: Any) -> KnowledgeGraph:
    """A user's own file or folder of splits goes before a data set of the same name."""
    if isinstance(data, str | os.PathLike):
        path, name = Path(data).expanduser(), str(data).lower().replace("fb15k237", "fb15k-237")
        is_own = path.is_file() or (path.is_dir() and has_splits(path))
        layouts = [cls for cls in OGB.values() if (path / "mapping" / cls.relation_file).is_file()]
        if layouts and (path / "split").is_dir() and not is_own:
            data = layouts[0](path)
        elif name in DATASETS and not is_own:
            data = DATASETS[name]()
        elif not path.exists():
            hint = (
                ""
                if path.suffix or path.parent != Path()
                else f". {unknown('data set', name, DATASETS)}"
            )
            raise FileNotFoundError(f"No file or folder {data}{hint}")
    if isinstance(data, SplitDataset):
        return data.graph
    if isinstance(data, tuple):
        data = tuple(map(_only_graph, data))
    return read_graph(_only_graph(data), **options)


def data_name(data: Any) -> str:
    """What to call the data in a report. Its folders are left out, as they may be private."""
    if isinstance(data, str | os.PathLike):
        return Path(os.path.abspath(data)).name
    return str(getattr(data, "name", "")) if isinstance(data, Dataset) else ""


def _only_graph(data: Any) -> Any:
    return data[0] if isinstance(data, Dataset) and len(data) == 1 else data
