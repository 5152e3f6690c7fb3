"""A training step of each preset, and the layer on new edges, beside an earlier commit.

python benchmarks/step.py [--before COMMIT]
"""

import argparse
import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from operator import itemgetter

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command does before it loads torch.

import torch
from common import RELEASE, ROOT, checkout, measure, run_in, save

import pyg_relkg as relkg

MODELS = "rgcn-distmult", "transe", "transr", "distmult", "complex", "rotate", "rescal"
ROUNDS = 3


def step_seconds(data, model, seconds=2, device="cpu"):
    """The median step, and the number of steps in a whole run."""
    training = import_module("pyg_relkg.training")  # Earlier commits have the class right here.
    cls = getattr(training, "Trainer", None) or import_module(".trainer", training.__name__).Trainer
    found, fit = {}, cls.fit

    def only_steps(trainer, *_, **__):
        trainer.model.train()
        batches = trainer.objective.batches()
        timing = measure(lambda i: trainer._step(batches[i % len(batches)], i), seconds, 5, device)
        found.update(seconds=timing["seconds"], steps=len(batches) * trainer.schedule.epochs)
        raise InterruptedError

    cls.fit = only_steps
    with suppress(InterruptedError):
        relkg.train(data, model, device=device, verbose=False)
    cls.fit = fit
    return found


def layer_seconds():
    """As the case "FB15k-237, d=100, full, new edges each call" of layers.py."""
    from pyg_relkg.datasets import FB15k237
    from pyg_relkg.nn import RGCNConv

    data = relkg.to_relational(FB15k237()[0], add_reverse=True)
    kept = [torch.rand(data.num_edges) < 0.95 for _ in range(4)]
    edges = [(data.edge_index[:, mask], data.edge_type[mask]) for mask in kept]
    conv, x = RGCNConv(100, 100, data.num_relations), torch.randn(data.num_nodes, 100)
    inputs = [x.requires_grad_(), *conv.parameters()]
    timing = measure(lambda i: torch.autograd.grad(conv(x, *edges[i % 4]), inputs, x.detach()), 5)
    return {"seconds": timing["seconds"]}


if __name__ == "__main__" and sys.argv[1:2] == ["--worker"]:
    found = {"layer": layer_seconds()}
    found |= {f"{d} {m}": step_seconds(d, m) for d in ("fb15k-237", "wn18rr") for m in MODELS}
    print(json.dumps(found))
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", default=RELEASE, metavar="COMMIT")
    with checkout(parser.parse_args().before) as earlier:
        # A shared machine's speed drifts, so the two take turns.
        trees = {"before": earlier, "now": ROOT}
        rounds = [
            {name: json.loads(run_in(tree, __file__, "--worker")) for name, tree in trees.items()}
            for _ in range(ROUNDS)
        ]
    for case in rounds[0]["now"]:
        found = {name: [each[name][case] for each in rounds] for name in trees}
        save("step", case, {name: min(found[name], key=itemgetter("seconds")) for name in trees})
