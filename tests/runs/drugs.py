"""A typed graph with a planted rule: a drug treats the disease that involves its target."""

import random

import pandas as pd

DRUGS, GENES, DISEASES, UNTESTED = 240, 60, 30, 10
COLUMNS = ["head", "relation", "tail", "head_type", "tail_type"]
QUICK = {"num_states": [16, 32], "edge_budget": 300, "epoch_size": 2048, "epochs": 3}
QUICK |= {"hidden_channels": 16, "path_batch_size": 32, "target_relation": "treats"}


def facts():
    rng = random.Random(0)
    rows = [(f"s{g % DISEASES}", "involves", f"g{g}", "disease", "gene") for g in range(GENES)]
    for d in range(DRUGS):
        rows.append((f"d{d}", "targets", f"g{d % GENES}", "drug", "gene"))
        rows.append((f"d{d}", "meets", f"d{(d + rng.randrange(1, 99)) % DRUGS}", "drug", "drug"))
        if d >= UNTESTED:
            rows.append((f"d{d}", "treats", f"s{d % DISEASES}", "drug", "disease"))
    return pd.DataFrame(rows, columns=COLUMNS)


LABELS = {"d3": "aspirin", "g3": "PTGS2", "s3": "migraine"}


def named(run, split):
    ids = run.graph.split(split).stack()
    return set(run.vocabulary.frame(*ids).iloc[:, :3].itertuples(index=False, name=None))
