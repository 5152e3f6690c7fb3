"""A resumed run keeps the splits that it started with."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg.runs.store.folder import RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures" / "unfinished"
FACTS = [tuple(line.split("\t")) for line in (FIXTURES / "facts.tsv").read_text().splitlines()[1:]]


@pytest.mark.parametrize("model", ["complex", "rgcn-distmult"])
@pytest.mark.parametrize("version", [1, 2])
def test_an_older_unfinished_run_goes_on_as_it_would_have(version, model, tmp_path):
    name = f"format-{version}-{model}"
    out = shutil.copytree(FIXTURES / name, tmp_path / name)
    assert RunFolder(out).manifest()["format"] == version
    with pytest.warns(UserWarning, match="unfinished"):
        saved = relkg.load(out)
    assert len(saved.history) == 2

    run = relkg.train(FIXTURES / "facts.tsv", out=out, resume=True)
    for split in "train", "val", "test":
        assert torch.equal(run.graph.split(split).stack(), saved.graph.split(split).stack())
    unbroken = json.loads((FIXTURES / f"{name}-losses.json").read_text())
    assert [record["loss"] for record in run.history] == pytest.approx(unbroken, rel=1e-4)


@pytest.mark.parametrize(
    "facts",
    [FACTS[1:], [*FACTS, ("e1", "rare", "e2")], [*FACTS[:-1], FACTS[-1][::-1]]],
    ids=["fewer", "more", "reversed"],
)
def test_other_facts_are_refused(facts, tmp_path):
    out = shutil.copytree(FIXTURES / "format-2-complex", tmp_path / "run")
    with pytest.raises(ValueError, match="other data"):
        relkg.train(facts, out=out, resume=True)


def test_other_features_are_refused(tmp_path):
    data = relkg.read_triples(FACTS)
    data["entity"].x = torch.randn(24, 3)
    relkg.train(data, out=tmp_path, model="complex", epochs=1, hidden_channels=4)
    relkg.train(data, out=tmp_path, resume=True)
    data["entity"].x = data["entity"].x.flip(0)
    with pytest.raises(ValueError, match="other data"):
        relkg.train(data, out=tmp_path, resume=True)


def test_the_same_facts_in_other_splits_keep_the_runs_own(tmp_path):
    splits = FACTS[20:], FACTS[:10], FACTS[10:20]  # Training has their mirror images.
    with pytest.warns(UserWarning, match="left out"):
        run = relkg.train(
            splits, out=tmp_path, symmetric="knows", model="complex", epochs=1, hidden_channels=4
        )
    with pytest.warns(UserWarning, match="keeps its own splits"):
        resumed = relkg.train((splits[0], splits[2], splits[1]), out=tmp_path, resume=True)
    assert torch.equal(resumed.graph.test.stack(), run.graph.test.stack())
