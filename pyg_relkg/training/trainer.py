"""The one training loop. It knows nothing of graphs."""

import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from tqdm import tqdm

from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg._utils.progress import begin
from pyg_relkg._utils.seeding import seeded
from pyg_relkg.config.settings import Schedule
from pyg_relkg.training.divergence import divergence
from pyg_relkg.training.gradients import sum_gradients

Record = dict[str, Any]
Weights = dict[str, Tensor]
Callback = Callable[[Record], bool | None]
"""Gets the record of each epoch that was validated. ``True`` stops training."""
AVERAGES_PER_EPOCH, TRIAL_STEPS = 8, 3


class Objective(Protocol):
    """A step is a draw and a loss."""

    def __len__(self) -> int:
        """Returns the number of steps in an epoch."""

    def batches(self) -> Sequence[Any]:
        """Returns an epoch's batches."""

    def draw(self, batch: Any) -> Any:
        """Returns this rank's queries, negatives and edges, or ``None`` if it has no part.

        Draws that all ranks share must come first.
        """

    def loss(self, draw: Any) -> Tensor:
        """Returns this rank's part of the batch's loss. Its shapes follow from the draw's."""


class Stage(NamedTuple):
    """A model, and how it is trained."""

    model: torch.nn.Module
    objective: Objective
    optimizer: torch.optim.Optimizer
    schedule: Schedule


@dataclass
class State:
    """All that training needs to go on from the end of an epoch."""

    history: list[Record] = field(default_factory=list)
    weights: Weights = field(default_factory=dict)
    optimizer: Weights = field(default_factory=dict)
    average: Weights = field(default_factory=dict)
    best: Weights = field(default_factory=dict)


def best_record(history: list[Record]) -> Record:
    """The earliest epoch with the highest validation MRR, or the last if none has any."""
    validated = [record for record in history if "val" in record]
    return max(validated, key=lambda record: record["val"]["mrr"]) if validated else history[-1]


def by_part(history: list[Record]) -> dict[str | None, list[Record]]:
    """The records of each part of a mixture, or all of them under ``None``."""
    parts: dict[str | None, list[Record]] = {}
    for record in history:
        parts.setdefault(record.get("part"), []).append(record)
    return parts


