"""Takes a model through training and into its run folder, whatever the task."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch

from pyg_relkg.config import Settings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.distributed import ALONE, World
from pyg_relkg.manifest import digest
from pyg_relkg.presets import read_config
from pyg_relkg.run_writer import RunWriter
from pyg_relkg.storage import RunFolder, graph_files
from pyg_relkg.text import say
from pyg_relkg.training import Record, Trainer, Weights, best_record

STOPS = {"epochs": "Finished", "minutes": "Out of time", "patience": "No more gain"}
CHECKPOINT_SHARE = 0.03
"""Checkpoints come as often as they can while they take at most this share of the time."""


class BaseRun(ABC):
    """A model with its graph, settings and results.

    Attributes:
        path: The run folder, or ``None`` if the run is only in memory.
        metrics: The metrics of each held-out split, and how they were measured.
        history: A record of each epoch.
        world: The processes that share training and evaluation, while those go on.
    """

    task: ClassVar[str]
    monitor: ClassVar[str]

    def __init__(self, graph: KnowledgeGraph, settings: Settings, model: torch.nn.Module) -> None:
        self.graph, self.settings, self.model = graph, settings, model.eval()
        self.path: Path | None = None
        self.metrics: dict[str, Any] = {}
        self.history: list[Record] = []
        self.world = ALONE

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @abstractmethod
    def trainer(self) -> Trainer: ...

    @abstractmethod
    def measure(self) -> dict[str, Any]:
        """What ``metrics`` is to hold."""

    @abstractmethod
    def write_extras(self, folder: Path) -> None:
        """Writes the files that are for people, and that nothing reads back."""

    def data_files(self) -> dict[str, bytes]:
        return graph_files(self.graph)

    def restore(self, folder: RunFolder) -> None:
        weights: Weights
        weights, self.history, self.metrics = folder.results()
        try:
            self.model.load_state_dict(weights)
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:300]
            raise ValueError(
                f"The weights in {folder.path} do not fit the model: {detail}"
            ) from None
        self.path = folder.path

    def save(self, out: str | Path, overwrite: bool = False) -> None:
        """Writes the run into a folder that :func:`pyg_relkg.load` opens."""
        folder = RunWriter(out, resume=False, overwrite=overwrite)
        folder.check_free()
        with folder.locked():
            folder.begin(self.task, asdict(self.settings), self.data_files())
            self.finish(folder)

    def finish(self, folder: RunWriter) -> None:
        folder.finish(self.model.state_dict(), self.history, self.metrics, self.write_extras)
        self.path = folder.path


R = TypeVar("R", bound=BaseRun)


@dataclass
class Job:
    """Where a run goes, and what may happen to one that is there. Only rank 0 has the folder."""

    out: str | Path | None
    resume: bool
    overwrite: bool
    verbose: bool
    world: World

    def __post_init__(self) -> None:
        leads = self.world.rank == 0
        self.verbose = self.verbose and leads
        self.folder: RunWriter | None = None
        if self.out is not None and leads:
            self.folder = RunWriter(self.out, self.resume, self.overwrite)
        self.world.lead(self._check_folder)

    def _check_folder(self) -> None:
        if self.folder is not None:
            self.folder.check_free()
        elif self.resume:
            raise ValueError("--resume needs the run's folder as --out")

    def say(self, text: str) -> None:
        if self.verbose:
            say(text)

    def given(
        self, task: str, cls: type[Settings], config: str | Path | None, options: dict[str, Any]
    ) -> dict[str, Any]:
        """The settings that the user chose. A resumed run fills the gaps with its own."""
        given = cls.checked({} if config is None else read_config(config))
        given |= cls.checked({key: value for key, value in options.items() if value is not None})
        return self.world.lead(lambda: self._saved(task, cls, given)) | given

    def _saved(self, task: str, cls: type[Settings], given: dict[str, Any]) -> dict[str, Any]:
        """The settings of the run to resume, if ``given`` agrees with them."""
        if not (self.resume and self.folder is not None and self.folder.exists()):
            return {}
        manifest = self.folder.manifest()
        if manifest["task"] != task:
            raise ValueError(f"Cannot resume {self.out}: its task is {manifest['task']!r}")
        saved = asdict(cls(**cls.checked(manifest["settings"])))  # An older run lacks some.
        changes = [
            f"{key} was {saved[key]!r}, now {value!r}"
            for key, value in given.items()
            if key != "device" and value != saved[key]
        ]
        if changes:
            raise ValueError(f"Cannot resume {self.out} with other settings: {'; '.join(changes)}")
        return saved

    def execute(self, run: R) -> R:
        world = run.world = self.world
        with ExitStack() as held:
            if self._train(run, held):
                run.metrics = {**run.measure(), "best_epoch": _best_epoch(run)}
                world.lead(lambda: self._finish(run))
        run.path, run.history, run.metrics = world.lead(
            lambda: (run.path, run.history, run.metrics)
        )
        run.world = ALONE  # From here on, any rank may use the run by itself.
        return run

    def _train(self, run: BaseRun, held: ExitStack) -> bool:
        """False if the run is finished already. The trainer's memory is free on return."""
        trainer = run.trainer()
        self._check_alike(run)
        if not self.world.lead(lambda: self._begin(run, trainer, held)):
            self.world.broadcast(run.model.state_dict())
            return False
        hook = None if self.folder is None else _recorder(self.folder, trainer)
        trainer.fit(hook, progress=self.verbose)
        run.history, last = trainer.history, trainer.history[-1]
        self.say(
            f"{STOPS[last['stop']]} after {last['epoch']} epochs and {last['seconds']:.0f} s; "
            f"keeping the weights of epoch {_best_epoch(run)}"
        )
        return True

    def _check_alike(self, run: BaseRun) -> None:
        if self.world.size == 1:
            return
        own = asdict(run.settings) | {"device": run.device.type}
        own["data"] = [digest(content) for content in run.data_files().values()]
        first, *others = self.world.gather(own)
        for rank, other in enumerate(others, start=1):
            if different := [key for key in first if other.get(key) != first[key]]:
                raise ValueError(
                    f"Expected the same data and settings in all processes (got other "
                    f"{', '.join(different)} in rank {rank} than in rank 0)"
                )

    def _begin(self, run: BaseRun, trainer: Trainer, held: ExitStack) -> bool:
        """Takes the folder, and says whether there is training to do."""
        if (folder := self.folder) is None:
            return True
        files = run.data_files()
        # A finished run with nothing left to move needs no lock, nor leave to write.
        if not folder.staging.exists() and self._is_finished(folder, run, files):
            return False
        held.enter_context(folder.locked())
        if self._is_finished(folder, run, files):
            return False
        if self.resume and (state := folder.checkpoint()) is not None:
            trainer.restore(state)
            self.say(f"Resuming after epoch {len(state.history)}")
        folder.begin(run.task, asdict(run.settings), files)
        folder.write_log(trainer.history)
        return True

    def _finish(self, run: BaseRun) -> None:
        if self.folder is not None:
            run.finish(self.folder)
            self.say(f"Saved in {self.folder.path}")

    def _is_finished(self, folder: RunFolder, run: BaseRun, files: dict[str, bytes]) -> bool:
        if not (self.resume and folder.exists()):
            return False
        self._saved(run.task, type(run.settings), asdict(run.settings))
        if not folder.holds(files):
            raise ValueError(f"Cannot resume {self.out}: it was started on other data")
        if finished := folder.manifest()["finished"]:
            run.restore(folder)
            self.say(f"{self.out} is finished already")
        return finished


def _best_epoch(run: BaseRun) -> int:
    return best_record(run.history, run.monitor)["epoch"]


def _recorder(folder: RunWriter, trainer: Trainer) -> Callable[[Record], None]:
    due = 0.0

    def record_epoch(record: Record) -> None:
        nonlocal due
        if (start := time.monotonic()) >= due or "stop" in record:
            folder.save_checkpoint(trainer.state())
            due = start + (time.monotonic() - start) / CHECKPOINT_SHARE
        folder.append_log(record)

    return record_epoch
