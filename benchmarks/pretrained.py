"""The pretrained model, with no training: its accuracy, its probabilities and its speed."""

import argparse
import time
import warnings

import pandas as pd
import torch
from answers import calibration
from common import data_folder, python, save

import pyg_relkg as relkg

GRAIL = [f"grail/{name}_v{v}_ind" for name in ("fb237", "WN18RR", "nell") for v in range(1, 5)]
UNSEEN = "FB-50", "NL-25", "NL-50", "WK-50", "mt1-taxonomy-v1", "mt4-health-v2"
NAMED = "fb15k-237", "wn18rr"
GRAPHS = *GRAIL, *(f"unseen/{name}" for name in UNSEEN), "umls", "codex-s", *NAMED
QUERY = "--head", "/m/027rn", "--relation", "/location/country/form_of_government"


def measured(name):
    run = relkg.pretrained(name if name in NAMED else data_folder(name), verbose=False)
    # As in the published figures, both held-out splits of GraIL's graphs are their queries.
    splits = ("val", "test") if name in GRAIL else ("test",)
    rank = pd.concat([run.ranks(split)["rank"] for split in splits])
    torch.manual_seed(1)
    errors = [calibration(run, kind, 500)["error"] for kind in ("of facts", "apart")]
    return {"mrr": (1 / rank).mean(), "error": max(errors)}


def speed():
    """The least of three times of the whole command; and a query's, in batches on one core."""
    times, run = [], relkg.pretrained("fb15k-237", verbose=False)
    for _ in range(3):
        start, _ = time.perf_counter(), python("-m", "pyg_relkg", "predict", "fb15k-237", *QUERY)
        times.append(time.perf_counter() - start)
    torch.set_num_threads(1)
    relkg.pretrained("family", verbose=False).evaluate()  # Loads the kernels.
    start, queries = time.perf_counter(), len(run.ranks())
    return {"first_answer": min(times), "query": (time.perf_counter() - start) / queries}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=[*GRAPHS, "speed"])
    warnings.simplefilter("ignore")
    for data in parser.parse_args().data:
        save("pretrained", data, speed() if data == "speed" else measured(data))
