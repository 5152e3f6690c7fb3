import json
import random

import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg.data.io.labels import read_labels
from pyg_relkg.evaluation.classes import class_metrics
from pyg_relkg.neighbors import NeighborSampler
from pyg_relkg.nn.models.classifier import model as entity_classifier
from pyg_relkg.nn.models.classifier.ensemble import members
from pyg_relkg.nn.models.classifier.model import EntityClassifier
from pyg_relkg.training.labels.cross_validation import best_choice, deal_folds
from tests.data.test_split import users_graph
from tests.evaluation.test_ranking import random_triples
from tests.training.steps import trainer_of

# A person's class is that of the club of their team, two hops away.
FACTS = [(f"p{i}", "plays in", f"team{i % 30}") for i in range(120)]
FACTS += [(f"team{i}", "part of", f"club{i % 3}") for i in range(30)]
LABELS = {f"p{i}": ["007", "7", "=NA"][i % 3] for i in range(120)}


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_the_neighbourhood_gives_the_whole_graphs_output(hops, monkeypatch):
    monkeypatch.setattr(entity_classifier, "CHUNK_EDGES", 20)
    triples, targets = random_triples(70, 100, 3), torch.tensor([9, 2, 40])
    model, x = EntityClassifier(torch.arange(100), 100, 6, 4, hops, 4, 2), torch.arange(100)
    edges, sampler = triples.with_reverse(3), NeighborSampler(triples, 100, 3)
    for depth, conv in enumerate(model.convs):
        x = conv(x.relu() if depth else x, edges.edge_index, edges.rel)
    subgraph = sampler(targets, [-1] * hops)
    assert_close(model.logits(subgraph), x[targets])
    assert_close(model.exact_logits(sampler, targets), x[targets])
    assert len(subgraph.nodes) < 50


def test_macro_f1_equals_scikit_learn():
    rng = random.Random(0)
    true, predicted = rng.choices("abc", k=40), rng.choices("bcd", k=40)
    assert class_metrics(true, predicted)["f1"].mean() == pytest.approx(
        f1_score(true, predicted, average="macro")
    )


def test_from_files_to_labels(cli):
    pd.DataFrame(FACTS).to_csv("graph.csv", header=False, index=False)
    pd.Series(LABELS)[:90].to_csv("labels.csv", header=False)
    code, out, _ = cli("classify", "graph.csv", "labels.csv", "--out", "run", "--json")
    scores = {"accuracy": 1.0, "macro_f1": 1.0, "examples": 18}
    assert code == 0 and json.loads(out) == scores | {"run": "run"}
    assert json.loads(cli("evaluate", "run", "--json")[1]) == scores
    answers = relkg.load("run").predict().set_index("entity")
    assert len(answers) == len(pd.read_csv("run/predictions.csv")) == 153 - 90
    assert all(answers["label"][f"p{i}"] == LABELS[f"p{i}"] for i in range(90, 120))
    assert answers["probability"].between(1 / 3, 1).all()


def test_features_are_used():
    data = users_graph()
    data["item"].x = torch.arange(20)[:, None] % 2 + 0.05 * torch.randn(20, 4)
    labels = pd.DataFrame({"entity": range(20), "type": "item", "label": ["a", "b"] * 10})
    assert relkg.classify(data, labels[:14], labels[14:], epochs=100).evaluate()["accuracy"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "p1,a\np2,b\np3,a\n",
        "Label;Entity\na;p1\nb;p2\n\na;p3",
        "Our labels\nperson\tid\tlabel_team\np1\t1\ta\np2\t2\tb\np3\t3\ta\n",
        "who,what\np1,a\np2,b\np3,a\np3,a\n",
    ],
)
def test_label_files(text, tmp_path):
    (tmp_path / "l.csv").write_text(text)
    table = read_labels(tmp_path / "l.csv", ["p1", "p2", "p3", "a"])
    assert table.frame.to_numpy().tolist() == [["p1", "a"], ["p2", "b"], ["p3", "a"]]


