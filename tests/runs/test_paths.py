"""The path model and its mixtures, as runs."""

import json
import random
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData

import pyg_relkg as relkg
from pyg_relkg.data.preparation import with_splits
from pyg_relkg.data.read import read_graph
from pyg_relkg.datasets import Family, GraIL
from pyg_relkg.evaluation import scoring
from pyg_relkg.training.hiding_groups import groups_like_validation
from pyg_relkg.training.mixing import best_of
from pyg_relkg.training.trainer import Trainer
from tests.data.test_split import random_facts
from tests.runs.test_folder import assert_same_run
from tests.training.steps import trainer_of

pytestmark = pytest.mark.usefixtures("no_forecast")
SMALL = Family(num_families=6)
SHORT = {"num_states": [8, 16], "edge_budget": 200, "epoch_size": 512, "epochs": 2}
MIXED = {**SHORT, "hidden_channels": 8, "path_batch_size": 32}
ANEW = {**MIXED, "from_pretrained": False}


def chains(prefix, size, seed=0):
    """`far` follows from `first` and then `second`."""
    rng = random.Random(seed)
    first, second = ({i: rng.randrange(size) for i in range(size)} for _ in range(2))
    rows = [(f"{prefix}a{i}", "first", f"{prefix}b{j}") for i, j in first.items()]
    rows += [(f"{prefix}b{i}", "second", f"{prefix}c{j}") for i, j in second.items()]
    far = [(f"{prefix}a{i}", "far", f"{prefix}c{second[j]}") for i, j in first.items()]
    return rows + far[40:], far[:20], far[20:40]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "mixed"
    return relkg.train(chains("x", 150), out=out, **MIXED)


def test_the_default_is_a_mixture_that_reports_its_parts(mixed):
    parts = mixed.metrics["parts"]
    assert mixed.settings.model == "paths+complex" and list(parts) == ["paths", "complex"]
    assert parts["paths"]["weight"] + parts["complex"]["weight"] == pytest.approx(1)
    assert mixed.metrics["val"]["mrr"] >= max(part["val"]["mrr"] for part in parts.values()) > 0.9
    assert [(r["epoch"], r["part"]) for r in mixed.history][1:3] == [(2, "complex"), (3, "paths")]
    assert relkg.load(mixed.path).evaluate() == mixed.metrics["test"]
    assert "Each part alone" in (mixed.path / "report.html").read_text()


@pytest.mark.parametrize("model", ["complex", "rgcn-distmult"])
def test_a_mixture_is_the_weighted_sum_of_an_embedding_trained_as_if_alone(model):
    run = relkg.train(SMALL, f"paths+{model}", mix_weight=0.25, **ANEW)
    alone = relkg.train(SMALL, model, epochs=2, hidden_channels=8)
    assert_close(run.embeddings(), alone.embeddings(), rtol=0, atol=0)
    assert run.metrics["parts"][model]["test"]["mrr"] == alone.metrics["test"]["mrr"]
    paths, facts = run.on(SMALL), run.ranks().iloc[:9, :3]
    assert run.metrics["parts"]["paths"]["test"]["mrr"] == paths.evaluate()["mrr"]
    expected = 0.75 * paths.score(facts)["score"] + 0.25 * alone.score(facts)["score"]
    pd.testing.assert_series_equal(run.score(facts)["score"], expected, atol=1e-4)


def test_the_better_part_stays_alone_unless_a_mix_gains():
    assert best_of([0.5, 0.4, 0.4, 0.4, 0.4, 0.3, 0.3, 0.3, 0.3, 0.3, 0.3]) == 0
    assert best_of([0.3] * 11) in (0, 1) and best_of([0.1 * i for i in range(11)]) == 1
    assert best_of([0.3, 0.3, 0.52, 0.3, 0.4, 0.5, 0.51, 0.5, 0.4, 0.4, 0.4]) == 0.6


def test_a_mixture_ranks_alike_in_chunks(monkeypatch):
    run = relkg.train(SMALL, mix_weight=0.5, **MIXED)
    monkeypatch.setattr(scoring, "CHUNKS_FROM", 10)
    monkeypatch.setattr(scoring, "CHUNK_SIZE", 32)
    found = run.measure()
    for name, part in run.metrics["parts"].items():
        assert found["parts"][name]["test"] == pytest.approx(part["test"], abs=0.01)
    assert found["test"]["mrr"] == pytest.approx(run.metrics["test"]["mrr"], abs=0.01)


