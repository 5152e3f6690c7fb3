"""`with_facts` and `update` beside training anew, on CoDEx-S with the default model."""

import argparse
import tempfile
import time

import numpy as np
import pandas as pd
import torch
from common import data_folder, save

import pyg_relkg as relkg
from pyg_relkg.evaluation import metrics, rank_triples
from pyg_relkg.triples import Triples

SHARE = 0.05


def read():
    files = (data_folder("codex-s") / f"{name}.txt" for name in ("train", "valid", "test"))
    return [pd.read_csv(file, sep="\t", names=["head", "relation", "tail"]) for file in files]


def timed(verb, *arguments):
    """A whole run, with its evaluation, calibration and report."""
    with tempfile.TemporaryDirectory() as folder:
        start, run = time.perf_counter(), verb(*arguments, out=f"{folder}/run", verbose=False)
        return run, time.perf_counter() - start


def mrr(run, asked, known):
    """Filtered, over both directions, whether or not the run holds ``asked`` out."""
    names, graph = run.vocabulary, run.graph

    def ids(frame):
        rows = [(names.entity(h), names.relation(r), names.entity(t)) for h, r, t in frame.values]
        return Triples(*torch.tensor(rows).T)

    sizes = graph.num_nodes, graph.num_relations
    return metrics(rank_triples(run.scorer(), ids(asked), *sizes, ids(known)))["mrr"]


def new_entities(seed):
    """Some entities come after training, with half of their facts. The other half is asked."""
    (train, val, test), rng = read(), np.random.default_rng(seed)
    names = np.unique(train[["head", "tail"]])
    late = rng.choice(names, round(SHARE * len(names)), replace=False)

    def is_late(frame):
        return frame[["head", "tail"]].isin(late).any(axis=1)

    everything = pd.concat([train, val, test], ignore_index=True)
    theirs, early = everything[is_late(everything)], [f[~is_late(f)] for f in (train, val, test)]
    # All facts between two entities go to one half, so that none gives another away.
    pair = pd.factorize(theirs[["head", "tail"]].apply(lambda ends: min(ends) + max(ends), axis=1))[
        0
    ]
    is_given = (rng.random(pair.max() + 1) < 0.5)[pair]
    given, asked = theirs[is_given], theirs[~is_given]

    old, _ = timed(relkg.train, tuple(early))
    # A rare relation may have left with them, and `with_facts` takes no new one.
    given, asked, everything = (
        f[f["relation"].isin(old.graph.relations)] for f in (given, asked, everything)
    )
    later = old.with_facts(given, verbose=False)
    asked, known = (
        f[f[["head", "tail"]].isin(later.graph.names).all(axis=1)] for f in (asked, everything)
    )
    row = {"with_facts": {"mrr": mrr(later, asked, known)}}
    whole = pd.concat([early[0], given]), *early[1:]
    for name, call in ("update", (relkg.update, old, given)), ("anew", (relkg.train, whole)):
        row[name] = {"mrr": mrr(timed(*call)[0], asked, known)}
    return row


def more_facts(seed):
    """Some training facts come late. Both runs are measured on the test split."""
    train, val, test = read()
    late = train.sample(frac=SHARE / (1 + SHARE), random_state=seed)
    old, _ = timed(relkg.train, (train.drop(late.index), val, test))
    row = {"before": {"mrr": old.metrics["test"]["mrr"]}}
    for name, call in (
        ("update", (relkg.update, old, late)),
        ("anew", (relkg.train, (train, val, test))),
    ):
        run, seconds = timed(*call)
        row[name] = {"mrr": run.metrics["test"]["mrr"], "seconds": seconds}
    return row


if __name__ == "__main__":
    cases = {"new entities": new_entities, "more facts": more_facts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for case in args.cases:
        save("growth", case, cases[case](args.seed))
