"""Opens what ``torch.save`` wrote, in any pickle protocol, without running code from the file."""

import codecs
import pickle
import warnings
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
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


class ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.")  # NumPy 2 renamed it.
        if key not in ALLOWED:
            raise pickle.UnpicklingError(f"{key} is not allowed")
        return partial(ALLOWED[key])  # A wrapper, since a pickle can set attributes on this.


def _load_one(file: IO[bytes], **options: Any) -> Any:
    return ArrayUnpickler(file, **options).load()


def load_arrays(path: Path) -> Any:
    """The file's arrays, tensors, lists and text. Anything else is an ``UnpicklingError``."""
    try:
        # This comes first as it refuses TorchScript and tar files, which bypass the unpickler.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:  # It knows neither NumPy's arrays nor protocols 4 and 5.
        module = SimpleNamespace(__name__=__name__, Unpickler=ArrayUnpickler, load=_load_one)
        return torch.load(path, "cpu", module, weights_only=False)