@pytest.mark.parametrize("model, epochs", [("paths", 2), ("paths+complex", 4)])
def test_resumes_exactly_after_any_epoch(model, epochs, tmp_path, monkeypatch):
    monkeypatch.setattr("pyg_relkg.runs.fitting.CHECKPOINT_SHARE", float("inf"))
    monkeypatch.setattr("pyg_relkg.runs.report.page._curves", lambda *_: "")
    options = {**SHORT, "epoch_size": 256, "hidden_channels": 16}
    expected, epoch = relkg.train(SMALL, model, **options), Trainer._epoch
    for done in range(1, epochs):
        left, out = iter(range(done)), tmp_path / str(done)
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(Trainer, "_epoch", lambda *a, left=left: [next(left), epoch(*a)][1])
            relkg.train(SMALL, model, out, **options)
        with pytest.warns(UserWarning, match="unfinished"):
            assert len(relkg.load(out).history) == done
        assert_same_run(relkg.train(SMALL, out=out, resume=True), expected)


@pytest.mark.parametrize("epoch", [1, 2])
def test_a_callback_stops_the_whole_run(epoch):
    run = relkg.train(SMALL, callback=lambda r: r["epoch"] == epoch, mix_weight=0.4, **ANEW)
    assert len(run.history) == epoch and run.metrics["parts"]["complex"]["weight"] == 1
    with pytest.raises(ValueError, match="before its paths part was trained"):
        run.on(SMALL)


def test_a_fact_of_the_graph_is_certain(mixed):
    run = mixed.on(chains("y", 60))
    facts, scorer = run.graph.train[::7], run.scorer()
    scores = scorer(facts.head, facts.rel)
    assert (scores[range(len(facts)), facts.tail] == 0).all() and (scores != 0).sum() > 1000


def test_a_target_relation_is_favoured_and_the_others_still_train():
    rows = random_facts(0, 120, [3000, 160])
    run = relkg.train(rows, "paths", target_relation="r1", **SHORT | {"epochs": 1, "epoch_size": 1})
    draw = trainer_of(run).objective.draw(64)
    assert (draw.rel[~draw.is_typical, 0] % 2).tolist() == [
        1
    ] * 4  # One for each 32 of 128 triples.
    assert (draw.rel[:, 0] % 2 == 0).sum() > 45
    assert run.on(rows[:500]).targets == []


def test_the_parts_share_the_minutes():
    endless = {**MIXED, "epochs": 10**6, "path_epochs": 10**6, "patience": 0}
    run = relkg.train(SMALL, minutes=0.02, **endless)
    stops = [(record["part"], record["stop"]) for record in run.history if "stop" in record]
    assert stops == [("complex", "minutes"), ("paths", "minutes")]


def test_all_facts_and_export(tmp_path):
    run = relkg.train(random_facts(0, 20, [100]), all_facts=True, **MIXED)
    assert list(run.metrics["parts"]["complex"]) == ["weight"]
    run.export(tmp_path / "e.parquet")
    assert pd.read_parquet(tmp_path / "e.parquet").shape == (20, 1 + 16)
    with pytest.raises(ValueError, match="no vectors"):
        run.on(random_facts(1, 9, [20])).export(tmp_path / "p.parquet")


def test_another_graph_of_unseen_entities(mixed, cli):
    train, val, test = chains("y", 90, seed=1)
    other = mixed.on((train, val, test))
    assert other.evaluate()["mrr"] > 0.9 and not set(other.graph.names) & set(mixed.graph.names)
    head, _, tail = test[0]
    assert other.predict(head, "far", k=1, exclude_known=False)["tail"][0] == tail
    assert other.predict(head, None, tail, k=1, exclude_known=False)["relation"][0] == "far"

    Path("other").mkdir()
    for name, rows in ("train", train), ("valid", val), ("test", test):
        pd.DataFrame(rows).to_csv(f"other/{name}.csv", header=False, index=False)
    assert json.loads(cli("evaluate", mixed.path, "--graph=other", "--json")[1]) == other.evaluate()
    other.save("saved")
    assert relkg.load("saved").evaluate() == other.evaluate()


