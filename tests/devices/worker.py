"""The tests that need the simulated device. test_simulated.py gives them a process of their own."""

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg.config.models import HEADS
from pyg_relkg.datasets import Family
from pyg_relkg.nn import CompGCNConv, RGATConv, RGCNConv
from pyg_relkg.ops.basic import pointers
from pyg_relkg.ops.relational import dense
from pyg_relkg.runs.job import Job
from tests.devices.simulated import COUNTS
from tests.runs import drugs
from tests.training.steps import trainer_of

SMALL = Family(num_families=8)
QUIET = {"verbose": False, "hidden_channels": 8}
TINY = {"epochs": 1, "epoch_size": 64, "path_batch_size": 32, "num_states": [8, 8], **QUIET}


@pytest.fixture
def untrained(monkeypatch):
    """Makes `train` return as soon as the run is set up, and takes the layer's plan."""
    monkeypatch.setattr(Job, "execute", lambda _, run, *__: run)
    monkeypatch.setattr(dense, "MAX_MESSAGE_ELEMENTS", 0)


def test_it_is_as_strict_as_cuda():
    x = torch.ones(3, device="sim")
    for call in lambda: x + torch.ones(3), x.numpy, lambda: torch.ones(3)[x.long()]:
        with pytest.raises((RuntimeError, TypeError)):
            call()
    COUNTS.clear()
    assert (float((x * 2).sum()), len(x.nonzero()), x[x > 0].tolist()) == (6, 3, [1, 1, 1])
    assert COUNTS["reads"] == 4


def test_pointers_need_no_order():
    assert pointers(torch.tensor([2, 0, 2, 3], device="sim"), 5).tolist() == [0, 1, 1, 3, 4, 4]


def step(run):
    trainer = trainer_of(run)
    run.model.train()
    torch.manual_seed(0)
    batches = trainer.objective.batches()
    trainer._step(batches[0], 0)
    COUNTS.clear()
    return trainer._step(batches[1], 1), dict(COUNTS)


CASES = [(head, {}) for head in HEADS] + [
    ("complex", {"batch_size": 9, "learn_reverse": False}),  # With sparse gradients.
    ("transe", {"batch_size": 9, "loss": "margin"}),
    ("rgcn-distmult", {"edge_dropout": 0.3}),
    ("rgat-distmult", {"attention_heads": 2}),
    ("compgcn-distmult", {"composition": "corr"}),
    ("rgcn-complex", {"num_layers": 2, "num_bases": 2}),
    ("rgcn-distmult", {"num_layers": 2, "num_neighbors": 2}),
]


@pytest.mark.parametrize("model, options", CASES)
def test_a_step_equals_the_cpus_and_seldom_reads(model, options, untrained):
    options = {"dropout": 0.0, "batch_size": 200, "init_scale": 0.3, **QUIET, **options}
    options |= {"encoder_dropout": 0.0} if "-" in model else {}
    options |= {"query_dropout": 0.0} if model in ("tucker", "conve") else {}
    runs = [relkg.train(SMALL, model, device=device, **options) for device in ("cpu", "sim")]
    (expected, _), (loss, counts) = map(step, runs)
    assert_close(loss.cpu(), expected, atol=1e-4, rtol=1e-3)
    # A layer compares its edges with those of its plan, and the first may then make a new one.
    assert counts["reads"] - model.startswith("compgcn") <= (
        1 + runs[1].settings.num_layers if "-" in model else model == "transr"
    )


def test_the_pretrained_model_equals_the_cpus():
    cpu, sim = (relkg.pretrained(SMALL, device=d, num_states=[8, 8]) for d in ("cpu", "sim"))
    facts = cpu.graph.test[:8]
    scores = sim.scorer()(facts.head.to("sim"), facts.rel.to("sim"))
    assert_close(scores.cpu(), cpu.scorer()(facts.head, facts.rel), atol=1e-3, rtol=1e-3)


def test_a_step_of_the_path_model_equals_the_cpus(untrained):
    options, results = {"num_states": [8, 8, 8], "edge_budget": 60, "batch_size": 16, **QUIET}, []
    for device in "cpu", "sim":
        run = relkg.train(SMALL, "paths", device=device, **options)
        loss, counts = step(run)
        results.append(
            [
                loss.cpu(),
                {n: w.grad.cpu() for n, w in run.model.named_parameters() if w.grad is not None},
            ]
        )
    assert_close(*results, atol=1e-3, rtol=1e-3)
    assert counts["reads"] <= 40 and counts["serial sums"] == 0


