from dataclasses import asdict

import pytest
import torch
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg import presets
from pyg_relkg.config import MODELS, read_toml
from pyg_relkg.datasets import Family
from pyg_relkg.nn import LinkPredictor, ScoringHead
from pyg_relkg.training import Schedule, Trainer
from pyg_relkg.transforms import RelationLinkSplit

SMALL = Family(num_families=6)


class Climb:
    """Adds 1 to a single weight in each step."""

    def __init__(self, schedule, validate=None):
        self.model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(self.model.weight)
        optimizer = torch.optim.SGD(self.model.parameters(), 1.0)
        judge = validate and (lambda: {"mrr": validate(self.model.weight.item())})
        self.trainer = Trainer(self.model, optimizer, self, schedule, judge)

    def __len__(self):
        return 1

    def batches(self):
        return [None]

    def loss(self, batch):
        return -self.model.weight.sum()

    def result(self):
        self.trainer.fit()
        return self.model.weight.item(), len(self.trainer.history), self.trainer.history[-1]["stop"]


def test_early_stopping_keeps_the_best():
    assert Climb(Schedule(50, patience=2), lambda w: -abs(w - 3)).result() == (3, 5, "patience")


def test_time_limit_keeps_the_best():
    weight, _, why = Climb(Schedule(10**6, minutes=0.005), lambda w: -w).result()
    assert (weight, why) == (1, "minutes")


def test_decay_and_average():
    assert Climb(Schedule(4, decay=0.5)).result() == (1 + 1 + 1 + 0.5, 4, "epochs")
    assert Climb(Schedule(5, average=1.0)).result()[0] == pytest.approx(3)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns(model):
    run = relkg.train(SMALL, model, epochs=8, hidden_channels=16, batch_size=40)
    assert run.evaluate()["mrr"] > 0.3  # Chance gives 0.06.


@pytest.mark.parametrize(
    "model, options",
    [
        ("transe", {"loss": "margin", "p_norm": 1}),
        ("transr", {"loss": "margin", "relation_channels": 8}),
        ("rotate", {"loss": "bce", "adversarial": 1.0, "moduli": True, "learn_reverse": False}),
        ("complex", {"negatives": 20, "penalty": "l2", "dropout": 0.1}),
        ("rgcn-distmult", {"loss": "bce", "num_layers": 2, "num_blocks": 4, "edge_dropout": 0.2}),
        ("rgcn-rescal", {"supervision": "fixed", "disjoint_train_ratio": 0.5, "num_bases": 3}),
    ],
)
def test_other_recipes_learn(model, options):
    run = relkg.train(SMALL, model, epochs=20, hidden_channels=16, batch_size=40, **options)
    assert run.evaluate()["mrr"] > 0.2


def test_the_seed_decides_the_result_and_leaves_the_callers_draws_alone():
    before = torch.get_rng_state()
    first, second, third = (
        relkg.train("family", "rgcn-distmult", epochs=1, seed=seed).model.state_dict()
        for seed in (1, 1, 2)
    )
    assert_close(first, second, rtol=0, atol=0)
    assert not torch.equal(first["head.rel_emb.weight"], third["head.rel_emb.weight"])
    assert torch.equal(before, torch.get_rng_state())


def test_a_given_fixed_split_is_used():
    splits = RelationLinkSplit(disjoint_train_ratio=0.3)(SMALL[0])
    run = relkg.train(splits, "rgcn-distmult", epochs=1, supervision="fixed")
    flat = [relkg.to_relational(data) for data in splits]
    assert int(run.graph.supervision.sum()) == flat[0].edge_label_type.numel()
    assert run.evaluate()["queries"] == 2 * flat[2].edge_label_type.numel()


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


@pytest.mark.parametrize("model", ["rescal", "rgcn-distmult"])
def test_a_model_too_large_is_refused_before_anything_is_made(model, tmp_path):
    with pytest.raises(MemoryError, match=r"GB.*parameters.*--hidden-channels"):
        relkg.train(SMALL, model, tmp_path / "run", hidden_channels=100_000)
    assert not (tmp_path / "run").exists()


def test_umls(real_data):
    assert relkg.train(real_data("umls"), "complex").evaluate()["mrr"] > 0.92


def test_one_epoch_of_fb15k237(real_data):
    real_data("FB15k-237")
    result = relkg.train("FB15K-237", "rgcn-distmult", epochs=1, hidden_channels=40).metrics["test"]
    assert result["queries"] == 2 * 20_466 and result["mrr"] > 0.1  # Chance gives 0.001.


def test_a_chosen_penalty_has_a_weight_and_unused_settings_are_named():
    with pytest.warns(match="transe does not use moduli, num_layers"):
        run = relkg.train(SMALL, "transe", epochs=1, penalty="n3", num_layers=3, moduli=True)
    assert run.settings.penalty_weight > 0


@pytest.mark.parametrize("name", presets.BENCHMARKS)
def test_presets_are_found_by_their_sizes(name):
    preset = read_toml(presets.FOLDER / f"{name}.toml")
    for model in preset.keys() - {"sizes", "all"}:
        settings = asdict(presets.resolve({"model": model}, *preset["sizes"]))
        assert settings | preset["all"] | preset[model] == settings


def test_the_textbook_recipe():
    run = relkg.train(SMALL, config="textbook", batch_size=40)
    assert run.settings.loss == "bce" and len(run.model.encoder.convs) == 2
    assert run.evaluate()["mrr"] > 0.2
