"""What all runs have: a graph, settings, a model and its results."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch

from pyg_relkg._utils.contexts import own_context
from pyg_relkg._utils.distributed import ALONE
from pyg_relkg._utils.seeding import seeded
from pyg_relkg._utils.settings import Settings
from pyg_relkg.data.vocabulary import Vocabulary
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.recipes.base import Recipe
from pyg_relkg.runs.store.folder import METRICS, RunFolder, graph_files
from pyg_relkg.runs.store.writer import RunWriter
from pyg_relkg.training.trainer import Record


class Run(ABC):
    """A model with its graph, settings and results.

    Attributes:
        graph: The facts as ids, with their names and splits.
        settings: The settings that the model reads, as attributes and as a mapping.
        model: The ``torch.nn.Module``.
        path: The run folder, or ``None`` if the run is only in memory.
        source: The name of the data, without its folder.
        metrics: The metrics of each held-out split, and how they were measured.
        history: A record of each epoch.
    """

    task: ClassVar[str]

    def __init__(self, recipe: Recipe, settings: Settings, device: torch.device) -> None:
        self.recipe, self.graph, self.settings = recipe, recipe.graph, settings
        with seeded(settings.seed, 0, torch.device("cpu")):
            self.model = recipe.build(settings).to(device).eval()
        self.vocabulary = Vocabulary(self.graph)
        self.path: Path | None = None
        self.source = ""
        self.metrics: dict[str, Any] = {}
        self.history: list[Record] = []
        self.world = ALONE  # The processes that share training and evaluation, while those go on.

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return next(self.model.parameters()).device

    def save(self, out: str | Path, overwrite: bool = False) -> None:
        """Writes the run into a folder that :func:`pyg_relkg.load` opens."""
        folder = RunWriter(out, resume=False, overwrite=overwrite)
        folder.check_free()
        with folder.locked(), own_context():
            folder.begin(self.about(), self.data_files())
            self.finish(folder)

    # For the job #############################################################################

    @property
    def held_out(self) -> HeldOut | None:
        """What validates the model in training."""
        return None

    @abstractmethod
    def measure(self) -> dict[str, Any]:
        """Returns what ``metrics`` is to hold."""

    @abstractmethod
    def write_extras(self, folder: Path) -> None:
        """Writes the files that are for people, and that nothing reads back."""

    def about(self) -> dict[str, Any]:
        """Returns what the manifest says about the run."""
        return {"task": self.task, "data": self.source, "settings": dict(self.settings)}

    def result_files(self) -> dict[str, Any]:
        """Returns the contents of the JSON files of a finished run, by name."""
        return {METRICS: self.metrics}

    def data_files(self) -> dict[str, bytes]:
        """Returns the contents of the files that hold the run's data, by name."""
        return graph_files(self.graph)

    def restore(self, folder: RunFolder) -> None:
        weights, self.history, self.metrics = folder.results()
        with fitting_weights(folder):
            self.model.load_state_dict(weights)
        self.path, self.source = folder.path, folder.manifest().get("data", "")

    def finish(self, folder: RunWriter) -> None:
        folder.finish(self.model.state_dict(), self.history, self.result_files(), self.write_extras)
        self.path = folder.path


@contextmanager
def fitting_weights(folder: RunFolder) -> Iterator[None]:
    """Explains a failure to load a folder's weights, as when another factory made the model."""
    try:
        yield
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise ValueError(f"The weights in {folder.path} do not fit the model: {detail}") from None