@pytest.mark.parametrize("cls", [RGCNConv, RGATConv, CompGCNConv])
def test_a_hook_on_the_fused_step_gets_sorted_edges(cls):
    conv, seen = cls(4, 4, 2).to("sim"), []
    inputs = [torch.randn(3, 4), torch.tensor([[0, 1, 2], [2, 0, 2]]), torch.tensor([0, 1, 0])]
    inputs = [each.to("sim") for each in inputs + [torch.randn(2, 4)] * (cls is CompGCNConv)]
    plain = conv(*inputs)[0]
    conv.register_message_and_aggregate_forward_pre_hook(lambda _, given: seen.append(given[0]))
    assert_close(conv(*inputs)[0].cpu(), plain.cpu())
    assert seen[0].get_indptr().tolist()[-1] == 3 and seen[0].as_tensor()[0].tolist() == [1, 0, 2]


@pytest.mark.parametrize("model", ["complex", "rescal", "rotate", "rgcn-distmult"])
def test_a_larger_batch_launches_no_more(model, untrained):
    data = Family(num_families=40)
    runs = (relkg.train(data, model, device="sim", batch_size=n, **QUIET) for n in (300, 1200))
    few, many = (step(run)[1]["launches"] for run in runs)
    assert many <= few < 400


@pytest.mark.parametrize("features", [True, False])
def test_the_layer_equals_the_cpus_at_a_hub(features, untrained):
    edge_index, edge_type = torch.randint(900, (2, 3000)), torch.randint(5, (3000,))
    edge_index[1, :2000] = 7
    conv, x, results = RGCNConv(6 if features else 900, 4, 5), torch.randn(900, 6), []
    for device in "cpu", "sim":
        weight = torch.linspace(1, 2, 3000, device=device).requires_grad_()
        inputs = x.to(device) if features else None, edge_index.to(device), edge_type.to(device)
        out = conv.to(device)(*inputs, weight)
        grads = torch.autograd.grad(out.sin().sum(), [weight, conv.weight])
        results.append([each.detach().cpu() for each in (out, *grads)])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def assert_same(ours, expected):
    pd.testing.assert_frame_equal(ours, expected, atol=1e-3, rtol=1e-3)


def test_every_verb(tmp_path):
    facts, out = drugs.facts(), tmp_path / "run"
    options = {"symmetric": "meets", "target_relation": "treats", **TINY}
    relkg.train(facts, "paths+rgcn-complex", out, device="sim", **options)
    cpu, sim = (relkg.load(out, device) for device in ("cpu", "sim"))
    assert sim.device.type == "sim"
    assert sim.evaluate()["mrr"] == pytest.approx(cpu.evaluate()["mrr"], abs=1e-3)

    head, relation, tail = facts.query("relation == 'treats'").iloc[0][["head", "relation", "tail"]]
    new = facts.query("relation == 'targets'").head(1).assign(head="new drug")
    for ask in (
        lambda run: run.predict(head, relation, k=3),
        lambda run: run.predict(None, relation, tail, k=3),
        lambda run: run.predict(head, None, tail, exclude_known=False),
        lambda run: run.predict(relation=relation, k=3),
        lambda run: run.score(facts.head(3)),
        lambda run: run.explain(head, relation, tail),
        lambda run: run.similar(head, k=3),
        lambda run: run.evaluate_by("side"),
        lambda run: run.with_facts(new).predict("new drug", relation, k=1)[["score"]],
        lambda run: run.on(facts).predict(head, relation, k=1)[["score"]],
    ):
        assert_same(ask(sim), ask(cpu))
    assert_close(sim.embeddings(), cpu.embeddings())
    sim.export(tmp_path / "relations.npz", relations=True)
    assert "new drug" in relkg.update(sim, new, device="sim", verbose=False).graph.names


def test_resuming_and_all_facts(tmp_path):
    def interrupt(record):
        raise KeyboardInterrupt

    options = {"epochs": 3, "batch_size": 200, "device": "sim", "resume": True, **QUIET}
    with pytest.raises(KeyboardInterrupt):
        relkg.train(
            SMALL, "transe", tmp_path, callback=lambda r: r["epoch"] > 1 and interrupt(r), **options
        )
    resumed, whole = (
        relkg.train(SMALL, "transe", tmp_path, **options),
        relkg.train(SMALL, "transe", **options | {"resume": False}),
    )
    assert_close(resumed.embeddings(), whole.embeddings())
    assert relkg.train(SMALL, "distmult", all_facts=True, **options | {"resume": False}).calibration


def test_classify(tmp_path):
    facts = [(f"p{i}", "in", f"team{i % 6}") for i in range(40)]
    labels = {f"p{i}": "ab"[i % 2] for i in range(40)}
    run = relkg.classify(facts, labels, out=tmp_path, device="sim", epochs=20, **QUIET)
    assert run.metrics["test"]["accuracy"] == 1
    assert_same(run.predict(), relkg.load(tmp_path).predict())
