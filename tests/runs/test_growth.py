"""`with_facts`, `update`, and features from a table."""

import json
import random
from itertools import pairwise

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg.data.annotation import Annotations
from pyg_relkg.data.read import read_graph
from pyg_relkg.training.trainer import Trainer
from tests.runs import drugs
from tests.runs.drugs import named
from tests.runs.test_folder import assert_same_run, contents

pytestmark = pytest.mark.usefixtures("no_forecast")
TINY = {"epochs": 2, "hidden_channels": 8}
NEW_DRUG = [("new", "targets", "PTGS2")]


def test_a_new_entity_with_one_fact_gets_the_right_answer(drug_run, tmp_path):
    later = drug_run.with_facts(NEW_DRUG)
    answers = later.predict("new", "treats")
    assert (answers["tail"][0], answers["head_type"][0]) == ("s3", "drug")
    assert answers["probability"][0] > 10 * answers["probability"][1]
    assert (
        later.explain("new", "treats", "s3")["path"][0]
        == "new -targets-> PTGS2 <-involves- migraine"
    )
    assert "new" not in drug_run.vocabulary
    later.save(tmp_path)
    pd.testing.assert_frame_equal(relkg.load(tmp_path).predict("new", "treats"), answers)


def test_new_candidates_get_the_share_that_the_path_model_gives_them(drug_run):
    later = drug_run.with_facts([*NEW_DRUG, ("other", "targets", "g4")])
    best = later.predict(relation="treats", tail="s3", k=2)
    assert set(best["head"]) == {"new", "d3"}

    graph, names = later.graph, later.vocabulary
    query = torch.tensor([[names.entity("s3")], [names.relation("treats") + graph.num_relations]])
    mixed, paths, _ = (scores[0] for scores in later.scorer().prepare_parts(*query)(None))
    shares = [
        s.where(paths != 0, -torch.inf).softmax(0)[later.lag.untrained] for s in (mixed, paths)
    ]
    assert_close(*shares, rtol=0.05, atol=1e-6)  # Unlikely candidates have a little of it.
    some = torch.tensor([names.entity("new"), names.entity("d3")])
    assert_close(later.scorer()(*query, some)[0], mixed[some])


def test_old_entities_keep_their_vectors_when_ids_move(drug_run):
    later = drug_run.with_facts([("new disease", "involves", "g1"), *NEW_DRUG])
    rows = [later.vocabulary.entity(name) for name in drug_run.graph.names]
    assert rows != list(range(len(rows)))
    assert_close(later.embeddings()[rows], drug_run.embeddings(), rtol=0, atol=0)
    assert later.embeddings()[later.lag.untrained].isnan().all()


def test_held_out_facts_stay_out_when_the_whole_file_is_given(drug_run):
    later = drug_run.with_facts(drugs.facts())
    assert later.evaluate() == drug_run.metrics["test"]


def test_an_update_counts_the_facts_that_with_facts_added(tmp_path):
    facts = drugs.facts()
    late = facts.query("relation == 'meets'")[::2]
    old = relkg.train(facts.drop(late.index), "complex", **TINY)
    old.with_facts(late).save(tmp_path)
    assert_same_run(relkg.update(tmp_path, late), relkg.update(old, late))


def test_what_needs_training_is_refused(drug_run, family_run):
    with pytest.raises(ValueError, match="Unknown relation 'heals'"):
        family_run.with_facts([("d1", "heals", "s1")])
    with pytest.raises(ValueError, match="relkg update"):
        family_run.with_facts([("Nobody", "child_of", family_run.graph.names[0])])
    with pytest.raises(ValueError, match="type of 'x' does not follow"):
        relkg.update(drug_run, [("d1", "binds", "x")])


def test_the_commands_take_more_facts(drug_run, cli, tmp_path):
    (tmp_path / "new.csv").write_text("head,relation,tail\nnew,targets,g3\n")
    query, before = ("--head", "new", "--relation", "treats", "--json"), contents(drug_run.path)
    _, out, errors = cli("predict", drug_run.path, "--facts", "new.csv", *query)
    assert json.loads(out)[0]["tail"] == "s3" and "New entities: new" in errors
    assert json.loads(
        cli("explain", drug_run.path, "--facts", "new.csv", *query, "--tail", "s3")[1]
    )
    assert cli("update", drug_run.path, "new.csv", "--out", "newer")[0] == 0
    assert json.loads(cli("predict", "newer", *query)[1])[0]["tail"] == "s3"
    code, _, errors = cli("update", drug_run.path, "new.csv", "--out", drug_run.path, "--overwrite")
    assert code == 1 and "new folder" in errors and contents(drug_run.path) == before


