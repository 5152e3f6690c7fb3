"""Runs `relkg compare` with no limit on the time, and records each run's metrics, time and memory.

python benchmarks/accuracy.py --data fb15k-237 umls --models complex rgcn-distmult --seeds 0 1

Other options go to `relkg compare`. After an interruption the same command goes on: finished runs
stay, and the cut one resumes.
"""

import argparse
import os
import time
from itertools import product
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command does before it loads torch.

from common import data_folder, in_process, resident, save
from scale import timed

import pyg_relkg as relkg
from pyg_relkg.api import comparison
from pyg_relkg.cli import main
from pyg_relkg.config.models import HEADS
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.training.trainer import Trainer

MODELS = "paths+complex", "paths", "rgcn-distmult", "compgcn-distmult", *HEADS


def described(run):
    validated = [record for record in run.history if "val" in record]
    return {
        "test": {key: value for key, value in run.metrics["test"].items() if key != "protocol"},
        "val": {key: run.metrics["val"][key] for key in ("mrr", "hits@10")},
        "parts": run.metrics.get("parts", {}),
        "parameters": sum(weight.numel() for weight in run.model.parameters()),
        "curve": [[round(r["seconds"], 1), round(r["val"]["mrr"], 4)] for r in validated],
    }


def train_and_record(key, source, model, out, settings):
    ranking, validating = timed(HeldOut, "rank"), timed(Trainer, "_judge")
    start, resumed = time.perf_counter(), out.exists()
    run = relkg.train(source, model, out, **settings)
    if ranking:  # A run that was finished before ranks nothing.
        training = run.history[-1]["seconds"]
        cost = {
            "seconds": training if resumed else time.perf_counter() - start,
            "test_seconds": ranking[-1],
            "validation_share": None if resumed else sum(validating) / training,
            "gb": resident("VmHWM"),
        }
        save("accuracy", key, described(run) | cost)


def compare(data, models, seed, options, runs):
    def train_apart(source, model, out, **settings):
        """In a process of its own, so that its peak memory is its own."""
        key = " ".join([data, model, str(seed), *options])
        in_process(train_and_record, key, source, model, out, settings)
        return relkg.load(out)

    comparison.train = train_apart
    source = data if data in ("fb15k-237", "wn18rr", "family") else str(data_folder(data))
    out = runs / "_".join([data, str(seed), *options])
    chosen = "--models", *models, "--seed", str(seed), "--minutes", "0", *options
    if main(["compare", source, *chosen, "--out", str(out)]):
        raise SystemExit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", nargs="+", default=["fb15k-237", "wn18rr"])
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--runs", type=Path, default="runs/benchmarks", help="where the runs go")
    args, options = parser.parse_known_args()
    for data, seed in product(args.data, args.seeds):
        compare(data, args.models, seed, options, args.runs)
