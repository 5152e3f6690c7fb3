"""Learning on knowledge graphs in PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from pyg_relkg.api import classify, inspect, load, train
    from pyg_relkg.data import read_triples, to_relational

__all__ = ["classify", "inspect", "load", "read_triples", "to_relational", "train"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `relkg --help` must not pay.
    if name in ("read_triples", "to_relational"):
        return getattr(import_module("pyg_relkg.data"), name)
    if name in __all__:
        return getattr(import_module("pyg_relkg.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
