"""The time of a training step of each preset."""

import os
from contextlib import suppress
from itertools import product
from operator import itemgetter

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command does before it loads torch.

from common import measure, save

import pyg_relkg as relkg
from pyg_relkg.training.trainer import Trainer

MODELS = "rgcn-distmult", "transe", "transr", "distmult", "complex", "rotate", "rescal"
ROUNDS = 3


def step_seconds(data, model, seconds=2, device="cpu"):
    """The median step, and the number of steps in a whole run."""
    found, fit = {}, Trainer.fit

    def only_steps(trainer, *_, **__):
        trainer.model.train()
        batches = trainer.objective.batches()
        timing = measure(lambda i: trainer._step(batches[i % len(batches)], i), seconds, 5, device)
        found.update(seconds=timing["seconds"], steps=len(batches) * trainer.schedule.epochs)
        raise InterruptedError

    Trainer.fit = only_steps
    with suppress(InterruptedError):
        relkg.train(data, model, device=device, verbose=False)
    Trainer.fit = fit
    return found


if __name__ == "__main__":
    for data, model in product(["fb15k-237", "wn18rr"], MODELS):
        rounds = [step_seconds(data, model) for _ in range(ROUNDS)]
        save("step", f"{data} {model}", min(rounds, key=itemgetter("seconds")))
