"""Whole runs of `relkg.train` on generated power-law graphs, up to the size of ogbl-wikikg2.

python benchmarks/scale.py [--shares 0.1 1] [--models complex rgcn-distmult]

A run loads Parquet files, trains for 20 seconds, validates, writes a checkpoint, tests and saves.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import in_process, resident, save

from pyg_relkg.api import training as api
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.training.trainer import Trainer

ENTITIES, RELATIONS, TRIPLES, HELD_OUT = 2_500_000, 535, 16_000_000, 500
OPTIONS = {
    "complex": {},
    "rgcn-distmult": {"num_neighbors": 4, "batch_size": 2000},
    "paths": {"hidden_channels": 32},
}


def power_law_ids(entities, count):
    """The n-th head, relation and tail have chances in proportion to n^-0.5, n^-1 and n^-0.9."""
    rng = np.random.default_rng(0)

    def draw(size, power):
        times = np.arange(1.0, size + 1) ** -power
        ids = np.repeat(
            rng.permutation(size), rng.multinomial(count + count // 20, times / times.sum())
        )
        return rng.permutation(ids)

    head, rel, tail = draw(entities, 0.5), draw(RELATIONS, 1), draw(entities, 0.9)
    head[:entities] = np.arange(entities)
    keys = np.sort((head * RELATIONS + rel) * entities + tail)
    keys = rng.permutation(keys[np.diff(keys, prepend=-1) > 0])[: count + 2 * HELD_OUT]
    return keys // entities // RELATIONS, keys // entities % RELATIONS, keys % entities


def generate(folder, share):
    entities = int(share * ENTITIES)
    names = pa.array([f"Q{i}" for i in range(entities)])
    parts = np.split(
        np.stack(power_law_ids(entities, int(share * TRIPLES))), [HELD_OUT, 2 * HELD_OUT], 1
    )
    for split, ids in zip(("test", "valid", "train"), parts, strict=True):
        table = pa.table([names.take(each) for each in ids], ["head", "relation", "tail"])
        pq.write_table(table, Path(folder, f"{split}.parquet"))


def timed(owner, name):
    """Gives a list that gains the seconds of each later call of ``owner.name``."""
    function, times = getattr(owner, name), []

    def wrapper(*arguments, **options):
        start = time.perf_counter()
        result = function(*arguments, **options)
        times.append(time.perf_counter() - start)
        return result

    setattr(owner, name, wrapper)
    return times


def run(folder, model):
    loading, steps = timed(api, "open_graph"), timed(Trainer, "_step")
    encoding, ranking = timed(HeldOut, "bind"), timed(HeldOut, "rank")
    start, options = time.perf_counter(), {"hidden_channels": 100, **OPTIONS[model]}
    with tempfile.TemporaryDirectory() as out:
        done = api.train(folder, model, out, minutes=1 / 3, **options)
    return {
        "entities": done.graph.num_nodes,
        "triples": len(done.graph.train),
        "batch": done.settings.batch_size,
        "loading": loading[0],
        "step": statistics.median(steps),
        "encoding": statistics.median(encoding),
        "ranking": ranking[-1],
        "queries": done.metrics["test"]["queries"],
        "seconds": time.perf_counter() - start,
        "gb": resident("VmHWM"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shares", nargs="+", type=float, default=[0.1, 1])
    parser.add_argument("--models", nargs="+", choices=OPTIONS, default=list(OPTIONS))
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command does before it loads torch.
    for share in args.shares:
        with tempfile.TemporaryDirectory() as folder:
            generate(folder, share)
            for model in args.models:
                save("scale", f"{model} {share:g}", in_process(run, folder, model))
