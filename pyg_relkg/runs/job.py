"""Takes a model through training and into its run folder, whatever the task."""

import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from pyg_relkg._utils.devices import free_bytes, pick_device
from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg._utils.settings import Settings
from pyg_relkg._utils.text import say
from pyg_relkg.config.settings import DEFAULTS, RATIOS
from pyg_relkg.recipes.base import Recipe
from pyg_relkg.recipes.memory import check_fits, fitting_settings
from pyg_relkg.runs.base import Run, fitting_weights
from pyg_relkg.runs.store.folder import CHECKPOINT, REHEARSAL, RunFolder
from pyg_relkg.runs.store.manifest import digest
from pyg_relkg.runs.store.writer import RunWriter
from pyg_relkg.training.chain import counted_on
from pyg_relkg.training.trainer import Callback, Record, Trainer, best_record, by_part

R = TypeVar("R", bound=Run)
STOPS = {
    "epochs": "Finished",
    "minutes": "Out of time",
    "patience": "No more gain",
    "callback": "Stopped by the callback",
}
CHECKPOINT_SHARE = 0.03
"""Checkpoints come as often as they can while they take at most this share of the time."""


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
        verbose: bool,
        world: World,
    ) -> None:
        self.task, self.given, self.out, self.resume, self.world = task, given, out, resume, world
        self.verbose = verbose and world.rank == 0
        self.folder = (
            RunWriter(out, resume, overwrite) if out is not None and world.rank == 0 else None
        )
        self.saved = world.broadcast(self._open_folder)
        self.values = DEFAULTS | (self.saved or {}) | dict(given)
        self.device = pick_device(self.values["device"], world)

    def say(self, text: str) -> None:
        if self.verbose and text:
            say(text)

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

    # Setting up ##############################################################################

    def settings(self, recipe: Recipe, ratios: Mapping[str, float]) -> Settings:
        """Returns settings that suit the recipe's graph and the free memory.

        ``ratios`` are the shares of those splits that were drawn. Others are not read.
        """
        free = free_bytes(self.device, self.world)
        if self.saved is not None:
            settings = recipe.settings(self.saved | {"device": self.values["device"]})
            self._check_unchanged(settings, self.given)
            check_fits(recipe.need(settings), free, self.device)
        else:
            given = {name: v for name, v in self.given.items() if name not in RATIOS}
            settings = fitting_settings(recipe, given | dict(ratios), free, self.device, self.say)
        if self.saved is None and (unused := sorted(self.given.keys() - settings.keys())):
            warnings.warn(f"{recipe.name} does not use {', '.join(unused)} here", stacklevel=3)
        return settings

    # Training ################################################################################

    def execute(self, run: R, callback: Callback | None = None) -> R:
        """Returns ``run``, trained, measured and saved."""
        world = run.world = self.world
        for note in run.recipe.notes() if self.saved is None else ():
            self.say(note)
        place = f"{self.device.type} in {world.size} processes" if world.size > 1 else self.device
        self.say(f"Training {run.recipe.name} on {place}: {run.recipe.summary(run.settings)}")
        with ExitStack() as held:
            if self._train(run, held, callback):
                run.trained()
                run.metrics = {**run.measure(), "best_epoch": _best_epoch(run)}
                world.broadcast(lambda: self._finish(run))
        results = world.broadcast(lambda: (run.path, run.history, run.metrics))
        run.path, run.history, run.metrics = results
        run.world = ALONE  # From here on, any rank may use the run by itself.
        return run

    def _train(self, run: Run, held: ExitStack, callback: Callback | None) -> bool:
        """False if the run is finished already. The trainers' memory is free on return."""
        rehearsal, file = run.rehearsal, CHECKPOINT if run.rehearsal is None else REHEARSAL
        (rehearsal or run).world = self.world
        trainer = (rehearsal or run).trainer()
        files = run.data_files() if self.folder is not None or self.world.size > 1 else {}
        self._check_alike(run, files)
        if not self.world.broadcast(lambda: self._take_folder(run, files, held, trainer, file)):
            self.world.broadcast_tensors(run.model.state_dict())
            return False
        if rehearsal is not None:
            self.say(f"First without {len(rehearsal.graph.val):,} facts, to fit probabilities on")
            self._fit(run, trainer, REHEARSAL, None)
            del trainer
            run.rehearsed()
            trainer = run.trainer()
            self.world.broadcast(lambda: self._restore(trainer, CHECKPOINT))
        if run.settings.get("update_anew") and run.recipe.embedding_of(run.model) is not None:
            self.say("The embedding trains from nothing, since it cannot otherwise forget a fact")
        elif (share := run.settings.get("update_share")) is not None:
            self.say(f"Going on from trained weights, for about {share:.0%} of a whole run")
        self._fit(run, trainer, CHECKPOINT, callback)
        return True

    def _fit(self, run: Run, trainer: Trainer, file: str, callback: Callback | None) -> None:
        """Adds the trainer's epochs to the run's history. ``file`` takes its checkpoints."""
        earlier, mark = run.history, {"rehearsal": True} if file == REHEARSAL else {}

        def in_run(record: Record) -> Record:
            return counted_on(record, earlier) | mark

        recorder = None
        if self.folder is not None:
            self.folder.write_log([*earlier, *map(in_run, trainer.history)])
            recorder = _recorder(self.folder, trainer, file, in_run)
        trainer.fit(recorder, callback, progress=self.verbose)
        own = list(map(in_run, trainer.history))
        run.history = [*earlier, *own]
        for part, records in by_part(own).items():
            last, best = records[-1], best_record(records, run.monitor)
            self.say(
                f"{f'{part}: ' if part else ''}{STOPS[last['stop']]} after {last['epoch']} epochs "
                f"and {last['seconds']:.0f} s; keeping the weights of epoch {best['epoch']}"
            )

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

    def _take_folder(
        self, run: Run, files: dict[str, bytes], held: ExitStack, trainer: Trainer, file: str
    ) -> bool:
        """Says whether there is training to do."""
        if (folder := self.folder) is None:
            return True
        # A finished run with nothing left to move needs no lock, nor leave to write.
        if not folder.staging.exists() and self._is_finished(folder, run, files):
            return False
        held.enter_context(folder.locked())
        if self._is_finished(folder, run, files):
            return False
        self._restore(trainer, file)
        folder.begin(run.about(), files)
        return True

    def _restore(self, trainer: Trainer, file: str) -> None:
        if self.resume and self.folder is not None and (state := self.folder.checkpoint(file)):
            with fitting_weights(self.folder):
                trainer.restore(state)
            self.say(f"Resuming after epoch {len(state.history)}")

    def _finish(self, run: Run) -> None:
        if self.folder is not None:
            run.finish(self.folder)
            self.say(f"Saved in {self.folder.path}")

    def _is_finished(self, folder: RunFolder, run: Run, files: dict[str, bytes]) -> bool:
        # Another process may have started a run here since the folder was first looked at.
        if (saved := self._saved_settings()) is None:
            return False
        self._check_unchanged(saved, run.settings)
        if not folder.holds(files):
            raise ValueError(f"Cannot resume {self.out}: it was started on other data")
        if finished := folder.manifest()["finished"]:
            run.restore(folder)
            self.say(f"{self.out} is finished already")
        return finished


def _best_epoch(run: Run) -> int:
    """In a mixture it is the first part's, which is the one that ``epochs`` is about."""
    own = [record for record in run.history if "rehearsal" not in record]
    return best_record(next(iter(by_part(own).values())), run.monitor)["epoch"]


def _recorder(
    folder: RunWriter, trainer: Trainer, file: str, in_run: Callable[[Record], Record]
) -> Callable[[Record], None]:
    due = 0.0

    def record_epoch(record: Record) -> None:
        nonlocal due
        if (start := time.monotonic()) >= due or "stop" in record:
            folder.save_checkpoint(trainer.state(), file)
            due = start + (time.monotonic() - start) / CHECKPOINT_SHARE
        folder.append_log(in_run(record))

    return record_epoch
