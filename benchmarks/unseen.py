"""`--model paths` on GraIL's splits: trained on one graph, and evaluated on another."""

import argparse
import time

from common import save

import pyg_relkg as relkg
from pyg_relkg.datasets import GraIL

NAMES = "fb237_v1", "fb237_v2", "WN18RR_v1", "nell_v3", "nell_v4"


def run(name, seed):
    start = time.perf_counter()
    trained = relkg.train(GraIL(name=name), "paths", seed=seed, verbose=False)
    seconds, unseen = (
        time.perf_counter() - start,
        trained.on(GraIL(name=name, inductive=True), False),
    )
    # As in the published figures, both held-out splits of the other graph are its queries.
    ranks = [*unseen.ranks("val")["rank"], *unseen.ranks("test")["rank"]]
    mrr = sum(1 / rank for rank in ranks) / len(ranks)
    return {"mrr": mrr, "val": trained.metrics["val"]["mrr"], "seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", nargs="+", default=NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    for name in args.names:
        for seed in args.seeds:
            save("unseen", f"{name} {seed}", run(name, seed))
