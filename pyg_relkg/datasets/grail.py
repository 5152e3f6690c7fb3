"""GraIL's splits, for models that answer about entities that they never saw."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from torch_geometric.data import HeteroData

from pyg_relkg._utils.text import unknown
from pyg_relkg.data.alignment import aligned
from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.published import FILES, data_home, download
from pyg_relkg.data.read import read_graph
from pyg_relkg.datasets.base import SplitDataset


class GraIL(SplitDataset):
    """An inductive split of Teru, Denis and Hamilton (2020): two graphs with no entity in common.

    Args:
        root: The folder that has, or gets, a folder for each graph. (default: ``grail`` under
            ``$RELKG_DATA``, or under the user's cache folder)
        name: ``fb237``, ``WN18RR`` or ``nell``, followed by ``_v1`` to ``_v4``.
        split: ``"train"``, ``"val"`` or ``"test"``.
        transform: Applied to the ``HeteroData`` on each access.
        inductive: Whether to give the graph for testing in place of the one for training. Its
            relations have the same ids as in the other.
    """

    url = "https://raw.githubusercontent.com/kkteru/grail/master/data"
    names: ClassVar[list[str]] = [
        f"{source}_v{version}" for source in ("fb237", "WN18RR", "nell") for version in range(1, 5)
    ]

    def __init__(
        self,
        root: str | os.PathLike | None = None,
        name: str = "fb237_v1",
        split: str = "train",
        transform: Callable[[HeteroData], HeteroData] | None = None,
        inductive: bool = False,
    ) -> None:
        if name not in self.names:
            raise unknown("GraIL split", name, self.names)
        folder = Path(root or data_home() / "grail").expanduser()
        graph = self._read(folder / name)
        if inductive:
            graph = aligned(self._read(folder / f"{name}_ind"), graph)
        super().__init__(graph, folder, split, transform)

    def _read(self, folder: Path) -> KnowledgeGraph:
        for file in FILES:
            if not (folder / file).is_file():
                download(folder.name, f"{self.url}/{folder.name}/{file}", None, folder / file)
        return read_graph([folder / file for file in FILES])
