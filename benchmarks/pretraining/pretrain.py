"""Makes the weights of the pretrained path model.

OMP_NUM_THREADS=1 python benchmarks/pretraining/pretrain.py OUT.safetensors
"""

import argparse
import time

import numpy as np
import torch
from choosing import report, training_facts
from episodes import episode
from safetensors.torch import save_file
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from pyg_relkg.nn import PathNet
from pyg_relkg.nn.models.paths.net import PRETRAINED_HOPS
from pyg_relkg.recipes.path_defaults import SHAPES, choose_depth, survey_graph
from pyg_relkg.training.paths.objective import PathObjective
from pyg_relkg.training.paths.optimizer import PathOptimizer

SOURCES = "fb15k-237", "wn18rr", "pretraining/wd50k", "pretraining/yago3"
BATCH, NEGATIVES, POOL, MAX_USES, OTHER_DEPTH = 48, 256, 16, 20, 0.3
WEIGHT_DECAY, DECAY, AVERAGE = 0.03, 0.6, 0.05
"""The rate falls over the last 60% of the steps. The weights are a mean of about the last 5%."""


def steps_of_an_episode(model, graphs, rng):
    """Yields losses, each at a random depth and budget."""
    graph, group, is_asked = episode(graphs, rng)
    depth = choose_depth(survey_graph(graph, graph.triples[:0]))
    options = {"negatives": NEGATIVES, "examples": int(rng.choice([64, 128, 256]))}
    objective = PathObjective(model, graph, BATCH, BATCH, group, is_asked, **options)
    for _ in range(min(MAX_USES, 4 + 2 * int(is_asked.sum()) // BATCH)):
        hops = rng.integers(min(SHAPES), depth + 1) if rng.random() < OTHER_DEPTH else depth
        model.num_states, budget = SHAPES[hops]
        model.edge_budget = int(budget * rng.choice([0.25, 0.5, 1]))
        yield objective.loss(objective.draw(BATCH))


def pretrain(steps, lr, seed, out):
    torch.manual_seed(seed)
    rng, graphs = np.random.default_rng(seed), [training_facts(name) for name in SOURCES]
    model = PathNet(1, num_states=SHAPES[PRETRAINED_HOPS][0], counts=True, tables=False)
    optimizer, start = PathOptimizer(model, lr, WEIGHT_DECAY), time.perf_counter()
    mean = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / (AVERAGE * steps)))
    pool, losses = [iter(())] * POOL, []
    for step in range(steps):
        while (loss := next(pool[step % POOL], None)) is None:
            pool[step % POOL] = steps_of_an_episode(model, graphs, rng)
        for group in optimizer.param_groups:
            group["lr"] = lr * min(1, (1 - step / steps) / DECAY)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mean.update_parameters(model)
        losses.append(loss.item())
        if (step + 1) % (steps // 10) == 0:
            recent, seconds = np.mean(losses[-steps // 10 :]), time.perf_counter() - start
            print(f"step {step + 1}, {seconds:.0f} s, loss {recent:.3f}", flush=True)
            save_file(mean.module.state_dict(), out)
    print(report(mean.module.state_dict()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--steps", type=int, default=45_000)
    parser.add_argument("--lr", type=float, default=0.005)
    parser.add_argument("--seed", type=int, default=0)
    pretrain(**vars(parser.parse_args()))
