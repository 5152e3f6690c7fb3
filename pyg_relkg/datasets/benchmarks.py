"""FB15k-237 and WN18RR."""

import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable
from gzip import BadGzipFile
from pathlib import Path

from torch_geometric.data import HeteroData

from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.read import read_graph
from pyg_relkg.datasets.base import SplitDataset, data_home, download

FILES = ("train.txt", "valid.txt", "test.txt")
SOURCE = (
    "https://raw.githubusercontent.com/TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca"
)


class Benchmark(SplitDataset):
    """A published graph with its published splits.

    Args:
        root: The folder that has, or gets, ``raw/``. (default: the data set's name under
            ``$RELKG_DATA``, or under the user's cache folder)
        split: ``"train"``, ``"val"`` or ``"test"``.
        transform: Applied to the ``HeteroData`` on each access.
    """

    name: str
    url: str
    sha256: str

    def __init__(
        self,
        root: str | os.PathLike | None = None,
        split: str = "train",
        transform: Callable[[HeteroData], HeteroData] | None = None,
    ) -> None:
        if root is None:
            root = data_home() / self.name
        super().__init__(self._read(Path(root).expanduser() / "raw"), root, split, transform)

    def _read(self, raw: Path) -> KnowledgeGraph:
        if all((raw / file).is_file() for file in FILES):
            return read_graph([raw / file for file in FILES])
        archive = raw / f"{self.name}.tar.gz"
        if not archive.is_file():
            download(self.name, self.url, self.sha256, archive)
        try:
            with tarfile.open(archive) as tar, tempfile.TemporaryDirectory() as folder:
                for member in tar:
                    file = Path(member.name).name
                    if file in FILES and (stream := tar.extractfile(member)):
                        with Path(folder, file).open("wb") as copy:
                            shutil.copyfileobj(stream, copy)
                return read_graph([Path(folder, file) for file in FILES])
        except (tarfile.TarError, EOFError, zlib.error, BadGzipFile, FileNotFoundError) as error:
            raise ValueError(
                f"{archive} is damaged or lacks one of {', '.join(FILES)} ({error}). "
                "Delete it to download it again"
            ) from None


class FB15k237(Benchmark):
    """FB15k-237 (Toutanova and Chen, 2015): 14,541 entities and 237 relations of Freebase.

    See :class:`Benchmark` for the arguments.
    """

    name = "FB15k-237"
    url = f"{SOURCE}/FB15k-237.tar.gz"
    sha256 = "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"


class WN18RR(Benchmark):
    """WN18RR (Dettmers et al., 2018): 40,943 word senses and 11 relations of WordNet 3.0.

    See :class:`Benchmark` for the arguments.
    """

    name = "WN18RR"
    url = f"{SOURCE}/WN18RR.tar.gz"
    sha256 = "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"
