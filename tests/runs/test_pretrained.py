"""The pretrained model: without training, as a start, and on other graphs."""

import json
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg.nn import PathNet
from pyg_relkg.nn.models.paths import net
from pyg_relkg.recipes.path_defaults import choose_settings
from pyg_relkg.training.paths.objective import PathObjective
from tests.nn.models.test_path_net import random_graph, random_queries
from tests.runs import drugs
from tests.runs.test_paths import chains

pytestmark = pytest.mark.usefixtures("no_forecast")
SHORT = {"num_states": [16, 32, 32], "epochs": 2, "epoch_size": 256, "verbose": False}


@pytest.fixture(scope="module")
def run():
    return relkg.pretrained(drugs.facts(), names=drugs.LABELS, verbose=False)


@pytest.fixture(scope="module")
def tuned():
    options = {"hidden_channels": 8, "mix_weight": 0.5, **SHORT}
    return relkg.train(chains("x", 150), **options)


def test_it_answers_with_a_probability_and_a_reason(run):
    answers = run.predict("aspirin", "treats", k=99)
    assert answers["tail"][0] == "s3" and answers["probability"][0] > 0.5
    assert set(answers["tail_type"]) == {"disease"} and answers["probability"][1] < 0.1
    paths = run.explain("aspirin", "treats", "migraine")["path"]
    assert "aspirin -targets-> PTGS2 <-involves- migraine" in paths.tolist()
    again = run.predict(None, "treats", "migraine").set_index("head")["probability"]["d3"]
    assert again == pytest.approx(answers["probability"][0], abs=1e-4)


