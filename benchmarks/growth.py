"""Facts that come and go, beside training anew, on CoDEx-S with the default model."""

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

SHARE, REMOVED_SHARE = 0.05, 0.02


def read():
    files = (data_folder("codex-s") / f"{name}.txt" for name in ("train", "valid", "test"))
    return [pd.read_csv(file, sep="\t", names=["head", "relation", "tail"]) for file in files]


def timed(verb, *arguments, **options):
    """A whole run, with its evaluation, calibration and report."""
    with tempfile.TemporaryDirectory() as folder:
        start, run = (
            time.perf_counter(),
            verb(*arguments, out=f"{folder}/run", verbose=False, **options),
        )
        return run, time.perf_counter() - start


def mrr(run, asked, known):
    """Filtered, over both directions, whether or not the run holds ``asked`` out."""
    names, graph = run.vocabulary, run.graph

    def ids(frame):
        rows = [(names.entity(h), names.relation(r), names.entity(t)) for h, r, t in frame.values]
        return Triples(*torch.tensor(rows).T)

    sizes = graph.num_nodes, graph.num_relations
    return metrics(rank_triples(run.scorer(), ids(asked), *sizes, ids(known)))["mrr"]


def first_answers(run, late, theirs):
    """The mean probability of new entities' first answers, and the share of those that are true.

    The queries are those that ``theirs``, all facts of the ``late`` entities, answer.
    """
    queries = [theirs[theirs[end].isin(late)][[end, "relation"]] for end in ("head", "tail")]
    first = run.predict_many(pd.concat(queries).drop_duplicates().fillna(""), k=1)
    return {
        "probability": first["probability"].mean(),
        "true": len(first.merge(theirs)) / len(first),
    }


def new_entities(seed):
    """Some entities come after training, with some of their facts. The others are asked."""
    (train, val, test), rng = read(), np.random.default_rng(seed)
    names = np.unique(train[["head", "tail"]])
    late = rng.choice(names, round(SHARE * len(names)), replace=False)

    def is_late(frame):
        return frame[["head", "tail"]].isin(late).any(axis=1)

    early = [frame[~is_late(frame)] for frame in (train, val, test)]
    old, _ = timed(relkg.train, tuple(early))
    # A rare relation may have left with them, and only new entities are to be measured.
    everything = pd.concat([train, val, test], ignore_index=True)
    everything = everything[everything["relation"].isin(old.graph.relations)]
    theirs, rows = everything[is_late(everything)], {}
    # All facts between two entities come together, so that none gives another away.
    pair = pd.factorize(theirs[["head", "tail"]].apply(lambda e: min(e) + max(e), axis=1))[0]
    luck = pd.Series(rng.random(pair.max() + 1)[pair], theirs.index)
    owner = theirs["head"].where(theirs["head"].isin(late), theirs["tail"])
    first_three = luck.groupby(owner).rank("min") <= 3
    for amount, is_given in ("3", first_three), ("half", luck < 0.5), ("90%", luck < 0.9):
        given = theirs[is_given]
        runs = {"with_facts": old.with_facts(given, verbose=False)}
        runs["update"] = timed(relkg.update, old, given)[0]
        if amount == "half":
            runs["anew"] = timed(relkg.train, (pd.concat([early[0], given]), *early[1:]))[0]
        asked, known, own = (
            frame[frame[["head", "tail"]].isin(runs["update"].graph.names).all(axis=1)]
            for frame in (theirs[~is_given], everything, theirs)
        )
        for way, run in runs.items():
            row = {"mrr": mrr(run, asked, known)} | first_answers(run, late, own)
            rows[f"{amount}, {way}"] = row
    return rows


def removed_facts(seed):
    """Some training facts are removed. They should rank as under a run that never had them."""
    train, val, test = read()
    gone, known = train.sample(frac=REMOVED_SHARE, random_state=seed), pd.concat([train, val, test])
    old, _ = timed(relkg.train, (train, val, test))
    runs = {"update": timed(relkg.update, old, remove=gone)}
    runs["anew"] = timed(relkg.train, (train.drop(gone.index), val, test))
    return {
        way: {"mrr": mrr(run, gone, known), "seconds": seconds}
        for way, (run, seconds) in runs.items()
    }


def unrelated_facts(seed):
    """A copy of half the graph comes, under other names. How far do the best old links move?"""
    train, val, test = read()
    copy = train.sample(frac=0.5, random_state=seed)
    copy[["head", "tail"]] += " copy"
    old, _ = timed(relkg.train, (train, val, test))
    links = old.predict_many(val[["head", "relation"]].drop_duplicates()[:500], k=1)
    new, seconds = timed(relkg.update, old, copy)
    moves = (new.score(links.iloc[:, :3])["probability"] - links["probability"]).abs()
    return {"update": {"mean_move": moves.mean(), "largest_move": moves.max(), "seconds": seconds}}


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
    cases |= {"removed facts": removed_facts, "unrelated facts": unrelated_facts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for case in args.cases:
        save("growth", case, cases[case](args.seed))
