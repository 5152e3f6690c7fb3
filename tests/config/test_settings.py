import copy
import json
import pickle

import pytest

import pyg_relkg as relkg
from pyg_relkg.config.defaults import BENCHMARKS, Sizes, embedding_defaults
from pyg_relkg.config.models import HEADS, MODELS
from pyg_relkg.config.settings import DEFAULTS, PRESETS, SETTINGS, read_toml
from pyg_relkg.datasets import Family
from tests.data.test_split import random_facts

SMALL = Family(num_families=6)


def test_a_chosen_penalty_has_a_weight_and_unused_settings_are_named():
    with pytest.warns(match="transe does not use moduli, num_layers"):
        run = relkg.train(SMALL, "transe", epochs=1, penalty="n3", num_layers=3, moduli=True)
    assert run.settings.penalty_weight > 0


def test_a_setting_that_is_not_read_is_reported_and_not_recorded(tmp_path):
    (tmp_path / "a.toml").write_text("num_bases = 2\nmargin = 3\ntest_ratio = 0.3\n")
    with pytest.warns(match="distmult does not use margin, num_bases, test_ratio"):
        run = relkg.train(SMALL, "distmult", tmp_path / "run", config=tmp_path / "a.toml", epochs=1)
    recorded = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert recorded.keys() == run.settings.keys() >= {"hidden_channels", "lr", "rival_anchor"}
    assert not recorded.keys() & {"margin", "num_bases", "test_ratio", "p_norm", "encoder_lr"}
    with pytest.raises(AttributeError, match="num_bases"):
        _ = run.settings.num_bases
    assert pickle.loads(pickle.dumps(run.settings)) == copy.deepcopy(run.settings) == run.settings


def test_the_shares_of_a_drawn_split_are_recorded():
    run = relkg.train(random_facts(0, 30, [200]), "distmult", epochs=1, test_ratio=0.3)
    assert (run.settings.val_ratio, run.settings.test_ratio) == (0.1, 0.3)
    assert (len(run.graph.val), len(run.graph.test)) == (20, 60)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_presets_are_found_by_their_sizes(name):
    preset = read_toml(PRESETS / f"{name}.toml")
    for model in preset.keys() - {"sizes", "all"}:
        settings = embedding_defaults(model, {}, Sizes(*preset["sizes"]))
        assert settings | preset["all"] | preset[model] == settings


def test_a_preset_is_announced(monkeypatch, capsys):
    monkeypatch.setattr("pyg_relkg.runs.job.Job._train", lambda *_: False)
    facts = [(f"e{i % 40_943}", f"r{i % 11}", f"e{i // 11}") for i in range(86_835)]
    relkg.train((facts, [("e0", "r0", "e9")], [("e0", "r0", "e8")]), "transe")
    assert "the sizes of wn18rr, so transe takes that preset" in capsys.readouterr().err


def test_a_huge_table_is_not_averaged_unless_asked():
    sizes = Sizes(2_500_000, 535, 16_000_000)
    assert embedding_defaults("complex", {}, sizes)["average"] == 0
    assert embedding_defaults("complex", {"average": 0.1}, sizes)["average"] == 0.1


def test_no_default_is_written_twice():
    sections = read_toml(PRESETS / "default.toml")
    for name in sections.keys() & {"embedding", *HEADS}:
        assert not sections[name].items() & DEFAULTS.items()
    for name, values in sections.items():
        assert values.keys() <= {*SETTINGS, "batches", "steps"}, name


def test_the_table_of_models_is_true():
    for name, head in HEADS.items():
        run = relkg.train(SMALL, name, epochs=1, hidden_channels=8)
        assert run.model.head.entity_channels == head.channels(8) and name in MODELS


def test_train_changes_no_argument():
    data, options = relkg.read_triples(random_facts(0, 30, [200])), {"symmetric": ["r0"]}
    before = copy.deepcopy((data.to_dict().keys() | set(), options))
    relkg.train(data, "distmult", epochs=1, **options)
    assert (data.to_dict().keys(), options) == before


def test_a_setting_that_is_not_read_has_no_effect():
    facts = [(f"a{i}", f"r{i}", f"b{i}") for i in range(5)]
    with pytest.warns(match="does not use supervision"):
        run = relkg.train(facts, "complex", supervision="fixed", all_facts=True, epochs=1)
    assert run.graph.supervision is None
