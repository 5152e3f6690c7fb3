import os
from collections.abc import Callable

from torch_geometric.data import HeteroData, InMemoryDataset

from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.hetero import to_hetero_data


class SplitDataset(InMemoryDataset):
    """One split of a knowledge graph, as a PyG data set of a single ``HeteroData``.

    It has no ``process`` step, since PyG's runs pickles from the data folder.

    Attributes:
        graph: All three splits, as ids.
    """

    def __init__(
        self,
        graph: KnowledgeGraph,
        root: str | os.PathLike | None,
        split: str,
        transform: Callable[[HeteroData], HeteroData] | None,
    ) -> None:
        super().__init__(root and os.fspath(root), transform)
        self.graph, self.split = graph, split
        self.data = to_hetero_data(graph, split)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(split={self.split!r})"
