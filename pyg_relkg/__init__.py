"""Learning on knowledge graphs in PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from pyg_relkg.api.comparison import compare as compare
    from pyg_relkg.api.inspection import inspect as inspect
    from pyg_relkg.api.loading import load as load
    from pyg_relkg.api.pretrained import pretrained as pretrained
    from pyg_relkg.api.reading import read_triples as read_triples
    from pyg_relkg.api.training import classify as classify
    from pyg_relkg.api.training import train as train
    from pyg_relkg.api.training import update as update
    from pyg_relkg.data.hetero import to_relational as to_relational
    from pyg_relkg.runs.classifier_run import ClassifierRun as ClassifierRun
    from pyg_relkg.runs.link_run import LinkRun as LinkRun

_HOMES = {
    **dict.fromkeys(["classify", "train", "update"], "api.training"),
    "compare": "api.comparison",
    "inspect": "api.inspection",
    "load": "api.loading",
    "pretrained": "api.pretrained",
    "read_triples": "api.reading",
    "to_relational": "data.hetero",
    "ClassifierRun": "runs.classifier_run",
    "LinkRun": "runs.link_run",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `relkg --help` must not pay.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"pyg_relkg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
