"""Facts that go, and updates that do only what they say."""

import json
import random
import shutil

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg.data.change import Change
from pyg_relkg.data.graph import SPLITS
from pyg_relkg.data.lag import Lag
from pyg_relkg.data.preparation import with_splits
from pyg_relkg.data.read import read_graph
from pyg_relkg.nn import DistMult
from pyg_relkg.training.trainer import Trainer
from tests.answers.test_judging import LINK, MIXED, clubs
from tests.data.test_split import random_facts
from tests.runs import drugs
from tests.runs.drugs import named
from tests.runs.test_folder import FIXTURES, assert_same_run
from tests.runs.test_growth import NEW_DRUG, TINY, mutual_facts

pytestmark = pytest.mark.usefixtures("no_forecast")
FACTS = mutual_facts(0, 300)


def facts_of(run):
    return set().union(*(named(run, split) for split in SPLITS))


def write(path, rows, **options):
    pd.DataFrame(rows).to_csv(path, **{"index": False, "header": False} | options)
    return path


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return relkg.train(FACTS, "complex", tmp_path_factory.mktemp("runs") / "old", **TINY)


@pytest.mark.parametrize("seed", range(10))
def test_any_chain_of_changes_equals_the_same_on_sets_of_names(seed):
    rng = random.Random(seed)
    graph, lag = with_splits(read_graph(rng.sample(FACTS, 200)), {"seed": seed}), Lag()

    def names(triples):
        rows = triples.stack().T.tolist()
        return {(graph.names[h], graph.relations[r], graph.names[t]) for h, r, t in rows}

    learned, facts = names(graph.train), names(graph.facts)
    for _ in range(4):
        added, removed = rng.sample(FACTS, 150), rng.sample(sorted(facts), 10)
        replaces, held_out = rng.random() < 0.3, names(graph.val) | names(graph.test)
        changed = Change(read_graph(added), read_graph(removed), replaces).apply(graph)
        graph, lag = changed.graph, lag.after(graph, changed)
        facts = ({*added} if replaces else facts | {*added}) - {*removed}
        learned = {fact for fact in learned if {fact[0], fact[2]} <= set(graph.names)}
        assert names(graph.facts) == facts and not held_out & names(graph.train)
        assert names(lag.added) == names(graph.train) - learned
        assert names(lag.removed) == learned - names(graph.train)


def test_facts_go_by_a_list_a_false_row_or_a_whole_new_file(old, cli):
    gone = FACTS[::30]
    write("gone.csv", gone)
    write("marked.csv", [(*fact, 0) for fact in gone])
    write("clean.csv", [fact for fact in FACTS if fact not in gone])
    ways = ["--remove", "gone.csv"], ["marked.csv"], ["clean.csv", "--replace"]
    for i, way in enumerate(ways):
        code, _, errors = cli("update", old.path, *way, "--out", i)
        assert code == 0 and f"Removed facts: {len(gone)}" in errors
        assert facts_of(relkg.load(str(i))) == set(FACTS) - set(gone)
    errors = cli("update", old.path, "clean.csv", "--out", "kept")[2]
    assert f"lacks {len(gone)} of the run's facts" in errors and "--replace" in errors
    assert facts_of(relkg.load("kept")) == set(FACTS)
    assert "--replace" not in cli("update", old.path, "gone.csv", "--out", "few")[2]
    assert "Expected DATA" in cli("update", old.path)[2]


def test_a_whole_new_file_drops_the_entities_that_it_lacks(drug_run):
    kept = drugs.facts().query("head != 'd0' and tail != 'd0'")
    new = relkg.update(drug_run, kept, replace=True, update_rate=1e-12)
    assert "d0" not in new.vocabulary and new.graph.labels[new.vocabulary.entity("d3")] == "aspirin"
    rows = [drug_run.vocabulary.entity(name) for name in new.graph.names]
    assert_close(new.embeddings(), drug_run.embeddings()[rows])


