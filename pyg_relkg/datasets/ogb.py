"""The knowledge graphs of the Open Graph Benchmark.

The files are read here, in ogb's layout. Its own loader prompts, deletes folders, and needs
pickles to run unchecked. The addresses and the evaluator are ogb's.
"""

import os
import pickle
import struct
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_relkg._utils.locks import locked
from pyg_relkg._utils.text import clean, warn
from pyg_relkg.data.graph import SPLITS, UNTYPED, KnowledgeGraph
from pyg_relkg.data.published import data_home, download
from pyg_relkg.datasets.base import SplitDataset
from pyg_relkg.datasets.pickles import load_arrays
from pyg_relkg.ops.basic import check_range
from pyg_relkg.triples import SIDES, Triples

PARTS = dict(zip(SPLITS, ("train", "valid", "test"), strict=True))
UNREADABLE = (
    RuntimeError,
    EOFError,
    LookupError,
    AttributeError,
    TypeError,
    ValueError,
    zlib.error,
    zipfile.BadZipFile,
    struct.error,
)


class OGBDataset(SplitDataset):
    """An OGB graph with its official splits and negatives. It needs the extra ``[ogb]``.

    The validation and test splits have ``head_neg`` and ``tail_neg``, with a row for each column
    of ``edge_label_index``.

    Args:
        root: The folder that has, or gets, ``raw/`` and ``split/``. (default: ``ogbl_<name>``
            under ``$RELKG_DATA``, or under the user's cache folder)
        split: ``"train"``, ``"val"`` or ``"test"``.
        transform: Applied to the ``HeteroData`` on each access.
    """

    name: str
    relation_file: str

    def __init__(
        self,
        root: str | os.PathLike | None = None,
        split: str = "train",
        transform: Callable[[HeteroData], HeteroData] | None = None,
    ) -> None:
        folder = Path(root or data_home() / self.name.replace("-", "_")).expanduser().absolute()
        about = _about(self.name)
        if not _has_files(folder):
            _fetch(self.name, about, folder)
        try:
            graph = self._read(folder, folder / "split" / about["split"])
        except (*UNREADABLE, OSError, pickle.UnpicklingError) as error:
            cause = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
            if isinstance(error, pickle.UnpicklingError):
                cause = "a split is damaged, or holds more than arrays, lists and text"
            raise ValueError(
                f"{folder} does not hold {self.name} as ogb saves it ({cause}). Nothing was "
                "changed; move the folder away to download the data again"
            ) from error
        if not (folder / f"RELEASE_v{about['version']}.txt").is_file():
            warn(f"{folder} has no release file, so its version is unknown")
        super().__init__(graph, folder, split, transform)

    def _entities(self, folder: Path) -> dict[str, list[str]]:
        raise NotImplementedError

    def _read(self, folder: Path, splits: Path) -> KnowledgeGraph:
        graph = KnowledgeGraph(self._entities(folder), [], Triples.cat([]), benchmark=self.name)
        joined = splits / "split_dict.pt"
        whole = load_arrays(joined) if joined.is_file() else None
        found, negatives = {}, {}
        for split, part in reversed(PARTS.items()):  # The largest first, while memory is free.
            arrays = whole.pop(part) if whole else load_arrays(splits / f"{part}.pt")
            head, tail = (_ids(graph, arrays, end, end) for end in ("head", "tail"))
            found[split] = Triples(
                head.long(), torch.as_tensor(arrays["relation"]).long(), tail.long()
            )
            if split != "train":
                negatives[split] = torch.stack([_ids(graph, arrays, f"{s}_neg", s) for s in SIDES])
            del arrays  # Gigabytes, in ogbl-wikikg2.
        count = 1 + max(int(triples.rel.max()) for triples in found.values())
        relations = _names(folder / "mapping" / self.relation_file, count)
        for triples in found.values():
            check_range("relation", triples.rel, count)
        given: dict[str, Any] = {**found, "negatives": negatives, "benchmark": self.name}
        return KnowledgeGraph(graph.entities, relations, **given).tidied()


