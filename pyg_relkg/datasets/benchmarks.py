"""FB15k-237 and WN18RR."""

import os
from collections.abc import Callable

from torch_geometric.data import HeteroData

from pyg_relkg.data import published
from pyg_relkg.datasets.base import SplitDataset


class Benchmark(SplitDataset):
    """A published graph with its published splits.

    Args:
        root: The folder that has, or gets, ``raw/``. (default: the data set's name under
            ``$RELKG_DATA``, or under the user's cache folder)
        split: ``"train"``, ``"val"`` or ``"test"``.
        transform: Applied to the ``HeteroData`` on each access.
    """

    name: str
    archive: published.Archive

    def __init__(
        self,
        root: str | os.PathLike | None = None,
        split: str = "train",
        transform: Callable[[HeteroData], HeteroData] | None = None,
    ) -> None:
        super().__init__(self.archive.read(root), self.archive.folder(root), split, transform)


class FB15k237(Benchmark):
    """FB15k-237 (Toutanova and Chen, 2015): 14,541 entities and 237 relations of Freebase.

    See :class:`Benchmark` for the arguments.
    """

    archive = published.FB15K_237
    name = archive.name


class WN18RR(Benchmark):
    """WN18RR (Dettmers et al., 2018): 40,943 word senses and 11 relations of WordNet 3.0.

    See :class:`Benchmark` for the arguments.
    """

    archive = published.WN18RR
    name = archive.name