def mutual_facts(seed, count):
    rng = random.Random(seed)
    pairs = [rng.sample([f"e{i}" for i in range(60 + count // 50)], 2) for _ in range(count)]
    rows = [(a, "knows", b) for a, b in pairs[::2]] + [(b, "knows", a) for a, b in pairs[::2]]
    return sorted({*rows, *((a, "pays", b) for a, b in pairs[1::2])})


@pytest.mark.parametrize("seed", range(3))
def test_updates_keep_every_fact_in_its_split(seed):
    facts = mutual_facts(seed, 600)
    random.Random(seed).shuffle(facts)
    runs = [relkg.train(facts[:700], "distmult", seed=seed, **TINY)]
    runs.append(relkg.update(runs[0], facts[:800]))
    runs.append(relkg.update(runs[1], (facts[100:], facts[:50], facts[50:100])))
    for old, new in pairwise(runs):
        assert all(named(old, split) <= named(new, split) for split in ("train", "val", "test"))
        assert not named(new, "train") & (named(new, "val") | named(new, "test"))
        assert new.settings.epochs == 2
    train, held_out = named(runs[2], "train"), named(runs[2], "val") | named(runs[2], "test")
    assert train | held_out == set(facts) and len(held_out) > len(runs[0].graph.val) + len(
        runs[0].graph.test
    )
    assert not {(t, r, h) for h, r, t in held_out if r == "knows"} & train


def test_the_whole_file_and_the_additions_give_one_run():
    facts = mutual_facts(0, 300)
    old = relkg.train(facts[20:], "complex", **TINY)
    assert_same_run(relkg.update(old, facts), relkg.update(old, facts[:20]))


@pytest.mark.parametrize("model", ["complex", "transr", "rgcn-distmult", "paths+rotate"])
def test_old_weights_follow_their_names(model):
    options = {"num_states": [8], "epoch_size": 64, "path_channels": 16, "mix_weight": 1.0}
    old = relkg.train(drugs.facts(), model, **TINY, **(options if "paths" in model else {}))
    more = pd.DataFrame([("a", "aids", "b", "disease", "cell")], columns=drugs.COLUMNS)
    new = relkg.update(old, more, update_rate=1e-12)
    assert new.graph.relations[-1] == "aids" and list(new.graph.entities)[-1] == "cell"
    if model == "complex" or "paths" in model:
        for query in {"head": "d3"}, {"tail": "s3"}:
            before, after = (run.predict(relation="treats", k=99, **query) for run in (old, new))
            both = before.merge(after, on=["head", "tail"])
            assert len(both) > 20
            assert both["score_x"].tolist() == pytest.approx(both["score_y"].tolist(), abs=1e-4)
    heads = [getattr(run.model, "embedding", run.model).head for run in (old, new)]
    rows = [new.vocabulary.entity(name) for name in old.graph.names]
    assert_close(heads[1].node_emb.weight[rows], heads[0].node_emb.weight)


def test_an_update_is_short_and_learns_the_new_entity():
    facts = drugs.facts()
    is_late = (facts["head"] == "d100") | (facts["tail"] == "d100")
    old = relkg.train(facts[~is_late], "complex", hidden_channels=32)
    new = relkg.update(old, facts[is_late])
    assert len(new.history) <= old.settings.epochs / 8
    assert new.predict("d100", "treats", exclude_known=False)["tail"][0] == "s10"
    with pytest.raises(ValueError, match="keeps the run's hidden_channels"):
        relkg.update(old, facts, hidden_channels=8)


def test_an_update_on_all_facts_keeps_the_calibration_and_the_mix(drug_run):
    new = relkg.update(drug_run, NEW_DRUG, all_facts=True)
    assert not new.graph.is_split and new.model.share == drug_run.model.share
    assert_close(new.calibration.scales, drug_run.calibration.scales)


def test_an_update_resumes_exactly(tmp_path, monkeypatch):
    facts, epoch, left = mutual_facts(0, 300), Trainer._epoch, iter(range(1))
    old = relkg.train(facts[20:], "complex", **TINY)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Trainer, "_epoch", lambda *a: [next(left), epoch(*a)][1])
        relkg.update(old, facts, tmp_path, epochs=3)
    resumed = relkg.update(old, facts, tmp_path, epochs=3, resume=True)
    assert_same_run(resumed, relkg.update(old, facts, epochs=3))


GRAPH = read_graph([("a", "r", "b"), ("b", "r", "007")])


@pytest.mark.parametrize(
    "text",
    [
        "entity,x,y\n007,5,6\na,1.5,2\nb,3,4\n",
        "X;Name;Y\n1,5;a;2\n\n3;b;4\n5;007;6\n7;stranger;8\n",
        "My features\n,id,x,y,note\n0,a,1.5,2,fine\n1,b,3,4,\n2,007,5,6,odd\n",
        "a\t1.5\t2\nb\t3\t4\n007\t5\t6\nb\t3\t4\n",
    ],
)
def test_features_as_people_save_them(text, tmp_path):
    (tmp_path / "x.csv").write_text(text)
    x = Annotations(features=tmp_path / "x.csv").added_to(GRAPH).features["entity"]
    assert x.tolist() == [[5, 6], [1.5, 2], [3, 4]]


@pytest.mark.parametrize(
    "text, problem",
    [
        ("id,x\na,1\nb,2\n007,high\n", "line 4: expected a number in column x"),
        ("id,x\na,1\nb,2\n007,inf\n", "line 4: expected a number"),
        ("id,x\na,1\nb,2\na,3\n", "line 4: 'a' has other features"),
        ("id,x\nq,1\nz,2\n", "no column names entities"),
        ("id;x\na;20\nb;1,500\n", "line 3: the comma of '1,500'"),
        ("id,x\na,low\nb,high\n", "no column of numbers"),
    ],
)
def test_bad_features(text, problem, tmp_path):
    (tmp_path / "x.csv").write_text(text)
    with pytest.raises(ValueError, match=problem):
        Annotations(features=tmp_path / "x.csv").added_to(GRAPH)


def test_later_features_go_by_their_names():
    first = pd.DataFrame({"x10": [1.0, 2, 3], "x2": [4.0, 5, 9]}, GRAPH.names)
    graph = Annotations(features=first).added_to(GRAPH)
    with pytest.warns(UserWarning, match="1 of the 3"):
        later = Annotations(features=pd.DataFrame({"X2": [None], "x10": [7]}, ["b"])).added_to(
            graph
        )
    assert later.features["entity"].tolist() == [[1, 4], [2, 5], [7, 4.5]]
    with pytest.raises(ValueError, match="lacks these features of entity: x10"):
        Annotations(features=first.rename(columns={"x10": "y"})).added_to(graph)


def test_new_entities_with_odd_features_leave_the_other_vectors_alone():
    facts = drugs.facts()
    x = pd.DataFrame({"size": range(240), "flag": 0}, [f"d{d}" for d in range(240)])
    short = {"num_states": [8], "epoch_size": 64, "path_channels": 16}
    run = relkg.train(facts, features=x, **TINY, **short)
    later = run.with_facts([("new", "targets", "g3")], features=[("new", 120, 1)])
    rows = [later.vocabulary.entity(name) for name in run.graph.names if name != "g3"]
    assert_close(
        later.embeddings()[rows],
        run.embeddings()[[n != "g3" for n in run.graph.names]],
        atol=0.01,
        rtol=0,
    )
    with pytest.raises(ValueError, match="without features for gene"):
        relkg.update(run, facts, features=[("g1", 2.0), ("g2", 3.0)])


def test_an_old_run_without_probabilities_rehearses_in_full(monkeypatch):
    old = relkg.train(mutual_facts(0, 300), "complex", all_facts=True, epochs=20, hidden_channels=8)
    old.calibration, lengths, fit = None, [], Trainer.fit
    monkeypatch.setattr(
        Trainer, "fit", lambda t, *a, **k: [lengths.append(t.schedule.epochs), fit(t, *a, **k)]
    )
    assert relkg.update(old, [("e1", "pays", "x")], epochs=2).calibration is not None
    assert lengths == [20, 2]


def test_missing_features_are_the_mean():
    table = pd.DataFrame({"x": [1.0, 3.0], "y": [None, 4.0]}, ["a", "b"])
    with pytest.warns(UserWarning, match="2 of the 3 entities"):
        x = Annotations(features=table).added_to(GRAPH).features["entity"]
    assert x.tolist() == [[2, 4], [1, 4], [3, 4]]


def test_a_new_entity_is_judged_by_its_features(cli, tmp_path):
    rows = [(f"p{i}", "member_of", "club") for i in range(200)]
    rows += [(f"p{i}", "likes", ("tea", "coffee")[i % 2]) for i in range(200)]
    rows += [("tea", "brewed_in", "pot"), ("coffee", "ground_in", "mill")]  # To tell them apart.
    pd.DataFrame(rows).to_csv("facts.csv", index=False, header=False)
    pd.Series({f"p{i}": i % 2 for i in range(200)}).to_csv("x.csv", header=False)
    options = "--model", "paths", "--num-states", 8, "--epoch-size", 1024, "--epochs", 2
    assert cli("train", "facts.csv", "--features", "x.csv", "--out", "run", *options)[0] == 0
    for value, drink in enumerate(["tea", "coffee"]):
        later = relkg.load("run").with_facts(
            [("new", "member_of", "club")], features=[("new", value)]
        )
        assert later.predict("new", "likes")["tail"][0] == drink