class OGBLBioKG(OGBDataset):
    """ogbl-biokg (Hu et al., 2020): diseases, drugs, functions, proteins and side effects.

    See :class:`OGBDataset` for the arguments.
    """

    name, relation_file = "ogbl-biokg", "relidx2relname.csv.gz"

    def _entities(self, folder: Path) -> dict[str, list[str]]:
        counts = pd.read_csv(folder / "raw/num-node-dict.csv.gz").iloc[0].sort_index()
        return {
            str(kind): _names(folder / f"mapping/{kind}_entidx2name.csv.gz", count)
            for kind, count in counts.items()
        }


class OGBLWikiKG2(OGBDataset):
    """ogbl-wikikg2 (Hu et al., 2020): 2.5 million entities and 535 relations of Wikidata.

    See :class:`OGBDataset` for the arguments.
    """

    name, relation_file = "ogbl-wikikg2", "reltype2relid.csv.gz"

    def _entities(self, folder: Path) -> dict[str, list[str]]:
        count = pd.read_csv(folder / "raw/num-node-list.csv.gz", header=None)[0][0]
        return {UNTYPED: _names(folder / "mapping/nodeidx2entityid.csv.gz", count)}


@cache
def import_ogb() -> Any:
    # Without `outdated`, ogb does not ask the network for a newer version of itself.
    modules: dict[str, Any] = sys.modules
    before, modules["outdated"] = modules.get("outdated"), None
    try:
        return import_module("ogb.linkproppred")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'OGB data needs the ogb package: run pip install ".[ogb]" in a clone of pyg_relkg, '
            f"or pip install ogb ({error})"
        ) from None
    finally:
        del modules["outdated"]
        if before is not None:
            modules["outdated"] = before


def _about(name: str) -> dict[str, str]:
    table = Path(import_ogb().__file__).with_name("master.csv")
    return {str(key): value for key, value in pd.read_csv(table, index_col=0)[name].items()}


def _has_files(folder: Path) -> bool:
    return folder.exists() and any(folder.iterdir())


def _fetch(name: str, about: dict[str, str], folder: Path) -> None:
    archive = folder.with_name(f"{about['download_name']}.zip")
    with locked(
        folder, folder.with_name(f".{folder.name}.lock"), wait=True
    ):  # Ranks start together.
        if _has_files(folder):
            return
        if not archive.is_file():
            download(name, about["url"], None, archive)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            try:
                with zipfile.ZipFile(archive) as members:
                    members.extractall(scratch)
                Path(scratch, about["download_name"]).replace(folder)
            except (zipfile.BadZipFile, zlib.error, EOFError, FileNotFoundError) as error:
                raise ValueError(
                    f"{archive} is damaged or is not {name} ({error}). Move it away to download "
                    "it again"
                ) from None
            except OSError:
                if not _has_files(folder):  # Without locks, another rank may have been faster.
                    raise


def _ids(graph: KnowledgeGraph, arrays: dict[str, Any], key: str, end: str) -> Tensor:
    """Takes out ids that count within their node type, and gives them as ids of the graph."""
    ids = torch.as_tensor(arrays.pop(key))
    check_range(key, ids, max(graph.counts))
    if not graph.is_typed:
        return ids.int()
    kinds = pd.Index(list(graph.entities)).get_indexer(pd.Index(arrays[f"{end}_type"]))
    kind = torch.from_numpy(kinds).view(-1, *[1] * (ids.dim() - 1))
    if (kind < 0).any() or (ids >= torch.tensor(graph.counts)[kind]).any():
        raise ValueError(f"'{key}' has an unknown node type, or an id beyond its type's count")
    return ids.int() + torch.tensor([*graph.starts.values()]).int()[kind]


def _names(path: Path, count: int) -> list[str]:
    """From a table of index and name. An index stands in for a missing name, or marks a repeat."""
    names = pd.Series(range(count)).astype(str)
    if path.is_file():
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        given = table.iloc[:, 1].map(clean).set_axis(table.iloc[:, 0].astype(int))
        given = given[given != ""].reindex(names.index).fillna(names)
        names = given.where(~given.duplicated(), given + " #" + names)
    return names.tolist()
