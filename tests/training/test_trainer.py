import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg.config.settings import Schedule
from pyg_relkg.training.trainer import Stage, Trainer


class Climb:
    """Adds 1 to a single weight in each step."""

    def __init__(self, epochs, validate=None, **schedule):
        self.model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(self.model.weight)
        optimizer = torch.optim.SGD(self.model.parameters(), 1.0)
        judge = validate and (lambda: {"mrr": validate(self.model.weight.item())})
        schedule = Schedule(epochs, **{"validate_every": 1, "patience": 0, "average": 0} | schedule)
        self.trainer = Trainer(Stage(self.model, self, optimizer, schedule), 0, judge)

    def __len__(self):
        return 1

    def batches(self):
        return [1]

    def draw(self, batch):
        return batch

    def loss(self, draw):
        return -self.model.weight.sum()

    def result(self, callback=None):
        self.trainer.fit(callback=callback)
        return self.model.weight.item(), len(self.trainer.history), self.trainer.history[-1]["stop"]


def test_early_stopping_keeps_the_best():
    assert Climb(50, lambda w: -abs(w - 3), patience=2).result() == (3, 5, "patience")


def test_time_limit_keeps_the_best():
    weight, _, why = Climb(10**6, lambda w: -w, minutes=0.005).result()
    assert (weight, why) == (1, "minutes")


def test_decay_and_average():
    assert Climb(4, decay=0.5).result() == (1 + 1 + 1 + 0.5, 4, "epochs")
    assert Climb(5, average=1.0).result()[0] == pytest.approx(3)


def test_a_callback_sees_each_validation_and_can_stop_training():
    seen = []

    def prune(record):
        seen.append(record.pop("val")["mrr"])  # A copy, so the history keeps it.
        return record["epoch"] == 6

    assert Climb(50, lambda w: -abs(w - 4), validate_every=2).result(prune) == (4, 6, "callback")
    assert seen == [-2, 0, -2]


def test_a_pruned_run_is_finished_and_saved(tmp_path):
    run = relkg.train("family", "complex", tmp_path, epochs=9, callback=lambda r: r["epoch"] == 2)
    assert len(relkg.load(tmp_path).history) == 2 and run.metrics["test"]["queries"] > 0


def test_a_divergence_names_the_parameter():
    with pytest.raises(
        FloatingPointError, match=r"diverged.*encoder\.convs\.0\.\w+ has the largest"
    ):
        relkg.train("family", "rgcn-distmult", encoder_lr=1e15, epochs=2)
    climb = Climb(3)
    climb.model.weight.data.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match=r"step 1.*weight is not finite"):
        climb.result()
