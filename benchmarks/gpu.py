"""Checks a GPU's values against the CPU's, and times the layers, the presets and the default run.

python benchmarks/gpu.py [--device cuda]

Each part has a time limit, so that the whole should take under 8 minutes.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Deterministic cuBLAS needs it.

import layers
import torch
from common import save
from step import MODELS, step_seconds

import pyg_relkg as relkg

LAYER_CASES = "FB15k-237, d=100, full", "FB15k-237, d=100, full, new edges each call"
TOLERANCE = 1e-3


def difference(ours, expected):
    return float((ours.cpu() - expected).abs().max() / expected.abs().max())


def check_values(model, device):
    """Compares the scores from one set of weights and, but for `paths`, the losses of training."""
    with tempfile.TemporaryDirectory() as folder:
        short = {"epochs": 2} | ({"epoch_size": 512} if model == "paths" else {})
        run = relkg.train("family", model, f"{folder}/run", device=device, verbose=False, **short)
        on_cpu, test = relkg.load(run.path), run.graph.test
    with torch.no_grad():
        scores = run.scorer()(test.head.to(device), test.rel.to(device))
        row = {"scores": difference(scores, on_cpu.scorer()(test.head, test.rel))}
    if model != "paths":  # Without dropout, all random numbers come from the CPU.
        exact = {"epochs": 2, "dropout": 0.0, "init_scale": 0.3, "verbose": False}
        exact |= {"encoder_dropout": 0.0} if "-" in model else {}
        runs = (relkg.train("family", model, device=d, **exact) for d in (device, "cpu"))
        row["losses"] = difference(
            *(torch.tensor([r["loss"] for r in run.history]) for run in runs)
        )
    return row


def time_steps(model, device, seconds):
    row = {"default": step_seconds("fb15k-237", model, seconds, device)}
    torch.use_deterministic_algorithms(True, warn_only=True)
    row["deterministic"] = step_seconds("fb15k-237", model, seconds, device)
    torch.use_deterministic_algorithms(False)
    return row


def time_default(device, minutes):
    start = time.perf_counter()
    run = relkg.train("fb15k-237", device=device, minutes=minutes)
    row = {"seconds": time.perf_counter() - start, "mrr": run.metrics["test"]["mrr"]}
    return row | {"stops": [record["stop"] for record in run.history if "stop" in record]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="+", default=[*MODELS, "paths"])
    parser.add_argument("--layers", nargs="*", default=LAYER_CASES, help="cases of layers.py")
    parser.add_argument("--seconds", type=float, default=2, help="for timing each kind of step")
    parser.add_argument("--minutes", type=float, default=2, help="for training the default model")
    args = parser.parse_args()
    for model in args.models:
        save("gpu", f"values, {model}", row := check_values(model, args.device))
        if not all(value < TOLERANCE for value in row.values()):
            raise SystemExit(f"{model} gives other values on {args.device} than on the CPU")
    with tempfile.TemporaryDirectory() as folder:
        for case in args.layers:  # Outputs and gradients are compared with those of PyG's layers.
            row = layers.compare(Path(folder, "graph.pt"), *layers.CASES[case], args.device)
            save("gpu", f"layer, {case}", row)
    for model in args.models:
        save("gpu", f"step, {model}", time_steps(model, args.device, args.seconds))
    save("gpu", "default run", time_default(args.device, args.minutes))
