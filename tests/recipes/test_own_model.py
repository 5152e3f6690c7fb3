import json
import sys
from pathlib import Path

import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg.datasets import Family
from pyg_relkg.nn import RGCN, DistMult, LinkPredictor, ScoringHead

SMALL = Family(num_families=6)
MODULE = """
from pyg_relkg.nn import DistMult

def make(num_nodes, num_relations):
    return DistMult(num_nodes, num_relations, 8)
"""


class Shift(ScoringHead):
    def query(self, x, rel_type):
        return x.roll(1, dims=1) * self.relation(rel_type)


class Gain(torch.nn.Linear):
    def forward(self, x, edge_index, edge_type):
        return x + super().forward(x)


def test_a_users_own_head_and_encoder(tmp_path):
    def factory(num_nodes, num_relations):
        head = Shift(num_nodes, num_relations, 16, learn_reverse=True)
        head.reset_parameters()
        return LinkPredictor(head, Gain(16, 16))

    run = relkg.train(SMALL, factory, tmp_path / "run", epochs=15)
    assert run.evaluate()["mrr"] > 0.25
    assert relkg.load(tmp_path / "run", model=factory).evaluate() == run.evaluate()
    with pytest.raises(ValueError, match="factory"):
        relkg.load(tmp_path / "run")


def test_a_head_that_is_never_reset_starts_as_small_as_one_that_is():
    class Complex(Shift):
        is_complex = True

    forgetful, careful = (Complex(500, 40, 32, learn_reverse=True) for _ in range(2))
    careful.reset_parameters()
    for ours, theirs in zip(forgetful.parameters(), careful.parameters(), strict=True):
        assert ours.std().item() == pytest.approx(theirs.std().item(), rel=0.1)
    run = relkg.train("family", lambda n, r: Shift(n, r, 64, learn_reverse=True), epochs=5)
    assert run.evaluate()["mrr"] > 0.5


def test_only_what_the_model_reads_is_recorded():
    with pytest.warns(match="custom does not use hidden_channels, num_layers"):
        run = relkg.train(
            SMALL, lambda n, r: DistMult(n, r, 8), epochs=1, hidden_channels=64, num_layers=2
        )
    assert not run.settings.keys() & {"hidden_channels", "init_scale", "num_layers", "encoder_lr"}


def test_its_memory_is_checked(monkeypatch):
    def factory(num_nodes, num_relations):
        return LinkPredictor(
            DistMult(num_nodes, num_relations, 8), RGCN(8, 8, 1, 2 * num_relations)
        )

    monkeypatch.setattr("pyg_relkg.recipes.resolving.free_bytes", lambda *_: 1000)
    with pytest.raises(MemoryError, match="width 8"):
        relkg.train(SMALL, factory)


@pytest.mark.parametrize(
    "factory, message",
    [
        (lambda: None, "a factory of"),
        (lambda n, r: Gain(n, r), "ScoringHead or a LinkPredictor"),
        (lambda n, r: DistMult(n + 1, r, 8), "Expected a head for"),
    ],
)
def test_a_wrong_factory_is_named(factory, message):
    with pytest.raises(ValueError, match=message):
        relkg.train(SMALL, factory)


def test_from_the_command_and_only_when_named(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_models.py").write_text(MODULE)
    own = "--model", "my_models:make"
    code, out, _ = cli("train", "family", *own, "--epochs=2", "--out=run", "--json")
    del sys.modules["my_models"]

    Path("a.toml").write_text('model = "my_models:make"')
    for command in (
        "evaluate run",
        "train family --out run --resume",
        "train family --config a.toml",
    ):
        status, _, said = cli(*command.split())
        assert status == 1 and "model" in said and "my_models" not in sys.modules
    assert code == 0 and json.loads(cli("evaluate", "run", *own, "--json")[1]) | {
        "run": "run"
    } == json.loads(out)
    assert cli("export", "run", "a.npz", *own)[0] == 0
    assert cli("train", "family", *own, "--out=run", "--resume")[0] == 0
    for wrong in "my_models:nothing", "no_such_module:make":
        assert "package.module:function" in cli("evaluate", "run", "--model", wrong)[2]
    del sys.modules["my_models"]
