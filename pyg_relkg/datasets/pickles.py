"""Opens what ``torch.save`` wrote, in any pickle protocol, without running code from the file."""

import codecs
import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pickle import _Unpickler as PythonUnpickler  # The one in C has no memo to replace.
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch

from pyg_relkg._utils.torch_internals import rebuild_tensor

ALLOWED: dict[str, Callable[..., Any]] = {
    "__builtin__.bytes": bytes,
    "_codecs.encode": codecs.encode,
    "collections.OrderedDict": OrderedDict,
    "numpy.dtype": np.dtype,
    # An array starts empty and is then filled. Its real constructor would take raw pointers.
    "numpy.ndarray": lambda: None,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": np.int64(0).__reduce__()[0],  # type: ignore[dict-item]
    "numpy.core.numeric._frombuffer": np.empty(1).__reduce_ex__(5)[0],  # type: ignore[dict-item]
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
}


LARGE = 1 << 24
FORGOTTEN = object()


class ForgetfulMemo(dict):
    """An unpickler remembers all that it reads. This forgets the raw forms of large arrays."""

    def __setitem__(self, key: int, value: Any) -> None:
        parts = value if isinstance(value, tuple) else [value]
        is_raw = any(isinstance(part, str | bytes) and len(part) >= LARGE for part in parts)
        super().__setitem__(key, FORGOTTEN if is_raw else value)

    def __getitem__(self, key: int) -> Any:
        if (value := super().__getitem__(key)) is FORGOTTEN:
            raise pickle.UnpicklingError("two arrays share their raw form")
        return value


class ArrayUnpickler(PythonUnpickler):
    def __init__(self, file: IO[bytes], **options: Any) -> None:
        super().__init__(file, **options)
        self.memo = ForgetfulMemo()

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.")  # NumPy 2 renamed it.
        if key not in ALLOWED:
            raise pickle.UnpicklingError(f"{key} is not allowed")
        return partial(ALLOWED[key])  # A wrapper, since a pickle can set attributes on this.


def _load_one(file: IO[bytes], **options: Any) -> Any:
    return ArrayUnpickler(file, **options).load()


def load_arrays(path: Path) -> Any:
    """The file's arrays, tensors, lists and text. Anything else is an ``UnpicklingError``."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2]: name for name in archive.namelist()}
            if "data.pkl" in names and not any(n.startswith(("data/", "code/")) for n in names):
                # It has neither tensors nor TorchScript. Torch would hold two more copies of it.
                with archive.open(names["data.pkl"]) as file:
                    return _load_one(file)
    try:
        # This comes first as it refuses TorchScript and tar files, which bypass the unpickler.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:  # It knows neither NumPy's arrays nor protocols 4 and 5.
        module = SimpleNamespace(__name__=__name__, Unpickler=ArrayUnpickler, load=_load_one)
        return torch.load(path, "cpu", module, weights_only=False)
