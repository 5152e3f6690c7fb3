"""Learning on knowledge graphs in PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from pyg_relkg.api import classify, inspect, load, train, update
    from pyg_relkg.data import read_triples, to_relational
    from pyg_relkg.runs.classifier_run import ClassifierRun
    from pyg_relkg.runs.link_run import LinkRun

__all__ = [
    "ClassifierRun",
    "LinkRun",
    "classify",
    "inspect",
    "load",
    "read_triples",
    "to_relational",
    "train",
    "update",
]
_HOMES = {
    "read_triples": "data",
    "to_relational": "data",
    "ClassifierRun": "runs.classifier_run",
    "LinkRun": "runs.link_run",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `relkg --help` must not pay.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"pyg_relkg.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
