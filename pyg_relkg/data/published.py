"""Finds, downloads and reads the files of published data sets."""

import os
import shutil
import tarfile
import tempfile
import zlib
from dataclasses import dataclass
from gzip import BadGzipFile
from pathlib import Path

import platformdirs

from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.read import read_graph

FILES = ("train.txt", "valid.txt", "test.txt")
SOURCE = (
    "https://raw.githubusercontent.com/TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca"
)


def data_home() -> Path:
    return Path(os.environ.get("RELKG_DATA") or platformdirs.user_cache_dir("pyg_relkg"))


def download(name: str, url: str, sha256: str | None, archive: Path) -> None:
    import pooch  # It is slow to import, and seldom needed.

    try:
        fetch = pooch.HTTPDownloader(progressbar=True, timeout=30)
        pooch.retrieve(
            url, sha256 and f"sha256:{sha256}", archive.name, archive.parent, None, fetch
        )
    except (OSError, ValueError) as error:
        cause = "wrong checksum" if "SHA256" in str(error) else type(error).__name__
        raise OSError(
            f"Could not download {name} ({cause}). Try again, or fetch {url} "
            f"yourself and save it as {archive}"
        ) from error


@dataclass
class Archive:
    """A graph whose three splits are published as one ``.tar.gz``."""

    name: str
    url: str
    sha256: str

    def folder(self, root: str | os.PathLike | None) -> Path:
        return data_home() / self.name if root is None else Path(root).expanduser()

    def read(self, root: str | os.PathLike | None = None) -> KnowledgeGraph:
        raw = self.folder(root) / "raw"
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


FB15K_237 = Archive(
    "FB15k-237",
    f"{SOURCE}/FB15k-237.tar.gz",
    "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8",
)
WN18RR = Archive(
    "WN18RR",
    f"{SOURCE}/WN18RR.tar.gz",
    "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060",
)
