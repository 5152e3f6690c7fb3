import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg.answers import discovery
from pyg_relkg.datasets import Family
from pyg_relkg.evaluation.queries import weighted_sample
from tests.runs.drugs import DISEASES, DRUGS, named
from tests.runs.test_folder import FIXTURES, contents

QUICK = {"model": "complex", "epochs": 12, "hidden_channels": 16}


def communities(seed=0):
    """Within a group, `close` links most pairs and `loose` few."""
    rng, pairs = random.Random(seed), [(a, b) for a in range(240) for b in range(240) if a < b]
    chances = {"close": 0.9, "loose": 0.3}
    return [
        (f"e{a}", relation, f"e{b}")
        for a, b in pairs
        for relation, chance in chances.items()
        if a // 20 == b // 20 and a % 20 < 10 <= b % 20 and rng.random() < chance
    ]


def top_answers(run):
    """The best answers to each relation's queries that are not training facts."""
    heads = sorted({fact[0] for fact in named(run, "train")})
    queries = [(head, relation, "") for head in heads for relation in run.graph.relations]
    answers, train = run.predict_many(queries, 20, exclude_known=False), named(run, "train")
    is_new = [row not in train for row in answers.iloc[:, :3].itertuples(index=False, name=None)]
    return answers[is_new].groupby("query").head(3)


@pytest.fixture(scope="module")
def split_run():
    return relkg.train(communities(), val_ratio=0.1, test_ratio=0.15, **QUICK)


def test_the_mean_probability_is_the_share_of_held_out_facts(split_run):
    groups = top_answers(split_run).groupby("relation")[["probability", "known"]].mean()
    assert groups["known"]["close"] > 2 * groups["known"]["loose"] > 0.1
    assert np.allclose(groups["probability"], groups["known"], atol=0.06)


def test_the_fit_does_not_depend_on_which_facts_are_for_testing(split_run):
    train, val, test = (sorted(named(split_run, split)) for split in ("train", "val", "test"))
    unused = sorted({(h, r, h) for h, r, _ in train} | {(t, r, h) for h, r, t in train})
    others = [fact for fact in unused if fact[0] != fact[2]][: len(test)]
    one, other = (
        relkg.train((train, val, t), **QUICK | {"epochs": 1, "patience": 0}) for t in (test, others)
    )
    torch.testing.assert_close(one.calibration.scales, other.calibration.scales, rtol=0, atol=0)


def test_all_facts_has_the_probabilities_of_the_usual_split(tmp_path):
    relkg.train(communities(), out=tmp_path, all_facts=True, **QUICK)
    whole = relkg.load(tmp_path)
    assert len(whole.graph.train) == len(communities())
    pairs = [(a, a - a % 20 + b) for a in range(240) if a % 20 < 10 for b in range(10, 20)]
    for relation, density in ("close", 0.9), ("loose", 0.3):
        new = whole.score([(f"e{a}", relation, f"e{b}") for a, b in pairs]).query("not known")
        # The usual split takes a fifth of a small graph's facts.
        expected = 0.2 * density / (1 - 0.8 * density)
        assert new["probability"].mean() == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize(
    "query",
    [
        {"head": "d3", "relation": "treats"},
        {"relation": "targets", "tail": "g3"},
        {"head": "d3", "tail": "d4"},
    ],
)
def test_a_table_is_sorted_by_its_probabilities(drug_run, query):
    answers = drug_run.predict(**query, k=999, exclude_known=False)
    assert list(answers)[:6] == ["head", "relation", "tail", "score", "probability", "known"]
    assert answers["probability"].between(0, 1).all()
    assert answers["probability"].is_monotonic_decreasing


def test_predict_and_score_agree_also_after_saving(drug_run):
    answers = drug_run.predict("aspirin", "treats", k=5)
    assert answers["probability"][0] > 10 * answers["probability"][1]
    scores = relkg.load(drug_run.path).score(answers.iloc[:, :3])
    pd.testing.assert_frame_equal(scores, answers, atol=1e-4)


def test_a_symmetric_fact_has_one_probability(drug_run):
    scores = drug_run.score([("d1", "meets", "d200"), ("d200", "meets", "d1")])
    assert scores["score"][0] != scores["score"][1]
    assert scores["probability"][0] == pytest.approx(scores["probability"][1], rel=1e-4)


def test_an_older_run_calibrates_when_asked_and_its_folder_stays(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-2", tmp_path / "run")
    run, before = relkg.load(folder), contents(folder)
    answers = run.predict(run.graph.names[0], run.graph.relations[0])
    assert answers["probability"].between(0, 1).all() and contents(folder) == before


def test_without_any_facts_to_spare_there_is_no_probability(cli):
    relkg.train([("a", "r", "b"), ("b", "r", "c")], "distmult", "run", epochs=1, all_facts=True)
    _, out, errors = cli("predict", "run", "--head", "a", "--relation", "r", "--json")
    assert json.loads(out)[0]["probability"] is None and "only scores" in errors


def test_a_weighted_sample_keeps_sums():
    weight = torch.linspace(1e-3, 1, 20_000) ** -0.7
    picked, new = weighted_sample(weight, 2000)
    assert len(picked.unique()) == 2000
    assert float(new[picked % 2 == 0].sum()) == pytest.approx(float(weight[::2].sum()), rel=0.06)


@pytest.mark.parametrize("relation", ["treats", "meets"])
def test_a_whole_relation_is_the_best_of_all_its_pairs(drug_run, relation, monkeypatch):
    monkeypatch.setattr(discovery, "CANDIDATES_AT_ONCE", 2000)
    found = drug_run.predict(relation=relation, k=10)
    if relation == "treats":
        assert set(found["head"]) == {f"d{d}" for d in range(10)}
        pairs = [(f"d{d}", f"s{s}") for d in range(0, DRUGS, 7) for s in range(DISEASES)]
    else:
        pairs = [(f"d{a}", f"d{b}") for a in range(0, DRUGS, 20) for b in range(DRUGS) if a != b]
    assert len({frozenset(pair) for pair in found[["head", "tail"]].values}) == 10
    assert found["probability"].is_monotonic_decreasing and not found["known"].any()
    assert np.allclose(
        drug_run.score(found.iloc[:, :3])["probability"], found["probability"], atol=1e-4
    )

    others = drug_run.score([(head, relation, tail) for head, tail in pairs]).query("not known")
    better = others[others["probability"] > found["probability"].min() + 1e-5]
    listed = {frozenset(pair) for pair in found[["head", "tail"]].values}
    assert {frozenset(pair) for pair in better[["head", "tail"]].values} <= listed


def test_a_relation_whose_facts_come_both_ways_lists_a_pair_once():
    run = relkg.train(Family(num_families=4), "distmult", epochs=2, hidden_channels=8)
    pairs = run.predict(relation="sibling_of", k=30)[["head", "tail"]].values
    assert len({frozenset(pair) for pair in pairs}) == 30


def test_a_search_of_too_many_pairs_is_refused(drug_run, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_PAIRS", 1000)
    with pytest.raises(ValueError, match="--queries"):
        drug_run.predict(relation="treats")
