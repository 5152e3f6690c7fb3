"""The turns of training that a run goes through, and how long they will take.

A run without a validation split first has a *rehearsal*, with some facts held out, which gives it
its mix and its probabilities. It then goes on from those weights, as an update does.
"""

import math
import timeit
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pyg_relkg._utils.distributed import ALONE
from pyg_relkg._utils.progress import tell
from pyg_relkg._utils.settings import Settings
from pyg_relkg.evaluation.calibration import Calibration
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.nn import LinkModel
from pyg_relkg.recipes.base import Part, Recipe
from pyg_relkg.recipes.resolving import after_rehearsal, rehearsal_settings
from pyg_relkg.recipes.start import Start
from pyg_relkg.runs.base import Run
from pyg_relkg.runs.link_run import LinkRun
from pyg_relkg.training.paces import Paces
from pyg_relkg.training.trainer import Record, Trainer, by_part

TRIAL_TRIPLES, LATER_TRIPLES = 64, 5000
"""Probabilities and the report take about as long as ranking the latter number of triples."""


class Turn(NamedTuple):
    """One training of a run's model. With ``paces``, the model comes trained."""

    run: Run
    settings: Settings
    paces: Paces | None = None
    is_rehearsal: bool = False

    def parts(self) -> list[Part]:
        return self.run.recipe.parts(self.run.model, self.settings, self.paces)

    def summary(self) -> str:
        each = {part.recipe.name: part.recipe.summary(part.settings) for part in self.parts()}
        chained = ", then ".join(f"{name} ({text})" for name, text in each.items())
        return f"first {chained}" if len(each) > 1 else each[self.run.recipe.name]


def link_turns(
    run: LinkRun,
    rehearsal: Recipe | None,
    start: Start | None = None,
    calibration: Calibration | None = None,
) -> Iterator[Turn]:
    """The caller trains each turn before it takes the next. ``calibration`` will still hold."""
    settings, first = run.settings, None
    rehearsal = rehearsal if run.recipe.trains else None
    paces = None if start is None else start.prepare(run.recipe, run.model, settings)
    calibration = calibration and calibration.with_relations(run.graph.num_relations)
    if rehearsal is not None:
        first = LinkRun(rehearsal, rehearsal_settings(settings), run.device)
        first.targets, first.world = [], run.world  # Facts of all relations are held out.
        tell(f"First without {len(first.graph.val):,} facts, to fit probabilities on")
        yield Turn(first, first.settings, is_rehearsal=True)
        if start is None and "update_share" in settings:
            start = Start.on_more(first.model, first.graph, run.graph)
            paces = start.prepare(run.recipe, run.model, settings)
        calibration = first.calibration
        settings = after_rehearsal(settings, run.history[-1]["seconds"])

    if run.recipe.forgetting(run.model, settings) is not None:
        tell("The embedding trains from nothing, since it cannot otherwise forget a fact")
    elif "update_share" in settings:
        tell(f"Going on from trained weights, for about {settings.update_share:.0%} of a whole run")
    yield Turn(run, settings, paces)
    if first is not None:
        run.recipe.adopt_choices(run.model, first.model)
    if calibration is not None:
        run.calibration = calibration


def forecast(run: Run, first: Turn, done: list[Record]) -> str:
    """Says how long ``run`` will take after the epochs that are ``done``.

    It times a few steps and ranks, which change nothing.
    """
    held_out, training, ranking = first.run.held_out, 0.0, 0.0
    held_out = held_out and replace(held_out, world=ALONE)
    logs = iter(by_part(done).values())
    for recipe, model, settings, _ in first.parts():
        records = next(logs, [])
        epochs = 0 if records and "stop" in records[-1] else settings.epochs - len(records)
        trainer = Trainer(recipe.stage(model, settings.replace(minutes=0), ALONE), settings.seed)
        training += epochs * len(trainer.objective) * trainer.seconds_for_a_step()
        del trainer
        if held_out is not None:
            ranking += (each := _seconds_for_a_triple(held_out, model))
            rows = held_out.validation_sample(settings.get("val_triples"))
            training += each * len(rows) * math.ceil(epochs / settings.validate_every)
    training *= 1 + first.is_rehearsal * run.settings.get("update_share", 1)
    seconds = min(training / run.world.size, 60 * run.settings.minutes or math.inf)
    if held_out is not None:
        mixing = 2 * len(held_out.validation_sample()) * (len(first.parts()) > 1)
        measuring = len(held_out.rows("val")) + len(held_out.rows("test"))
        seconds += ranking * (mixing + measuring + min(LATER_TRIPLES, 2 * held_out.most))
    return f"The {'rest of the' if done else 'whole'} run should take {_duration(seconds)}"


def _seconds_for_a_triple(held_out: HeldOut, model: LinkModel) -> float:
    if len(rows := held_out.rows("val")[:TRIAL_TRIPLES]) == 0:
        return 0.0
    binding = held_out.bind(model)
    few, many = (
        min(
            timeit.repeat(partial(held_out.rank, binding, "val", rows=some), number=1, repeat=count)
        )
        for some, count in [(rows[:1], 2), (rows, 1)]  # The first call may compile kernels.
    )
    return max(many - few, many / 4) / len(rows)


def _duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    if seconds < 2 * 3600:
        return f"up to about {max(2, round(seconds / 60))} minutes"
    return f"up to about {seconds / 3600:,.0f} hours"