def test_relations_match_by_name(mixed, family_run):
    only_second = mixed.on([("u", "second", "v"), ("v", "second", "w")]).graph
    assert {only_second.relations[rel] for rel in only_second.train.rel} == {"second"}
    with pytest.warns(UserWarning, match="not trained on: secnd"):
        mixed.on([("u", "secnd", "v")])
    with pytest.raises(ValueError, match=r"Unknown relation 'secnd'\. Did you mean 'second'"):
        relkg.train(chains("x", 50), **ANEW).on([("u", "secnd", "v")])
    with pytest.raises(ValueError, match="--model paths"):
        family_run.on("family")


def test_types_symmetry_and_a_target_relation():
    rng = random.Random(0)
    rows = [(f"p{i}", "in", f"t{i % 20}", "person", "team") for i in range(100)]
    pairs = {tuple(sorted(rng.sample(range(i % 20, 100, 20), 2))) for i in range(400)}
    rows += [(f"p{a}", "knows", f"p{b}", "person", "person") for a, b in sorted(pairs)]
    options = {"symmetric": "knows", "target_relation": "knows", "columns": "1,2,3,4,5"}
    run = relkg.train(rows, "paths", batch_size=32, **options, **SHORT)
    assert set(run.ranks()["relation"]) == {"knows"} and run.metrics["test"]["mrr"] > 0.6
    tails, heads = run.predict("p3", "knows", k=200), run.predict(None, "knows", "p3", k=200)
    assert tails["tail"].tolist() == heads["head"].tolist() and set(tails["tail_type"]) == {
        "person"
    }
    without_teams = rows[100:]
    assert run.on(without_teams, columns="1,2,3,4,5").graph.counts[1] == 0


def test_features_choose_the_default_and_must_come_along():
    data = HeteroData()
    data["a"].x = torch.randn(30, 3)
    data["a", "r", "a"].edge_index = torch.randint(30, (2, 200))
    data["empty"].num_nodes = 0
    run = relkg.train(data, **ANEW)
    assert run.settings.model == "paths+rgcn-complex" and run.model.paths.feature_channels == {0: 3}
    shifted = data.clone()
    shifted["a"].x += 5
    scores = [run.on(each).predict("0", "r")["score"] for each in (data, shifted)]
    assert (scores[0] - scores[1]).abs().max() > 1e-3
    del data["a"].x
    data["a"].num_nodes = 30
    with pytest.raises(ValueError, match="Expected features"):
        run.on(data)


@pytest.mark.parametrize(
    "facts",
    [
        [("a", "r", "b")],
        [("a", "r", "a"), ("a", "s", "b"), ("b", "s", "a")],
        [("hub", "r", f"e{i}") for i in range(3000)],
        [(f"e{i % 300}", f"r{i}", f"e{i * 7 % 301}") for i in range(20_000)],
    ],
    ids=["one fact", "loops", "hub", "20,000 relations"],
)
def test_odd_graphs_train_and_answer(facts):
    few = {"num_states": [4], "edge_budget": 50, "from_pretrained": False}
    few = few if len(facts) > 10_000 else {}
    run = relkg.train(facts, epochs=1, epoch_size=128, hidden_channels=2, **few)
    head, relation, tail = facts[-1]
    for query in (head, relation, None), (None, relation, tail), (head, None, tail):
        answers = run.predict(*query, exclude_known=False)
        assert len(answers) > 0 and answers["score"].notna().all()


def test_twins_hide_unless_validation_has_them_in_training():
    rows = random_facts(0, 40, [300])
    mirror = [(b, r, a) for a, r, b in rows[:180]]
    drawn = with_splits(read_graph(rows + mirror), {})
    mutual = drawn.train.flip().isin(drawn.train, drawn.num_nodes)
    assert (groups_like_validation(drawn).bincount() == 2).sum() == mutual.sum() // 2 > 100
    leaky = read_graph((rows + mirror[40:], mirror[:20], mirror[20:40]))
    assert groups_like_validation(leaky).bincount().max() == 1


def test_grail(real_data):
    seen, unseen = (GraIL(real_data("grail"), "fb237_v1", inductive=i).graph for i in (False, True))
    assert (len(seen.train), len(unseen.train), len(unseen.test)) == (4245, 1993, 205)
    assert seen.relations == unseen.relations and not set(seen.names) & set(unseen.names)
    with pytest.raises(ValueError, match="fb237_v2"):
        GraIL(name="fb237v2")
