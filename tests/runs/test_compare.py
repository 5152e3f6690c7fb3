import json

import pytest

import pyg_relkg as relkg
from pyg_relkg.datasets import Family
from tests.runs.test_resumed_splits import FIXTURES

QUICK = {"epochs": 4, "hidden_channels": 8, "verbose": False}


def test_one_split_one_table(cli):
    models = "--models", "distmult", "rgat-pairre", "--epochs=2", "--hidden-channels=8"
    code, out, _ = cli("compare", FIXTURES / "facts.tsv", *models, "--out=both", "--json")
    *rows, baseline = json.loads(out)
    runs = [relkg.load(f"both/{row['model']}") for row in rows]
    assert code == 0 and runs[0].graph.test.stack().equal(runs[1].graph.test.stack())
    assert rows[0]["val_mrr"] >= rows[1]["val_mrr"]
    assert baseline["mrr"] == pytest.approx(runs[0].evaluate()["baseline_mrr"])
    for row, run in zip(rows, runs, strict=True):
        assert row["mrr"] == pytest.approx(run.evaluate()["mrr"]) and run.settings.minutes == 2
        assert row["mrr_interval_low"] < row["mrr"] < row["mrr_interval_high"]


def test_an_interrupted_comparison_goes_on(tmp_path):
    data, models, seen = Family(num_families=6), ["complex", "conve"], []

    def interrupt(record):
        seen.append(record["epoch"])
        if len(seen) == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        relkg.compare(data, models, tmp_path, callback=interrupt, **QUICK)
    resumed = relkg.compare(data, models, tmp_path, callback=interrupt, **QUICK)
    assert seen == [1, 2, 3, 4, 1, 2, 2, 3, 4]
    assert resumed["mrr"].equals(relkg.compare(data, models, **QUICK)["mrr"])


def test_a_wrong_name_is_refused_before_any_training(tmp_path):
    with pytest.raises(ValueError, match="tucker"):
        relkg.compare("family", ["complex", "tuker"], tmp_path / "out")
    with pytest.raises(ValueError, match="module:function"):
        relkg.compare("family", ["complex", print], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_runs_on_different_splits_make_no_table(tmp_path):
    relkg.compare(FIXTURES / "facts.tsv", ["complex"], tmp_path, seed=1, **QUICK)
    with pytest.raises(ValueError, match="hold out different facts"):
        relkg.compare(FIXTURES / "facts.tsv", ["complex", "distmult"], tmp_path, **QUICK)
