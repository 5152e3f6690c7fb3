"""Trains the parts of a model one after the other, as one run that can be resumed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from pyg_relkg._utils.distributed import World
from pyg_relkg.training.trainer import Callback, Record, State, Trainer, Weights


class Link(NamedTuple):
    """One part of the model in the chain."""

    name: str
    """What its records say under ``"part"``."""
    module: str
    """Its name within the whole model."""
    trainer: Callable[[float], Trainer]
    """Makes its trainer, given the seconds that the parts before it took."""


class TrainerChain:
    """Has the interface of a :class:`Trainer`. Epochs and seconds count on from part to part.

    Args:
        model: The whole model.
        parts: Its parts, in the order of their training.
        finish: Called at the end, with whether all parts were trained.
        world: The processes that share the training.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        parts: Sequence[Link],
        finish: Callable[[bool], None],
        world: World,
    ) -> None:
        self.model, self.parts, self.finish, self.world = model, parts, finish, world
        self.history: list[Record] = []
        self._restored: State | None = None

    def fit(
        self, on_epoch: Callable[[Record], None] | None = None, callback: Callback | None = None
    ) -> None:
        self.history = self.world.broadcast(lambda: self.history)
        self.world.broadcast_tensors(self.model.state_dict())
        names = [part.name for part in self.parts]
        for part in self.parts[names.index(self.history[-1]["part"]) if self.history else 0 :]:
            self._fit_part(part, on_epoch, callback)
            if self.history[-1]["stop"] == "callback":
                break
        self.finish(self.history[-1]["part"] == names[-1])

    def _fit_part(
        self, part: Link, on_epoch: Callable[[Record], None] | None, callback: Callback | None
    ) -> None:
        earlier = [record for record in self.history if record["part"] != part.name]
        epochs, seconds = len(earlier), earlier[-1]["seconds"] if earlier else 0.0
        trainer = part.trainer(seconds)
        self._current = part, trainer
        if (state := self._restored) is not None:
            own = [_shifted(record, -epochs, -seconds) for record in state.history[epochs:]]
            weights, best = (_of_module(part.module, w) for w in (state.weights, state.best))
            trainer.restore(State(own, weights, state.optimizer, state.average, best))
            self._restored = None

        def in_whole_run(record: Record) -> Record:
            return counted_on(record, earlier) | {"part": part.name}

        def record_epoch(record: Record) -> None:
            self.history.append(in_whole_run(record))
            if on_epoch is not None:
                on_epoch(self.history[-1])

        ask = None if callback is None else lambda record: callback(in_whole_run(record))
        trainer.fit(record_epoch, ask)
        del self._current  # Frees its optimiser.

    def state(self) -> State:
        part, trainer = self._current
        own, weights = trainer.state(), self.model.state_dict()
        best = {f"{part.module}.{name}": weight for name, weight in own.best.items()}
        return State(self.history, weights, own.optimizer, own.average, best)

    def restore(self, state: State) -> None:
        self.history, self._restored = list(state.history), state
        self.model.load_state_dict(state.weights)


def counted_on(record: Record, earlier: list[Record]) -> Record:
    """Returns the record with its epoch and seconds counted from before the ``earlier`` ones."""
    return _shifted(record, len(earlier), earlier[-1]["seconds"] if earlier else 0.0)


def _shifted(record: Record, epochs: int, seconds: float) -> Record:
    total = round(record["seconds"] + seconds, 3)
    return record | {"epoch": record["epoch"] + epochs, "seconds": total}


def _of_module(module: str, weights: Weights) -> Weights:
    prefix = f"{module}."
    return {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}