@pytest.mark.parametrize(
    "text, message",
    [
        ("pp1,a\np2,b\np3,a\n", "line 1: Unknown entity 'pp1'"),
        ("p1,a\np2,b\np1,b\n", "line 3: 'p1' has another label"),
        ("p1,a\np2,\n", "line 2: the label is missing"),
        ("p1,5,a\np2,2,b\n", "--label-columns label=2 or --label-columns label=3"),
        ("x,a\ny,b\n", "no column names entities"),
    ],
)
def test_bad_label_files(text, message, tmp_path):
    (tmp_path / "l.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_labels(tmp_path / "l.csv", ["p1", "p2", "p3"])


def test_test_labels_cannot_train():
    with pytest.raises(ValueError, match="in both"):
        relkg.classify(FACTS, LABELS, {"p1": "7"})


def test_aifb(real_data):
    raw = real_data("aifb") / "raw"
    run = relkg.classify(raw / "aifb_stripped.nt.gz", raw / "trainingSet.tsv", raw / "testSet.tsv")
    assert run.evaluate()["examples"] == 36 and run.evaluate()["accuracy"] > 0.85


def test_a_split_column_among_the_labels():
    parts = ["train"] * 90 + ["valid"] * 12 + ["test"] * 18
    labels = pd.DataFrame({"who": list(LABELS), "what": LABELS.values(), "split": parts})
    run = relkg.classify(FACTS, labels, epochs=1)
    assert len(run.examples["train"]) == 90
    assert [run.metrics[split]["examples"] for split in ("val", "test")] == [12, 18]


def test_cross_validation_keeps_a_clear_winner_or_both_at_their_best_epoch():
    y = torch.arange(100) % 2
    sure = torch.tensor([0.6, 0.9, 0.7]).view(3, 1, 1)  # Of the right class, after each epoch.
    good = torch.where(torch.nn.functional.one_hot(y).bool(), sure, 1 - sure)
    bad, unlucky = good.clone(), good.clone()
    bad[:, :30], unlucky[:, :1] = 1 - good[:, :30], 1 - good[:, :1]
    assert best_choice([bad, good], y) == ([1], 2) and best_choice([good, bad], y) == ([0], 2)
    assert best_choice([good, unlucky], y) == ([0, 1], 2)
    assert all(deal_folds(y)[y == c].bincount().min() == 12 for c in (0, 1))


def test_the_choice_never_sees_a_test_label_and_an_average_is_saved(tmp_path):
    facts = FACTS + [(f"p{i}", f"r{i % 16}", "hall") for i in range(32)]  # Enough for bases.
    train, test = dict(list(LABELS.items())[:90]), dict(list(LABELS.items())[90:])
    run = relkg.classify(facts, train, test, tmp_path)
    other = relkg.classify(facts, train, dict.fromkeys(test, "7"))
    assert dict(run.settings) == dict(other.settings) and run.settings.epochs != 50

    run = relkg.classify(facts, train, test, tmp_path, with_full=True, epochs=5, overwrite=True)
    sampler, ids = run.recipe.sampler(run.device), torch.tensor([run.vocabulary.entity("p95")])
    mean = sum(member.exact_logits(sampler, ids).softmax(1) for member in run.model) / 2
    assert [member.convs[0].num_bases for member in run.model] == [30, None]
    assert relkg.load(tmp_path).predict("p95")["probability"][0] == pytest.approx(float(mean.max()))


@pytest.mark.parametrize("kept, bases", [([0], [30]), ([1], [None]), ([0, 1], [30, None])])
def test_the_run_has_what_cross_validation_chose(kept, bases, monkeypatch):
    monkeypatch.setattr("pyg_relkg.recipes.classifier.held_out_probabilities", lambda *_: None)
    monkeypatch.setattr("pyg_relkg.recipes.classifier.best_choice", lambda *_: (kept, 3))
    run = relkg.classify(FACTS + [("p0", f"r{i}", "hall") for i in range(16)], LABELS)
    assert [member.convs[0].num_bases for member in members(run.model)] == bases
    assert len(run.history) == 3
    groups = trainer_of(run).optimizer.param_groups
    decayed = {weight for group in groups if group["weight_decay"] for weight in group["params"]}
    assert [m.convs[0].weight in decayed for m in members(run.model)] == [bool(b) for b in bases]