def test_a_fact_is_judged_as_if_it_had_never_been_counted():
    rare = [(f"xa{i}", "rare", f"xc{i}") for i in range(3)]
    train, val, test = chains("x", 80)
    whole = relkg.pretrained((train + rare, val, test), verbose=False)
    lacking = whole.without_facts(rare[:1], verbose=False)
    scores = [each.score(rare[:1])["score"][0] for each in (whole, lacking)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_given_splits_stay_whole_and_out_of_sight(tmp_path):
    train, val, test = chains("x", 150)
    for name, rows in ("train", train), ("test", test):
        pd.DataFrame(rows).to_csv(tmp_path / f"{name}.csv", header=False, index=False)
    run = relkg.pretrained(tmp_path, verbose=False)
    assert len(run.predictor().graph.train) == len(train) and run.evaluate()["mrr"] > 0.95
    assert run.score(val)["probability"].mean() > 0.3
    with pytest.raises(ValueError, match="nothing to update"):
        relkg.update(run, val)


def test_it_takes_new_entities_relations_and_types(run):
    news = [(f"d{d}", "eases", f"s{d % 30}", "drug", "disease") for d in range(20, 120)]
    news += [("new", "targets", "g7", "drug", "gene"), ("new", "in", "box", "drug", "pack")]
    later = run.with_facts(pd.DataFrame(news, columns=drugs.COLUMNS), verbose=False)
    for query, answer in (("d200", "eases"), "s20"), (("new", "treats"), "s7"):
        found = later.predict(*query)
        assert found["tail"][0] == answer and found["probability"][0] > 10 * found["probability"][1]


def test_the_commands_take_data_in_place_of_a_run(cli, run):
    drugs.facts().to_csv("facts.csv", index=False, sep=";")
    pd.Series(drugs.LABELS, name="label").rename_axis("id").to_csv("names.csv")
    query = "facts.csv", "--names=names.csv", "--head=aspirin", "--relation=treats", "--json"
    best = json.loads(cli("predict", *query, "--sep=;")[1])[0]
    assert best["probability"] == pytest.approx(run.predict("d3", "treats")["probability"][0])
    assert json.loads(cli("explain", *query, "--tail=s3")[1])[0]["facts"][0][0] == "d3"
    assert json.loads(cli("evaluate", "facts.csv", "--json")[1]) == run.evaluate()
    assert json.loads(cli("similar", "facts.csv", "d33", "--json")[1])[0]["entity"].startswith("d")
    assert sorted(path.name for path in Path().iterdir()) == ["facts.csv", "names.csv"]
    Path("asked.csv").write_text("x,y\nd3,treats\n")
    asked = "--queries=asked.csv", "--query-columns=head=x,relation=y", "--json"
    assert json.loads(cli("predict", "facts.csv", *asked)[1])[0]["tail"] == "s3"


def test_a_damaged_run_is_never_taken_for_data(cli):
    pd.DataFrame(chains("x", 60)[0]).to_csv("train.txt", sep="\t", header=False, index=False)
    assert cli("train", "train.txt", "--model=pretrained", "--out=run")[0] == 0
    assert "is for reading DATA" in cli("evaluate", "run", "--sep=,")[2]
    shutil.copy("train.txt", "run")
    for damage in lambda path: path.write_text("{"), Path.unlink:
        damage(Path("run/run.json"))
        code, _, said = cli("predict", "run", "--head=xa1", "--relation=far")
        assert code == 1 and "run.json" in said


def test_a_run_keeps_the_weights_that_it_used(run, tmp_path, monkeypatch):
    run.save(tmp_path / "run")
    later = {name: weight * 0.5 for name, weight in load_file(net.WEIGHTS).items()}
    save_file(later, tmp_path / "later")
    monkeypatch.setattr(net, "WEIGHTS", tmp_path / "later")
    loaded = relkg.load(tmp_path / "run")
    for each in loaded, loaded.with_facts(drugs.facts()[:1], verbose=False):
        pd.testing.assert_frame_equal(each.predict("d3", "treats"), run.predict("d3", "treats"))


def test_the_weights_are_small_and_a_new_residual_changes_nothing():
    assert net.WEIGHTS.stat().st_size < 2e6
    graph = random_graph()
    queries, model = random_queries(graph), PathNet.pretrained(3, tables=True)
    for each in model, model.train():
        assert_close(
            each(graph, *queries), PathNet.pretrained(3).train(each.training)(graph, *queries)
        )
    with pytest.raises(ValueError, match="width of 32"):
        relkg.train("family", "paths", from_pretrained=True, hidden_channels=8)


def test_a_random_graph_stays_at_chance():
    rng = random.Random(0)
    pairs = rng.sample([(f"e{a}", f"e{b}") for a in range(400) for b in range(400)], 5200)
    rows = [(a, rng.choices("rst", [12, 12, 1])[0], b) for a, b in pairs]
    splits = rows[1200:], rows[:200], rows[200:1200]
    chance = (1 / torch.arange(1, 401)).mean()
    for each in relkg.pretrained(splits, verbose=False), relkg.train(splits, "paths", **SHORT):
        assert each.evaluate()["mrr"] < 1.3 * chance  # Three standard errors above it.


def test_renumbering_changes_little(real_data):
    files = (real_data("grail") / f"fb237_v1_ind/{name}.txt" for name in ("train", "valid", "test"))
    splits = [pd.read_csv(file, sep="\t", header=None) for file in files]
    renamed = [part.map(lambda name: name[::-1])[::-1] for part in splits]
    first, second = (relkg.pretrained(tuple(parts), verbose=False) for parts in (splits, renamed))
    assert first.evaluate()["mrr"] == pytest.approx(second.evaluate()["mrr"], abs=0.01)
    assert first.evaluate()["mrr"] > 0.5


def test_training_that_does_harm_is_undone(capsys, monkeypatch):
    loss = PathObjective.loss
    monkeypatch.setattr(PathObjective, "loss", lambda *arguments: -loss(*arguments))
    data = chains("x", 150)
    run = relkg.train(data, "paths", **SHORT | {"verbose": True})
    assert "keeps its pretrained weights" in capsys.readouterr().err
    assert max(record["val"]["mrr"] for record in run.history) < run.metrics["val"]["mrr"] == 1


def test_a_trained_run_takes_a_new_relation_and_keeps_its_old_answers(tuned, tmp_path):
    train, val, _ = chains("x", 150)
    news = [(f"y{h}", rel, f"y{t}") for h, r, t in train for rel in [f"also {r}"]]
    with pytest.warns(UserWarning, match="not trained on: also far"):
        later = tuned.with_facts(news, verbose=False)
    later.save(tmp_path / "run")
    for each in later, relkg.load(tmp_path / "run"):
        best = each.predict(f"y{val[0][0]}", "also far").iloc[0]
        assert best["tail"] == f"y{val[0][2]}" and best["probability"] > 0.3
        assert_close(
            *(torch.tensor(r.score(val)["score"]) for r in (each, tuned)), atol=0.02, rtol=0
        )
    updated = relkg.update(later, verbose=False)
    assert updated.lag.new_relations == 0 and updated.scorer().relation_vectors().isfinite().all()


def test_on_another_graph_the_pretrained_model_answers_where_training_misleads(tuned):
    turned = [[(t, r, h) if r == "far" else (h, r, t) for h, r, t in p] for p in chains("y", 200)]
    other = tuned.on(tuple(turned), verbose=False)
    assert other.settings.model == "pretrained" and other.evaluate()["mrr"] > 0.95


def test_a_graph_of_other_relations_gets_the_pretrained_model(tuned):
    renamed = [[(h, f"other {r}", t) for h, r, t in part] for part in chains("y", 100)]
    with pytest.warns(UserWarning, match="not trained on"):
        assert tuned.on(tuple(renamed), verbose=False).settings.model == "pretrained"


def test_a_symmetry_goes_along_to_another_graph():
    train, val, test = chains("y", 60)
    leaky = train + [(t, r, h) for h, r, t in test], val, test
    run = relkg.pretrained(chains("x", 60), symmetric="far", verbose=False)
    assert len(run.on(leaky, verbose=False).graph.train) == len(train)


def test_a_stored_run_that_started_from_nothing_can_be_updated():
    old = relkg.load(Path(__file__).parents[1] / "fixtures/format-3-mixture")
    names, relations = old.graph.names, old.graph.relations
    fact = old.vocabulary.frame(*old.graph.train[:1].stack())
    new = relkg.update(old, fact.assign(head="newcomer"), verbose=False)
    assert new.model.paths.reader is None and len(new.graph.names) == len(names) + 1
    assert new.graph.relations == relations


def test_a_trained_model_answers_a_relation_of_which_another_graph_has_no_fact():
    run = relkg.train(chains("x", 150), "paths", **SHORT | {"epoch_size": 1024})
    train, val, test = chains("y", 100)
    facts = [fact for fact in train if fact[1] != "far"] + [("ya0", "new", "yb0")]
    with pytest.warns(UserWarning, match="not trained on: new"):
        other = run.on((facts, val, test), verbose=False)
    assert other.settings.model == "paths" and other.evaluate_by("side")["mrr"]["tail"] > 0.9


def test_the_budgets_do_not_fall_with_many_entities():
    graph = random_graph(nodes=3000, size=60_000)
    larger = type(graph)(graph.triples, 200_000, graph.num_relations)
    usual, large = (
        choose_settings(g, g.triples[:0], from_pretrained=True) for g in (graph, larger)
    )
    assert (large.edge_budget, large.num_states) == (usual.edge_budget, usual.num_states)


@pytest.mark.parametrize(
    "facts",
    [
        [("a", "r", "b")],
        [("a", "r", "a"), ("a", "s", "b"), ("b", "s", "a")],
        [("hub", "r", f"e{i}") for i in range(1200)],
        [("hub", f"r{i}", f"e{i % 500}") for i in range(2000)],
    ],
    ids=["one fact", "loops", "hub", "a hub of many relations"],
)
def test_odd_graphs_answer(facts):
    run, (head, relation, tail) = relkg.pretrained(facts, columns="1,2,3"), facts[-1]
    for query in (head, relation, None), (None, relation, tail):
        answers = run.predict(*query, exclude_known=False)
        assert len(answers) > 0 and answers["score"].notna().all()