def test_facts_to_remove_go_by_label_and_direction_and_strangers_are_named(drug_run, tmp_path):
    a, _, b = min(fact for fact in named(drug_run, "train") if fact[1] == "meets")
    with pytest.warns(UserWarning, match=r"lacks 1 of the 3 facts to remove, such as \(d1, heals"):
        fewer = drug_run.without_facts(
            [("aspirin", "targets", "PTGS2"), (b, "meets", a), ("d1", "heals", "x")]
        )
    assert facts_of(drug_run) - facts_of(fewer) == {("d3", "targets", "g3"), (a, "meets", b)}
    with pytest.raises(ValueError, match="none of the facts to remove"):
        drug_run.without_facts([("d1", "targets", "g2")])
    fewer.save(tmp_path)
    link = [("d3", "targets", "g3")]
    pd.testing.assert_frame_equal(relkg.load(tmp_path).score(link), fewer.score(link))


def test_an_update_makes_the_embedding_forget():
    wrong = [(f"e{i}", "pays", f"e{(i + 90) % 200}") for i in range(0, 200, 10)]
    splits = [*clubs()[200:], *wrong], clubs()[:100], clubs()[100:200]
    old = relkg.train(splits, "complex", hidden_channels=64, penalty_weight=0.005, epochs=15)

    def median_place(run):
        answers = run.predict_many([(*fact[:2], "") for fact in wrong], 200, exclude_known=False)
        answers["place"] = answers.groupby("query")["score"].rank(ascending=False)
        return answers.merge(pd.DataFrame(wrong, columns=LINK))["place"].median()

    assert median_place(old) < 10 and median_place(relkg.update(old, remove=wrong)) > 30


