"""Every private API of Numba that we use. ``tests/ops/test_safety.py`` checks each one."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, registry


@cache
def compiles_with(feature: str) -> bool:
    """Whether kernels may use a feature of the CPU. Numba's settings can rule some out."""
    _, _, features = registry.cpu_target.target_context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


def keep_on_disk(kernel: Any, version: Callable[[], str | None]) -> None:
    """Caches a kernel, or raises a ``RuntimeError`` if there is no folder to write to.

    ``version()`` stands for all source that the kernel is made of. If it is ``None``, nothing is
    read or written.
    """
    kernel.enable_caching()
    own = kernel._cache
    own._cache_file = _FileForEachKey(own.cache_path, own._impl.filename_base, version)


class _FileForEachKey(caching.IndexDataCacheFile):
    """Names a file after the types, the CPU and the source that its code is for.

    Numba numbers its files in an index, so two processes can give one number to different code.
    """

    def __init__(self, folder: str, name: str, version: Callable[[], str | None]) -> None:
        super().__init__(folder, name, source_stamp=None)
        self.folder, self.name, self.version = Path(folder), name, version

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return (version := self.version()) and self._load_data(self._file(version, key))
        return None

    def save(self, key: Any, data: Any) -> None:
        if (version := self.version()) is None:
            return
        with suppress(OSError):
            self._save_data(self._file(version, key), data)
            for file in self.folder.glob(f"{self.name.partition('-')[0]}-*.nbc"):
                if version not in file.name:
                    file.unlink()

    def _file(self, version: str, key: Any) -> str:
        digest = hashlib.sha256(repr((numba.__version__, key)).encode()).hexdigest()
        return f"{self.name}.{version}.{digest[:24]}.nbc"
