"""Trains the parts of a model one after the other, with one log and one checkpoint for all."""

import time
from collections.abc import Callable
from functools import partial

from pyg_relkg._utils.progress import tell
from pyg_relkg.recipes.base import Part
from pyg_relkg.runs.base import fitting_weights
from pyg_relkg.runs.course import Turn
from pyg_relkg.runs.store.folder import CHECKPOINT, REHEARSAL
from pyg_relkg.runs.store.writer import RunWriter
from pyg_relkg.training.trainer import Callback, Record, State, Trainer, best_record, by_part

STOPS = {
    "epochs": "Finished",
    "minutes": "Out of time",
    "patience": "No more gain",
    "callback": "Stopped by the callback",
}
CHECKPOINT_SHARE = 0.03
"""Checkpoints come as often as they can while they take at most this share of the time."""


class Fitting:
    """One ``turn``. Its epochs and seconds count on from the ``earlier`` ones of its run."""

    def __init__(self, turn: Turn, folder: RunWriter | None, earlier: list[Record]) -> None:
        self.turn, self.folder, self.earlier, self.model = turn, folder, earlier, turn.run.model
        self.file = REHEARSAL if turn.is_rehearsal else CHECKPOINT
        self.history: list[Record] = []
        self._restored: State | None = None
        self._due = 0.0

    def restore(self, folder: RunWriter) -> None:
        """Goes on from the folder's checkpoint, if it has one."""
        if (state := folder.checkpoint(self.file)) is not None:
            with fitting_weights(folder):
                self.model.load_state_dict(state.weights)
            self.history, self._restored = state.history, state
            part, records = by_part(state.history).popitem()
            tell(f"Resuming after epoch {len(records)}{f' of {part}' if part else ''}")

    def fit(self, callback: Callback | None) -> list[Record]:
        """Returns the whole run's history."""
        run, parts, limit = self.turn.run, self.turn.parts(), self.turn.settings.minutes
        self.history = run.world.broadcast(lambda: self.history)
        run.world.broadcast_tensors(self.model.state_dict())
        if self.folder is not None:
            self.folder.write_log([*self.earlier, *map(self._in_run, self.history)])
        for part in parts[max(0, len(by_part(self.history)) - 1) :]:
            label = {"part": part.recipe.name} if len(parts) > 1 else {}
            before = [record for record in self.history if record.get("part") != label.get("part")]
            if before:  # The later part gets all the time that is left.
                left = max(part.settings.minutes, limit - before[-1]["seconds"] / 60)
                part = part._replace(settings=part.settings.replace(minutes=left))
            self._fit_part(part, before, label, callback)
            if self.history[-1]["stop"] == "callback":
                break
        is_whole = len(by_part(self.history)) == len(parts)
        run.recipe.finish(self.model, self.turn.settings, run.held_out, is_whole)
        return [*self.earlier, *map(self._in_run, self.history)]

    def _fit_part(
        self, part: Part, before: list[Record], label: Record, callback: Callback | None
    ) -> None:
        trainer = part.trainer(self.turn.run.held_out, self.turn.run.world)
        prefix = "".join(f"{name}." for name, m in self.model.named_children() if m is part.model)
        if self._restored is not None:
            trainer.restore(_of_part(self._restored, part, prefix, before))
            self._restored = None

        def in_turn(record: Record) -> Record:
            return _counted_on(record, before) | label

        ask = None if callback is None else lambda record: callback(in_turn(record))
        trainer.fit(partial(self._record, trainer, prefix, in_turn), ask)
        last, best = trainer.history[-1], best_record(trainer.history)
        tell(
            f"{''.join(f'{name}: ' for name in label.values())}{STOPS[last['stop']]} after "
            f"{last['epoch']} epochs and {last['seconds']:.0f} s; keeping the weights of epoch "
            f"{best['epoch']}"
        )

    def _record(
        self, trainer: Trainer, prefix: str, in_turn: Callable[[Record], Record], record: Record
    ) -> None:
        self.history.append(in_turn(record))
        if self.folder is None:
            return
        if (start := time.monotonic()) >= self._due or "stop" in record:
            own, weights = trainer.state(), self.model.state_dict()
            best = {prefix + name: weight for name, weight in own.best.items()}
            state = State(self.history, weights, own.optimizer, own.average, best)
            self.folder.save_checkpoint(state, self.file)
            self._due = start + (time.monotonic() - start) / CHECKPOINT_SHARE
        self.folder.append_log(self._in_run(self.history[-1]))

    def _in_run(self, record: Record) -> Record:
        mark = {"rehearsal": True} if self.turn.is_rehearsal else {}
        return _counted_on(record, self.earlier) | mark


def _of_part(state: State, part: Part, prefix: str, before: list[Record]) -> State:
    own = [_counted_on(record, before, -1) for record in state.history[len(before) :]]
    best = {name.removeprefix(prefix): weight for name, weight in state.best.items()}
    return State(own, part.model.state_dict(), state.optimizer, state.average, best)


def _counted_on(record: Record, before: list[Record], sign: int = 1) -> Record:
    """Adds the epochs and the seconds of the records ``before`` it, or takes them off."""
    seconds = record["seconds"] + (sign * before[-1]["seconds"] if before else 0)
    return record | {"epoch": record["epoch"] + sign * len(before), "seconds": round(seconds, 3)}
