"""Runs `relkg train DATA --model MODEL`, and records the metrics, time and peak memory.

python benchmarks/accuracy.py --data fb15k-237 umls --models complex rgcn-distmult --seeds 0 1

Other options go to `relkg train`. After an interruption the same command goes on: finished runs
stay, and the cut one resumes.
"""

import argparse
import json
import os
import time
from itertools import product
from pathlib import Path

from common import data_folder, in_process, resident, save
from safetensors.torch import load_file
from scale import timed

from pyg_relkg.cli import main
from pyg_relkg.config.models import HEADS
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.training.trainer import Trainer


def train(data, model, seed, options, out):
    source = data if data in ("fb15k-237", "wn18rr", "family") else str(data_folder(data))
    start, resumed = time.perf_counter(), out.exists()
    ranking, validating = timed(HeldOut, "rank"), timed(Trainer, "_judge")
    chosen = "--model", model, "--seed", str(seed), *options
    if main(["train", source, *chosen, "--out", str(out), "--resume"]):
        raise SystemExit(1)
    seconds, peak = time.perf_counter() - start, resident("VmHWM")
    metrics = json.loads((out / "metrics.json").read_text())
    log = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
    return {
        "test": {key: value for key, value in metrics["test"].items() if key != "protocol"},
        "val": {key: metrics["val"][key] for key in ("mrr", "hits@10")},
        "seconds": log[-1]["seconds"] if resumed else seconds,
        "test_seconds": ranking[-1],
        "validation_share": None if resumed else sum(validating) / log[-1]["seconds"],
        "parts": metrics.get("parts", {}),
        "gb": peak,
        "parameters": sum(w.numel() for w in load_file(out / "model.safetensors").values()),
        "curve": [[round(r["seconds"], 1), round(r["val"]["mrr"], 4)] for r in log if "val" in r],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", nargs="+", default=["fb15k-237", "wn18rr"])
    parser.add_argument(
        "--models", nargs="+", default=["paths+complex", "paths", "rgcn-distmult", *HEADS]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--runs", type=Path, default="runs/benchmarks", help="where the runs go")
    args, options = parser.parse_known_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command does before it loads torch.
    for data, model, seed in product(args.data, args.models, args.seeds):
        key = " ".join([data, model, str(seed), *options])
        out = args.runs / key.replace(" ", "_")
        if not (out / "recorded").exists():
            save("accuracy", key, in_process(train, data, model, seed, options, out))
            (out / "recorded").touch()
