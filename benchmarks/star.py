"""How long a whole run takes under `--minutes`, on a hub whose leaves also form a ring.

python benchmarks/star.py [--minutes 1] [LEAVES ...]
"""

import argparse
import tempfile
import time

import numpy as np
import pandas as pd
from common import in_process, save

import pyg_relkg as relkg


def measure(count, minutes):
    leaves = [f"leaf{i}" for i in range(count)]
    star = pd.DataFrame({"head": "hub", "relation": "has", "tail": leaves})
    ring = pd.DataFrame({"head": leaves, "relation": "next", "tail": np.roll(leaves, 1)})
    facts, train, start = pd.concat([star, ring]), relkg.train, time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        run = train(facts, out=out, minutes=minutes)
        seconds = time.perf_counter() - start
    return {"minutes": minutes, "seconds": seconds, "test": len(run.graph.test)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("leaves", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--minutes", type=float, default=1)
    args = parser.parse_args()
    for count in args.leaves:
        save("star", f"{count:,}", in_process(measure, count, args.minutes))