class Trainer:
    """Trains ``model``, and leaves it with its best weights.

    Each epoch seeds itself, so a run that goes on from a :class:`State` repeats an unbroken one.

    Args:
        stage: The model, its objective, its optimiser and its schedule.
        seed: Decides every draw.
        validate: Gives metrics for the model's present weights. Without it, the last are kept.
        world: The processes that share each batch. All take the same steps.
        name: What its progress bar calls the model.
    """

    def __init__(
        self,
        stage: Stage,
        seed: int,
        validate: Callable[[], dict[str, float]] | None = None,
        world: World = ALONE,
        name: str = "the model",
    ) -> None:
        self.model, self.objective, self.optimizer, self.schedule = stage
        self.seed, self.validate, self.name = seed, validate, name
        self.world, self._time_used, self._started = world, 0.0, 0.0
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.device = next(self.model.parameters()).device
        self.history: list[Record] = []
        self.average = self._copy() if self.schedule.average > 0 else {}
        self.best: Weights = {}

    def fit(
        self, on_epoch: Callable[[Record], None] | None = None, callback: Callback | None = None
    ) -> None:
        """``on_epoch`` gets every record, once it says whether training stops."""
        self._synchronize()
        steps, done = len(self.objective), len(self.history)
        self._started = time.monotonic() - (self.history[-1]["seconds"] if done else 0)
        self._read_clock()
        bar = begin(f"Training {self.name}", self._share_done(done * steps))
        while not (self.history and "stop" in self.history[-1]):
            with seeded(self.seed, len(self.history) + 1, self.device):
                record = self._epoch(bar)
            if "val" in record:
                bar.set_postfix({"validation MRR": record["val"]["mrr"]})
                self._ask(callback, record)
            if on_epoch is not None:
                on_epoch(record)
        self._end_with(self.best)

    def seconds_for_a_step(self) -> float:
        """Times a few steps, and puts the weights back. This trainer is of no further use."""
        before, times = self._copy("cpu"), list[float]()
        self.model.train()
        with seeded(self.seed, 1, self.device):
            for batch in islice(cycle(self.objective.batches()), TRIAL_STEPS):
                start = timeit.default_timer()
                float(self._step(batch, len(times)))  # Waits for the device.
                times.append(timeit.default_timer() - start)
        self._end_with(before)
        return min(times)

    def _end_with(self, weights: Weights) -> None:
        self.model.load_state_dict(weights)
        self.model.zero_grad()
        self.model.eval()

    def _epoch(self, bar: tqdm) -> Record:
        schedule, epoch, losses = self.schedule, len(self.history) + 1, []
        self.model.train()
        first = (epoch - 1) * len(self.objective)
        for step, batch in enumerate(self.objective.batches(), start=first):
            losses.append(self._step(batch, step))
            bar.n = self._share_done(step + 1)
            if self._time_used >= 1:
                break
        self._share_buffers()
        sums = [weight.detach().sum() for weight in self.model.parameters()]
        if not torch.stack([*sums, *losses]).isfinite().all():
            raise divergence(self.model, f"in epoch {epoch}")
        record: Record = {"epoch": epoch, "loss": float(torch.stack(losses).mean())}
        if self._time_used >= 1 or epoch >= schedule.epochs:
            record["stop"] = "epochs" if epoch >= schedule.epochs else "minutes"
        self.history.append(record)
        if "stop" in record or epoch % schedule.validate_every == 0:
            self._judge(record)
        record["seconds"] = round(time.monotonic() - self._started, 3)
        return record

    def _step(self, batch: Any, step: int) -> Tensor:
        schedule = self.schedule
        scale = min(1, (1 - self._share_done(step)) / schedule.decay) if schedule.decay > 0 else 1
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * scale
        self.optimizer.zero_grad()
        self.world.align_draws(self.device)  # Each rank's own draws take the generators apart.
        draw, loss = self.objective.draw(batch), torch.zeros((), device=self.device)
        if draw is not None:  # A rank may have no part in a small batch.
            loss = self.objective.loss(draw)
            loss.backward()
        loss = self.world.sum(loss.detach().float())
        if loss.is_cpu and not loss.isfinite():  # A GPU is asked only once an epoch.
            raise divergence(self.model, f"at step {step + 1}, where the loss is {float(loss)}")
        sum_gradients(list(self.model.parameters()), self.world)
        self.optimizer.step()
        self._read_clock()
        self._update_average(step)
        return loss

    def _share_done(self, steps: int) -> float:
        return min(1, max(steps / (self.schedule.epochs * len(self.objective)), self._time_used))

    def _update_average(self, step: int) -> None:
        # A pass over all weights costs more than a sparse step, so only some steps are averaged.
        steps = len(self.objective)
        stride = -(-steps // AVERAGES_PER_EPOCH)
        if self.average and ((steps - 1 - step % steps) % stride == 0 or self._time_used >= 1):
            share = min(1, stride / (self.schedule.average * (step + 1)))
            for name, weight in self.model.state_dict().items():
                if weight.is_floating_point():
                    self.average[name].lerp_(weight, share)

    def _ask(self, callback: Callback | None, record: Record) -> None:
        """Only the first rank asks, so that all stop together."""
        if callback is not None and self.world.broadcast(lambda: bool(callback(deepcopy(record)))):
            record["stop"] = "callback"

    def _judge(self, record: Record) -> None:
        """Validates the weights that would be kept, and keeps them if they are the best."""
        with self._averaged():
            if self.validate is not None:
                self.model.eval()
                try:
                    with torch.no_grad():
                        record["val"] = self.validate()
                except FloatingPointError as error:  # Finite weights can still overflow a score.
                    raise divergence(self.model, f"in epoch {record['epoch']}") from error
            best = best_record(self.history)
            if best is record:
                self.best = {}  # Freed before the new copy is made.
                self.best = self._copy("cpu")
        since = (record["epoch"] - best["epoch"]) // self.schedule.validate_every
        if 0 < self.schedule.patience <= since:
            record.setdefault("stop", "patience")

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        """Puts the average in the weights' place, without a copy of either."""
        weights = self.model.state_dict(keep_vars=True)
        own = {name: weights[name].data for name in self.average}
        for name, average in self.average.items():
            weights[name].data = average
        try:
            yield
        finally:
            for name, data in own.items():
                weights[name].data = data

    def _read_clock(self) -> None:
        if (limit := 60 * self.schedule.minutes) > 0:
            self._time_used = self.world.broadcast(
                lambda: (time.monotonic() - self._started) / limit
            )

    def _copy(self, device: str | None = None) -> Weights:
        weights = self.model.state_dict()
        return {name: weight.to(device, copy=True) for name, weight in weights.items()}

    def _synchronize(self) -> None:
        """Gives all ranks the state of the first, which alone reads the checkpoint."""
        if self.world.size > 1:
            own = self.state()
            parts = map(
                self.world.broadcast_tensors, (own.weights, own.optimizer, own.average, own.best)
            )
            self.restore(State(self.world.broadcast(lambda: own.history), *parts))

    def _share_buffers(self) -> None:
        """Each rank's batch normalisation has seen other queries. All go on with the first's."""
        buffers = dict(self.model.named_buffers())
        for weights in (self.model.state_dict(), self.average) if self.world.size > 1 else ():
            self.world.broadcast_tensors({n: w for n, w in weights.items() if n in buffers})

    def state(self) -> State:
        moments = {
            f"{index}.{name}": value
            for index, entry in self.optimizer.state_dict()["state"].items()
            for name, value in entry.items()
        }
        return State(self.history, self.model.state_dict(), moments, self.average, self.best)

    def restore(self, state: State) -> None:
        self.history, self.best = state.history, state.best
        self.average = {name: value.to(self.device) for name, value in state.average.items()}
        self.model.load_state_dict(state.weights)
        moments: dict[int, Weights] = {}
        for key, value in state.optimizer.items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
