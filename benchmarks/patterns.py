"""Hits@1 of every head on each pattern of Family.

Reverses are analytic, so that each head is exactly its formula.
"""

from common import save

import pyg_relkg as relkg
from pyg_relkg.config.models import HEADS
from pyg_relkg.datasets import Family

if __name__ == "__main__":
    for head in HEADS:
        exact = {"learn_reverse": False} if "learn_reverse" in HEADS[head].options else {}
        run = relkg.train(Family(), head, hidden_channels=64, verbose=False, **exact)
        hits = run.evaluate_by("relation")["hits@1"]
        save("patterns", head, {pattern: hits[name] for name, pattern in Family.patterns.items()})
