"""Two steps before training, on generated data of ogbl-wikikg2's size: twins and negatives."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import in_process, resident, save
from scale import ENTITIES, RELATIONS, TRIPLES, power_law_ids

from pyg_relkg.data.twins import twin_groups
from pyg_relkg.datasets import OGBLWikiKG2
from pyg_relkg.triples import Triples

SIZES, NEGATIVES = {"train": TRIPLES, "valid": 429_456, "test": 598_543}, 500


def twins(mirrored):
    """A share of the triples are the mirror images of others."""
    triples = Triples(*map(torch.from_numpy, power_law_ids(ENTITIES, TRIPLES)))
    count = int(mirrored * TRIPLES)
    triples = Triples.cat([triples[count:], triples[count : 2 * count].flip()]).unique(ENTITIES)
    start = time.perf_counter()
    twin_groups(triples, torch.zeros(ENTITIES, dtype=torch.long))
    return {"seconds": time.perf_counter() - start, "gb": resident("VmHWM")}


def write_ogb(folder, protocol):
    rng = np.random.default_rng(0)
    for name in "raw", "mapping", "split/time":
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "RELEASE_v1.txt").touch()
    pd.Series([ENTITIES]).to_csv(folder / "raw/num-node-list.csv.gz", header=False, index=False)
    for part, size in SIZES.items():
        arrays = {"relation": rng.integers(RELATIONS, size=size)}
        for end in "head", "tail":
            arrays[end] = rng.integers(ENTITIES, size=size)
            if part != "train":
                arrays[f"{end}_neg"] = rng.integers(ENTITIES, size=(size, NEGATIVES))
        torch.save(arrays, folder / f"split/time/{part}.pt", pickle_protocol=protocol)


def load_ogb(folder):
    start = time.perf_counter()
    OGBLWikiKG2(folder)
    return {"seconds": time.perf_counter() - start, "gb": resident("VmHWM")}


if __name__ == "__main__":
    for share in 0.02, 0.3:
        save("large_inputs", f"Twins, {share:.0%} mirrored", in_process(twins, share))
    with tempfile.TemporaryDirectory() as name:
        in_process(write_ogb, Path(name), 4)
        save("large_inputs", "ogbl-wikikg2's files", in_process(load_ogb, Path(name)))