@pytest.mark.parametrize("relation", ["knows", "likes"])
def test_an_update_leaves_unrelated_links_alone(relation):
    old = relkg.train(clubs(), **MIXED)
    links = old.predict(relation="knows", k=30)
    others = [(f"x{h}", relation, f"x{t}") for h, r, t in clubs() if r == "knows"]
    for options in {}, {"update_reach": 0.1}:  # The second is calibrated anew.
        new = relkg.update(old, others, **options)
        moves = new.score(links[LINK])["probability"] - links["probability"]
        assert moves.abs().max() < 0.1 < links["probability"].min()
    assert {int(name[2:]) // 20 for name in new.predict("xe1", relation, k=3)["tail"]} == {0}


@pytest.mark.parametrize("from_pretrained, prefix", [(False, ""), (True, ""), (True, "other ")])
def test_unrelated_facts_leave_the_scores_of_a_sampled_graph_as_they_are(from_pretrained, prefix):
    facts, options = random_facts(0, 900, [6000, 3000]), {"from_pretrained": from_pretrained}
    options |= {"num_states": [8, 8], "edge_budget": 40, "epochs": 1, "epoch_size": 256}
    old = relkg.train(facts, "paths", **options)
    later = old.with_facts([(f"x{h}", prefix + r, f"x{t}") for h, r, t in facts[::9]])
    links = [(h, "r0", t) for h, _, t in facts[-50:]]
    assert_close(*(run.score(links)["score"].to_numpy() for run in (later, old)), atol=1e-4, rtol=0)


def test_a_few_held_out_rows_change_nothing_else(drug_run):
    rows = [(f"x{i}", "targets", f"y{i % 9}", "drug", "gene") for i in range(200)]
    more = pd.DataFrame(rows, columns=drugs.COLUMNS).assign(split=["test"] * 3 + ["train"] * 197)
    new, links = relkg.update(drug_run, more), drug_run.predict(relation="treats")
    assert len(new.predictor().graph.train) == len(drug_run.graph.facts) + 197
    assert len(new.lag.late) == 197 and len(new.lag.withheld) == 3
    assert (new.score(links[LINK])["probability"] - links["probability"]).abs().max() < 0.1


def test_a_removal_restarts_only_the_vectors_that_it_is_connected_with():
    island = [(f"x{h}", r, f"x{t}") for h, r, t in FACTS]
    old = relkg.train([*FACTS, *island], "complex", **TINY)
    new = relkg.update(old, remove=[max(named(old, "train"))])
    moves = (new.embeddings() - old.embeddings()).norm(dim=1) / old.embeddings().norm(dim=1)
    assert moves[: len(moves) // 2].max() < 0.01 and moves[len(moves) // 2 :].median() > 0.5


def test_an_entity_that_loses_all_its_facts_is_not_offered(drug_run):
    later = drug_run.with_facts(NEW_DRUG)
    for run, is_offered in (later, True), (later.without_facts(NEW_DRUG), False):
        assert ("new" in set(run.predict(None, "targets", "g4", k=999)["head"])) == is_offered
    with pytest.raises(ValueError, match="'involves' has no facts"):
        drug_run.without_facts(drugs.facts().query("relation == 'involves'")).predict(
            "s1", "involves"
        )


def test_answers_go_back_in_as_facts_and_false_marks_outlast_a_new_file(old):
    answers = old.predict("e1", "pays", k=999)
    assert answers["score"].min() < 0 < answers["score"].max()
    assert len(old.with_facts(answers).graph.facts) == len(FACTS) + len(answers)
    marked = old.with_facts(answers[LINK].head(1).assign(label=0))
    assert relkg.update(marked, FACTS, replace=True).score(answers[LINK])["known_false"].sum() == 1


def test_new_facts_of_the_runs_layout_are_read_as_its_data_was(tmp_path):
    reading = {"columns": [1, 3, 2], "encoding": "cp1252"}
    rows = [(h.replace("e1", "é1"), t.replace("e1", "é1"), r) for h, r, t in FACTS]
    data = write(tmp_path / "facts.csv", rows, encoding="cp1252")
    relkg.train(data, "complex", tmp_path / "run", **reading, **TINY)
    run, fact = relkg.load(tmp_path / "run"), ("é1", "pays", "é10")
    same_layout = [("é1", "é10", "pays")]
    for data in (
        write(tmp_path / "a.csv", same_layout, encoding="cp1252"),
        write(tmp_path / "b.csv", same_layout),
        write(tmp_path / "c.csv", [fact], header=LINK),
        write(tmp_path / "d.csv", [fact]),
        [fact],
    ):
        assert facts_of(run.with_facts(data)) - facts_of(run) == {fact}
    assert facts_of(relkg.update(run, [fact]).without_facts(tmp_path / "a.csv")) == facts_of(run)


@pytest.mark.parametrize("relation", ["pays", "admires"])
def test_new_facts_with_their_columns_in_another_order_are_refused(old, relation):
    with pytest.raises(ValueError, match="--columns 1,3,2"):
        relkg.update(old, [("new", "e1", relation)])


def test_blank_nodes_of_two_files_stay_apart_and_a_repeat_adds_nothing(tmp_path):
    def export(name, numbers):
        lines = (
            f"<x:o{i}> <x:result> _:b{n} .\n_:b{n} <x:level> <x:L{i % 4}> .\n"
            for n, i in enumerate(numbers)
        )
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    old = relkg.train(export("a.nt", range(30)), "complex", **TINY)
    new = relkg.update(old, export("b.nt", range(30, 35)))
    assert new.graph.num_nodes == old.graph.num_nodes + 10
    assert facts_of(relkg.update(new, export("c.nt", range(34, -1, -1)))) == facts_of(new)


def test_new_facts_that_do_not_fit_the_types_are_a_doubt(drug_run):
    typed = pd.DataFrame([("new", "targets", "g1", "Drug", "gene")], columns=drugs.COLUMNS)
    for add in drug_run.with_facts, lambda facts: relkg.update(drug_run, facts):
        with pytest.raises(ValueError, match=r"disease to drug, but .* drug to disease.*new-types"):
            add([("s1", "treats", "d1")])
        with pytest.raises(ValueError, match="'Drug' differs from 'drug' in letter case"):
            add(typed)
    assert ("s1", "treats", "d1") in facts_of(
        drug_run.with_facts([("s1", "treats", "d1")], new_types=True)
    )


class Biased(DistMult):
    """A user's head, with a table that it does not declare."""

    def __init__(self, num_nodes, num_relations):
        super().__init__(num_nodes, num_relations, 4)
        self.gain = torch.nn.Parameter(torch.rand(1, num_nodes))


def ring(entities, relations):
    pairs = [(a, b) for a in range(entities) for b in range(entities) if (a + b) % 3]
    return [(f"e{a}", f"r{(a * b) % relations}", f"e{b}") for a, b in pairs]


@pytest.mark.parametrize("model", ["paths+complex", "rgat-transr", "compgcn-rotate", "rgcn-conve"])
def test_weights_follow_their_names_when_sizes_coincide(model):
    """20 entities and 10 relations become 22 and 11, and both tables then have 22 rows."""
    options = {"num_states": [8], "epoch_size": 64, "mix_weight": 0.5} if "+" in model else {}
    old = relkg.train(ring(20, 10), model, **TINY | {"hidden_channels": 16}, **options)
    new = relkg.update(old, [("new", "other", "newer")], update_rate=1e-12)
    before, after = (dict(run.model.named_parameters()) for run in (old, new))
    for name, weight in before.items():
        rows = slice(len(weight))
        if len(after[name]) == 22 and "node_emb" not in name:
            rows = [*range(10), *range(11, 21)]
        assert_close(after[name][rows], weight, atol=1e-5, rtol=0)


def test_type_weights_follow_their_names_when_sizes_coincide():
    rows = [(f"a{i}", "r", f"b{i * j % 7}", "a", "b") for i in range(20) for j in (1, 2, 3)]
    old = relkg.train(pd.DataFrame(rows, columns=drugs.COLUMNS), "paths", epochs=1, epoch_size=16)
    more = pd.DataFrame([("c", "s", "d", "c", "d")], columns=drugs.COLUMNS)
    new = relkg.update(old, more, update_rate=1e-12)
    assert_close(new.model.profiles.type_emb.weight[:2], old.model.profiles.type_emb.weight)
    assert_close(new.model.profiles.counts[[0, 2]], old.model.profiles.counts)


def test_an_undeclared_table_follows_only_where_its_size_leaves_no_doubt():
    old = relkg.train(ring(20, 10), Biased, epochs=1)
    assert_close(
        relkg.update(old, [("new", "r1", "newer")]).model.head.gain[:, :20], old.model.head.gain
    )
    with pytest.raises(ValueError, match=r"'head\.gain'.*table_axes"):
        relkg.update(old, [("new", "other", "newer")])


def test_all_facts_trains_one_whole_run_and_a_short_one():
    run = relkg.train(FACTS, "complex", all_facts=True, epochs=20, hidden_channels=8, patience=0)
    assert [record["epoch"] for record in run.history] == list(range(1, len(run.history) + 1))
    assert sum("rehearsal" in record for record in run.history) == 20 < len(run.history) <= 26
    assert len(run.graph.train) == len(FACTS) and run.calibration is not None


def test_all_facts_keeps_to_its_minutes(monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(
        "pyg_relkg.training.trainer.time", type("Clock", (), {"monotonic": ticks.__next__})
    )
    run = relkg.train(
        FACTS, "complex", all_facts=True, minutes=4, **TINY | {"epochs": 10**4, "patience": 0}
    )
    assert [r["stop"] for r in run.history if "stop" in r] == ["minutes", "minutes"]
    assert 230 < run.history[-1]["seconds"] < 250


@pytest.mark.parametrize("done", [3, 9])
def test_all_facts_resumes_in_either_stage(done, tmp_path, monkeypatch):
    options = {"all_facts": True, "epochs": 8, "hidden_channels": 8, "patience": 0}
    epoch, left = Trainer._epoch, iter(range(done))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr("pyg_relkg.runs.fitting.CHECKPOINT_SHARE", 1e9)
        patch.setattr(Trainer, "_epoch", lambda *a: [next(left), epoch(*a)][1])
        relkg.train(FACTS, "complex", tmp_path, **options)
    with pytest.warns(UserWarning, match="unfinished"):
        assert relkg.load(tmp_path).history
    resumed, unbroken = (
        relkg.train(FACTS, out=tmp_path, resume=True),
        relkg.train(FACTS, "complex", **options),
    )
    assert_same_run(resumed, unbroken)
    assert_close(resumed.calibration.scales, unbroken.calibration.scales)
    assert not list(tmp_path.glob("rehearsal*"))


def test_an_unfinished_run_on_all_facts_of_format_3_goes_on_as_it_would_have(tmp_path):
    folder = FIXTURES / "unfinished"
    out = shutil.copytree(folder / "format-3-all-facts", tmp_path / "run")
    run = relkg.train(folder / "facts.tsv", out=out, resume=True)
    losses = [record["loss"] for record in run.history if "rehearsal" not in record]
    unbroken = json.loads((folder / "format-3-all-facts-losses.json").read_text())
    assert losses == pytest.approx(unbroken, rel=1e-4) and run.calibration is not None


def test_a_run_of_format_3_without_validation_keeps_its_probabilities():
    run = relkg.load(FIXTURES / "format-3-all-facts")
    expected = pd.read_json(FIXTURES / "format-3-all-facts-predictions.json", dtype=False)
    found = run.score(expected[LINK])["probability"]
    assert found.between(0, 1).all() and 0.5 < found.mean() / expected["probability"].mean() < 2
