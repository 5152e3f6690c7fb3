"""Takes a model through training and into its run folder, whatever the task."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pyg_relkg._utils.devices import free_bytes, memory_advice, pick_device
from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg._utils.progress import begin, is_reporting, tell
from pyg_relkg._utils.settings import Settings
from pyg_relkg.config.settings import DEFAULTS
from pyg_relkg.recipes.base import Recipe
from pyg_relkg.recipes.resolving import chosen_settings
from pyg_relkg.runs.base import Run
from pyg_relkg.runs.course import Turn, forecast
from pyg_relkg.runs.fitting import Fitting
from pyg_relkg.runs.store.folder import RunFolder
from pyg_relkg.runs.store.manifest import digest
from pyg_relkg.runs.store.writer import RunWriter
from pyg_relkg.training.trainer import Callback, best_record, by_part

R = TypeVar("R", bound=Run)


class Job:
    """One call of ``train`` or ``classify``. Of several ranks, only the first has the folder.

    Attributes:
        given: The settings that the user chose.
        saved: The settings of the run to resume, or ``None`` if there is none.
        values: The settings that are known before the graph is: defaults, saved and given ones.
    """

    def __init__(
        self,
        task: str,
        given: Mapping[str, Any],
        out: str | Path | None,
        resume: bool,
        overwrite: bool,
        world: World,
    ) -> None:
        self.task, self.given, self.out, self.resume, self.world = task, given, out, resume, world
        self.folder = None if out is None or world.rank > 0 else RunWriter(out, resume, overwrite)
        self.saved = world.broadcast(self._open_folder)
        self.values = DEFAULTS | (self.saved or {}) | dict(given)
        self.device = pick_device(self.values["device"], world)

    def _open_folder(self) -> dict[str, Any] | None:
        if self.folder is not None:
            self.folder.check_free()
        elif self.resume:
            raise ValueError("--resume needs the run's folder as --out")
        return self._saved_settings()

    def _saved_settings(self) -> dict[str, Any] | None:
        if not (self.resume and self.folder is not None and self.folder.exists()):
            return None
        if (task := self.folder.manifest()["task"]) != self.task:
            raise ValueError(f"Cannot resume {self.out}: its task is {task!r}")
        return self.folder.settings()

    def _check_unchanged(self, saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        names = [name for name in now if name in saved and name != "device"]
        changes = [f"{n} was {saved[n]!r}, now {now[n]!r}" for n in names if now[n] != saved[n]]
        if changes:
            raise ValueError(f"Cannot resume {self.out} with other settings: {'; '.join(changes)}")

    def settings(self, recipe: Recipe, ratios: Mapping[str, float]) -> Settings:
        """Returns the settings of a new run, or those of the run to resume if they still fit."""
        if self.saved is None:
            return chosen_settings(recipe, self.given, ratios, self.device, self.world)
        settings = recipe.settings(self.saved | {"device": self.values["device"]})
        self._check_unchanged(settings, self.given)
        free = free_bytes(self.device, self.world)
        recipe.need(settings, self.device).check_fits(free, self.device)
        return settings

    def execute(self, run: R, turns: Iterable[Turn], callback: Callback | None = None) -> R:
        """Returns ``run``, trained, measured and saved."""
        world = run.world = self.world
        for note in run.recipe.notes() if self.saved is None else ():
            tell(note)
        options = run.recipe.need(run.settings, self.device).options
        with ExitStack() as held, memory_advice(f"Lower {options}"):
            if self._train(run, turns, held, callback):
                begin("Measuring")
                run.metrics = {**run.measure(), "best_epoch": _best_epoch(run)}
                world.broadcast(lambda: self._finish(run))
        results = world.broadcast(lambda: (run.path, run.history, run.metrics))
        run.path, run.history, run.metrics = results
        run.world = ALONE  # From here on, any rank may use the run by itself.
        return run

    def _train(
        self, run: Run, turns: Iterable[Turn], held: ExitStack, callback: Callback | None
    ) -> bool:
        """False if the run is finished already."""
        world, files = self.world, {}
        if self.folder is not None or world.size > 1:
            files = run.data_files()
        self._check_alike(run, files)
        if not world.broadcast(lambda: self._take_folder(run, files, held)):
            world.broadcast_tensors(run.model.state_dict())
            return False
        place = f"{self.device.type} in {world.size} processes" if world.size > 1 else self.device
        for number, turn in enumerate(turns):
            if run.recipe.trains:
                tell(f"Training {run.recipe.name} on {place}: {turn.summary()}")
            fitting = Fitting(turn, self.folder, run.history)
            world.broadcast(partial(self._open, fitting, run, files if number == 0 else None))
            if number == 0 and is_reporting():
                tell(forecast(run, turn, fitting.history))
            run.history = fitting.fit(None if turn.is_rehearsal else callback)
        return True

    def _open(self, fitting: Fitting, run: Run, files: dict[str, bytes] | None) -> None:
        """Writes nothing until any checkpoint is known to fit."""
        if self.folder is not None and self.resume:
            fitting.restore(self.folder)
        if self.folder is not None and files is not None:
            self.folder.begin(run.about(), files)

    def _check_alike(self, run: Run, files: dict[str, bytes]) -> None:
        if self.world.size == 1:
            return
        own = {**run.settings, "device": run.device.type, "data": list(map(digest, files.values()))}
        first, *others = self.world.gather(own)
        for rank, other in enumerate(others, start=1):
            if different := [key for key in first if other.get(key) != first[key]]:
                raise ValueError(
                    f"Expected the same data and settings in all processes (got other "
                    f"{', '.join(different)} in rank {rank} than in rank 0)"
                )

    def _take_folder(self, run: Run, files: dict[str, bytes], held: ExitStack) -> bool:
        """Says whether there is training to do."""
        if (folder := self.folder) is None:
            return True
        # A finished run with nothing left to move needs no lock, nor leave to write.
        if not folder.staging.exists() and self._is_finished(folder, run, files):
            return False
        held.enter_context(folder.locked())
        return not self._is_finished(folder, run, files)

    def _finish(self, run: Run) -> None:
        if self.folder is not None:
            begin("Writing the report and the run")
            run.finish(self.folder)
            tell(f"Saved in {self.folder.path}")

    def _is_finished(self, folder: RunFolder, run: Run, files: dict[str, bytes]) -> bool:
        # Another process may have started a run here since the folder was first looked at.
        if (saved := self._saved_settings()) is None:
            return False
        self._check_unchanged(saved, run.settings)
        if not folder.holds(files):
            raise ValueError(f"Cannot resume {self.out}: it was started on other data")
        if finished := folder.manifest()["finished"]:
            run.restore(folder)
            tell(f"{self.out} is finished already")
        return finished


def _best_epoch(run: Run) -> int:
    """In a mixture it is the first part's, which is the one that ``epochs`` is about."""
    own = [record for record in run.history if "rehearsal" not in record]
    return best_record(next(iter(by_part(own).values())))["epoch"] if own else 0
