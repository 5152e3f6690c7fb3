"""Mean test accuracy over 10 seeds: the example with our layer and with PyG's, and `classify`."""

import runpy
import statistics
import sys
import time
from pathlib import Path

from common import data_folder, save
from torch_geometric.nn import FastRGCNConv

import pyg_relkg as relkg


def classify(name, seed):
    raw = data_folder(name) / "raw"
    files = raw / f"{name}_stripped.nt.gz", raw / "trainingSet.tsv", raw / "testSet.tsv"
    return relkg.classify(*files, seed=seed, verbose=False).evaluate()["accuracy"]


if __name__ == "__main__":
    example = runpy.run_path(Path(__file__).parents[1] / "examples/entity_classification.py")
    ways = {
        "example": example["accuracy"],
        "example with PyG's FastRGCNConv": lambda *a: example["accuracy"](*a, FastRGCNConv),
        "relkg classify": classify,
    }
    for name in "aifb", "mutag":
        for way, accuracy in ways.items():
            if way not in (sys.argv[1:] or ways):
                continue
            start = time.perf_counter()
            values = [100 * accuracy(name, seed) for seed in range(10)]
            row = {"mean": statistics.mean(values), "deviation": statistics.stdev(values)}
            save(
                "classification",
                f"{name.upper()}, {way}",
                row | {"seconds": (time.perf_counter() - start) / 10},
            )
