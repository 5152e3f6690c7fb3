import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData

import pyg_relkg as relkg
from pyg_relkg.datasets import Family
from pyg_relkg.nn import RelationalGNN
from pyg_relkg.transforms import RelationLinkSplit
from tests.config.names import MODELS, WITH_ENCODER

pytestmark = pytest.mark.usefixtures("no_forecast")
SMALL = Family(num_families=6)


def clubs():
    """A person likes their club's sport. Training predicts nothing about held-out people."""
    person, splits = torch.arange(150), []
    for part in person.split([100, 20, 30]):
        data = HeteroData()
        data["person"].num_nodes, data["club"].num_nodes, data["sport"].num_nodes = 150, 10, 10
        data["person", "in", "club"].edge_index = torch.stack([person, person % 10])
        data["person", "likes", "sport"].edge_index = torch.empty(2, 0, dtype=torch.long)
        data["person", "likes", "sport"].edge_label_index = torch.stack([part, part % 10])
        splits.append(data)
    return tuple(splits)


@pytest.mark.parametrize("model", WITH_ENCODER)
def test_an_encoder_learns_what_only_its_edges_tell(model, monkeypatch):
    def sport_mrr():
        rates = {"lr": 0.003, "encoder_lr": 0.03, "encoder_init_scale": 1.0}
        plain = {"dropout": 0.0, "encoder_dropout": 0.0, "penalty_weight": 0.0, "patience": 0}
        options = {"supervision": "fixed", "hidden_channels": 32, "epochs": 20, "batch_size": 20}
        options |= rates | plain
        return relkg.train(clubs(), model, **options).evaluate_by("side")["mrr"]["tail"]

    assert sport_mrr() > 0.8  # Chance gives 0.29.
    forward = RelationalGNN.forward
    monkeypatch.setattr(RelationalGNN, "forward", lambda m, x, e, t: forward(m, x, e[:, :0], t[:0]))
    assert sport_mrr() < 0.5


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


def test_the_textbook_recipe():
    run = relkg.train(SMALL, config="textbook", batch_size=40)
    assert run.settings.loss == "bce" and len(run.model.encoder.convs) == 2
    assert run.evaluate()["mrr"] > 0.2


@pytest.mark.parametrize("model", ["transr", "compgcn-complex", "rgat-tucker"])
def test_large_steps_repeat_with_several_threads(model):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        options = {"epochs": 1, "batch_size": 1000, "hidden_channels": 32}
        first, second = (relkg.train("family", model, **options).model for _ in range(2))
    finally:
        torch.set_num_threads(before)
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert first.relation_lin is None or first.relation_lin.weight.any()  # It started at zero.
