"""Checks the probabilities, reasons and speed of the default runs that accuracy.py left.

python benchmarks/accuracy.py --data umls codex-s fb15k-237 --models paths+complex
python benchmarks/answers.py --data umls codex-s fb15k-237
"""

import argparse
import statistics
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import data_folder, save

import pyg_relkg as relkg
from pyg_relkg.answers.search import MIN_CANDIDATES, most_probable, tail_candidates
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.evaluation.verdicts import verdict_metrics
from pyg_relkg.triples import Triples

QUERIES, TOP, EXPLAINED, COMPARED = 3000, 10, 150, 100


def random_queries(graph, kind, count):
    """Of training facts, or with an entity and a relation drawn apart. Half ask for heads."""
    edges = graph.train.with_reverse(graph.num_relations)
    first, second = torch.randint(len(edges), (2, count))
    return edges.head[first], edges.rel[first if kind == "of facts" else second]


def candidates(run, anchor, rel):
    """Those that are not training facts."""
    limits = run.predictor().limits(False)._replace(known=run.graph.seen_on("cpu"))
    return tail_candidates(run.predictor(), anchor, rel, MIN_CANDIDATES, limits)


def order(run):
    """The filtered MRR of validation triples within the first ten answers, by either number."""
    asked = run.graph.val.with_reverse(run.graph.num_relations)
    asked = asked[torch.randperm(len(asked))[: 2 * QUERIES]]
    among = candidates(run, asked.head, asked.rel)
    is_own = among.links.tail.view_as(among.ceiling) == asked.tail[:, None]
    is_known = run.graph.known_on("cpu").contains(among.links).view_as(is_own)
    is_rival = among.ceiling.isfinite() & (is_own | ~is_known)
    by_score = is_rival.cumsum(1)[is_own & is_rival]
    among = among._replace(ceiling=among.ceiling.where(is_rival, -torch.inf))
    query, judged = most_probable(run.predictor(), among, TOP)
    place = 1 + torch.arange(len(query)) - torch.searchsorted(query, query)
    ranks = by_score[by_score <= TOP], place[judged.links.tail == asked.tail[query]]
    return [float((1 / rank).sum() / len(asked)) for rank in ranks]


def agreement(run):
    """The largest gap between a first answer's probability and the same link's, asked again."""
    graph, gaps = run.graph, []
    for _, rel, tail in graph.val.stack().T[torch.randperm(len(graph.val))[:COMPARED]].tolist():
        first = run.predict(None, graph.relations[rel], graph.names[tail], k=1)
        for link in first.itertuples():
            again = pd.concat([run.predict(link.head, link.relation), run.score([link[1:4]])])
            gaps += (again[again["tail"] == link.tail]["probability"] - link.probability).tolist()
    return max(map(abs, gaps))


def calibration(run, kind, queries=QUERIES):
    graph, predictor = run.graph, run.predictor()
    anchor, rel = random_queries(graph, kind, queries)
    links, _, _, chance = most_probable(predictor, candidates(run, anchor, rel), TOP)[1]
    gap = chance - graph.known_on("cpu").contains(links).double()
    error = (10 * chance).long().bincount(gap).abs().sum() / len(gap)
    return {"error": float(error), "top": float(gap[chance.topk(len(gap) // 10).indices].mean())}


@torch.no_grad()
def score_without(run, link, facts):
    train = run.graph.train
    graph = replace(run.graph, train=train[~train.isin(facts, run.graph.num_nodes)])
    return float(HeldOut(graph).bind(run.model)(link.head, link.rel, link.tail[:, None]))


def other_facts(train, path):
    """For each fact of a path, another at one of its two entities. ``None`` if there is none."""
    is_free, picked = torch.ones(len(train), dtype=torch.bool), []
    for fact in path.stack().T:
        is_free &= (fact != train.stack().T).any(1)
    for ends in path.edge_index.T:
        near = (is_free & torch.isin(train.edge_index, ends).any(0)).nonzero().view(-1)
        if len(near) == 0:
            return None
        picked.append(near[torch.randint(len(near), ())])
        is_free[picked[-1]] = False
    return train[torch.stack(picked)]


def reasons(run):
    """Explains the best new answer to the queries of test triples."""
    graph, names, wins, times = run.graph, run.vocabulary, [], []

    def ids(facts):
        rows = [(names.entity(h), names.relation(r), names.entity(t)) for h, r, t in facts]
        return Triples(*torch.tensor(rows).T)

    for head, rel, _ in graph.test.stack().T[torch.randperm(len(graph.test))[:EXPLAINED]].tolist():
        best = run.predict(graph.names[head], graph.relations[rel], k=1)
        for link in best.iloc[:, :3].to_numpy().tolist():
            start, paths = time.perf_counter(), run.explain(*link)
            times.append(time.perf_counter() - start)
            if len(paths) and (others := other_facts(graph.train, ids(paths["facts"][0]))):
                scores = [
                    score_without(run, ids([link]), f) for f in (ids(paths["facts"][0]), others)
                ]
                wins.append(scores[0] < scores[1])
    return {
        "with_path": len(wins) / len(times),
        "wins": statistics.mean(wins),
        "explain_seconds": statistics.median(times),
    }


def speed(run):
    graph, times = run.graph, []
    for head, rel, _ in graph.test.stack().T[torch.randperm(len(graph.test))[:200]].tolist():
        start, _ = time.perf_counter(), run.predict(graph.names[head], graph.relations[rel])
        times.append(time.perf_counter() - start)
    largest, start = graph.relations[graph.train.rel.bincount().argmax()], time.perf_counter()
    run.predict(relation=largest, k=100)
    return {
        "query_seconds": np.median(times),
        "mean_query_seconds": np.mean(times[1:]),
        "relation_seconds": time.perf_counter() - start,
    }


def false_triples(run):
    """CoDEx-S has a verified false triple for each held-out fact."""
    names, false = run.vocabulary, {}
    for split, stem in ("val", "valid"), ("test", "test"):
        file = data_folder("codex-s-false") / f"{stem}_negatives.txt"
        rows = pd.read_csv(file, sep="\t", header=None).to_numpy()
        rows = [(names.entity(h), names.relation(r), names.entity(t)) for h, r, t in rows]
        false[split] = Triples(*torch.tensor(rows).T)
    held_out = HeldOut(replace(run.graph, false=false))
    return verdict_metrics(lambda links: run.predictor().judge(links).merit, held_out, "test")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["umls", "codex-s", "fb15k-237"])
    parser.add_argument("--runs", type=Path, default="runs/benchmarks")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for data in args.data:
        torch.manual_seed(1)
        run = relkg.load(args.runs / f"{data}_0/paths+complex")
        row = {kind: calibration(run, kind) for kind in ("of facts", "apart")}
        row |= {"order": order(run), "agreement": agreement(run)} | speed(run) | reasons(run)
        save("answers", data, row | (false_triples(run) if data == "codex-s" else {}))
