"""Runs `relkg train DATA --model MODEL`, and records the test metrics, time and peak memory.

python benchmarks/accuracy.py --data fb15k-237 umls --models complex rgcn-distmult --seeds 0 1

After an interruption the same command goes on: finished runs stay, and the cut one resumes.
"""

import argparse
import json
import os
import time
from itertools import product
from pathlib import Path

from common import data_folder, in_process, resident, save

from pyg_relkg.cli import main
from pyg_relkg.config import MODELS


def train(data, model, seed, out):
    source = data if data in ("fb15k-237", "wn18rr", "family") else str(data_folder(data))
    start, resumed = time.perf_counter(), out.exists()
    if main(
        ["train", source, "--model", model, "--seed", str(seed), "--out", str(out), "--resume"]
    ):
        raise SystemExit(1)
    metrics = json.loads((out / "metrics.json").read_text())
    log = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
    return {
        "test": {key: value for key, value in metrics["test"].items() if key != "protocol"},
        "val_mrr": metrics["val"]["mrr"],
        "seconds": log[-1]["seconds"] if resumed else time.perf_counter() - start,
        "gb": resident("VmHWM"),
        "curve": [[round(r["seconds"], 1), round(r["val"]["mrr"], 4)] for r in log if "val" in r],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["fb15k-237", "wn18rr"])
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--runs", type=Path, default="runs/benchmarks", help="where the runs go")
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command does before it loads torch.
    for data, model, seed in product(args.data, args.models, args.seeds):
        out = args.runs / f"{data}-{model}-{seed}"
        if not (out / "recorded").exists():
            save("accuracy", f"{data} {model} {seed}", in_process(train, data, model, seed, out))
            (out / "recorded").touch()
