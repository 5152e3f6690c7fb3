"""Opens what the user names as DATA: a data set, or anything that the readers take."""

import os
from pathlib import Path
from typing import Any

from pyg_relkg._utils.text import unknown
from pyg_relkg.data import KnowledgeGraph, published
from pyg_relkg.data.io.folders import has_splits
from pyg_relkg.data.read import is_from_pyg, read_graph

ARCHIVES = {"fb15k-237": published.FB15K_237, "wn18rr": published.WN18RR}
CLASSES = {"family": "Family", "ogbl-biokg": "OGBLBioKG", "ogbl-wikikg2": "OGBLWikiKG2"}
"""Those of ``datasets``, which is imported only when it is needed, since it imports PyG."""


def open_graph(data: Any, **options: Any) -> KnowledgeGraph:
    """Opens a whole graph, which must have training facts."""
    graph = open_triples(data, **options)
    graph.check_trainable()
    return graph


def open_triples(data: Any, **options: Any) -> KnowledgeGraph:
    """A user's own file or folder of splits goes before a data set of the same name."""
    if isinstance(data, str | os.PathLike):
        path, name = Path(data).expanduser(), str(data).lower().replace("fb15k237", "fb15k-237")
        is_own = path.is_file() or (path.is_dir() and has_splits(path))
        if not is_own and (path / "split").is_dir() and (cls := _ogb_layout(path)):
            return cls(path).graph
        if not is_own and name in ARCHIVES:
            return ARCHIVES[name].read()
        if not is_own and name in CLASSES:
            return getattr(_datasets(), CLASSES[name])().graph
        if not path.exists():
            is_name = not path.suffix and path.parent == Path()
            hint = f". {unknown('data set', name, ARCHIVES | CLASSES)}" if is_name else ""
            raise FileNotFoundError(f"No file or folder {data}{hint}")
    if is_from_pyg(data, "Dataset") and isinstance(data, _datasets().base.SplitDataset):
        return data.graph
    if isinstance(data, tuple):
        data = tuple(map(_only_graph, data))
    return read_graph(_only_graph(data), **options)


def _datasets() -> Any:
    from pyg_relkg import datasets

    return datasets


def _ogb_layout(path: Path) -> Any:
    classes = _datasets().OGBLBioKG, _datasets().OGBLWikiKG2
    return next((cls for cls in classes if (path / "mapping" / cls.relation_file).is_file()), None)


def data_name(data: Any) -> str:
    """What to call the data in a report. Its folders are left out, as they may be private."""
    if isinstance(data, str | os.PathLike):
        return Path(os.path.abspath(data)).name
    return str(getattr(data, "name", "")) if is_from_pyg(data, "Dataset") else ""


def _only_graph(data: Any) -> Any:
    return data[0] if is_from_pyg(data, "Dataset") and len(data) == 1 else data
