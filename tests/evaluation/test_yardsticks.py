import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import pyg_relkg as relkg
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation import baseline, rank_triples
from pyg_relkg.evaluation.baseline import FrequencyBaseline, mrr_interval
from pyg_relkg.evaluation.verdicts import auc, thresholds
from tests.evaluation.test_ranking import random_triples


@pytest.mark.parametrize("sizes", [[30], [12, 3, 15]])
@pytest.mark.parametrize("filtered", [True, False])
def test_the_baseline_ranks_as_its_table_of_counts_does(sizes, filtered, monkeypatch):
    monkeypatch.setattr(baseline, "ANSWERS_AT_ONCE", 16)
    monkeypatch.setattr("pyg_relkg.triples.KEYS_AT_ONCE", 7)
    facts = random_triples(70, 30, 8).unique(30)
    facts = facts[torch.randperm(len(facts))]
    entities = {f"t{i}": [f"e{i}.{n}" for n in range(size)] for i, size in enumerate(sizes)}
    graph = KnowledgeGraph(entities, list("abcdefgh"), facts[20:], test=facts[:20])
    edges, table = graph.train.with_reverse(8), torch.zeros(16, 30)
    table.index_put_((edges.rel, edges.tail), torch.ones(len(edges)), accumulate=True)

    known, types = graph.known_on("cpu") if filtered else None, graph.type_constraint("cpu")
    expected = rank_triples(lambda _, rel: table[rel], graph.test, 30, 8, known, types=types)
    queries, counts = graph.test.with_reverse(8), FrequencyBaseline(graph)
    assert counts.ranks(queries, known).tolist() == expected["rank"].tolist()

    lists = {"tail": torch.randint(30, (20, 5))}
    expected = rank_triples(
        lambda _, r, c: table[r].gather(1, c), graph.test, 30, 8, None, ["tail"], lists
    )
    assert counts.ranks_among(graph.test, lists["tail"]).tolist() == expected["rank"].tolist()


def test_the_baseline_shows_a_relation_with_one_candidate():
    rows = [(f"e{i}", "is_a", "thing") for i in range(100)]
    rows += [(f"e{i}", "next", f"e{i + 1}") for i in range(99)]
    run = relkg.train(rows, "distmult", target_relation="is_a", epochs=1, hidden_channels=4)
    assert run.metrics["test"]["baseline_mrr"] > 0.5


def test_the_interval_is_that_of_a_mean_of_triples():
    rank = np.random.default_rng(0).integers(1, 20, 900)
    ranks = pd.DataFrame({"rank": np.tile(rank, 2), "side": np.repeat(["tail", "head"], 900)})
    mean, error = (1 / rank).mean(), (1 / rank).std() / 30
    assert mrr_interval(ranks) == pytest.approx(
        (mean - 1.96 * error, mean + 1.96 * error), abs=error / 5
    )


def test_auc_and_thresholds():
    rng = np.random.default_rng(0)
    is_true, rel = rng.random(300) < 0.4, np.repeat([0, 1, 2], [148, 148, 4])
    is_true[-4:] = True
    score = (rng.normal(size=300) + is_true + 3 * rel).round(1)
    assert auc(score, is_true) == pytest.approx(roc_auc_score(is_true, score))
    found = thresholds(rel, score, is_true, 4)
    for limit, own in (found[0], rel == 0), (found[1], rel == 1), (found[2], rel >= 0):
        best = max(((score[own] > each) == is_true[own]).mean() for each in [-99, *score])
        assert ((score[own] > limit) == is_true[own]).mean() == best
    assert found[2] == found[3]


def test_false_triples_add_accuracy_and_auc(real_data, tmp_path):
    for name in "codex-s", "codex-s-false":
        shutil.copytree(real_data(name), tmp_path, dirs_exist_ok=True)
    run = relkg.train(tmp_path, "complex", epochs=3, hidden_channels=32)
    assert run.evaluate() == run.metrics["test"]
    true, false = (run.score(tmp_path / f"test{end}.txt") for end in ("", "_negatives"))
    scores = pd.concat([true, false])
    expected = roc_auc_score(scores["known"], scores["probability"])
    assert run.metrics["test"]["auc"] == pytest.approx(expected, abs=1e-4)
    assert run.metrics["test"]["accuracy"] > 0.7
