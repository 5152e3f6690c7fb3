"""A drawn split follows from names, divides false triples too, and is commented on."""

import copy
from dataclasses import replace

import pytest

import pyg_relkg as relkg
from pyg_relkg.data.hashing import NameHashes
from pyg_relkg.data.inspection import describe
from pyg_relkg.data.preparation import with_splits
from pyg_relkg.data.read import read_graph
from pyg_relkg.triples import Triples
from tests.data.test_split import four_parts, random_facts

NEW_FACTS = {
    "known names": [("e9", "r0", "e1"), ("e7", "r1", "e2"), ("e8", "r2", "e3")],
    "new entities": [("a", "r0", "e1"), ("b", "r1", "c"), ("e8", "r2", "d")],
    "new relation": [("e9", "new", "e1"), ("a", "new", "e2"), ("e8", "new", "e3")],
}


def named(graph, triples):
    return {(graph.names[h], graph.relations[r], graph.names[t]) for h, r, t in triples.stack().T}


def held_out_by_train(rows, seed=0):
    graph = with_splits(read_graph(rows), {"seed": seed})
    return [named(graph, graph.val), named(graph, graph.test)]


def held_out_by_transform(rows, seed=0):
    return [set(part) for part in four_parts(relkg.read_triples(rows), seed=seed)[2:]]


@pytest.mark.parametrize("held_out", [held_out_by_train, held_out_by_transform])
@pytest.mark.parametrize("added", NEW_FACTS)
@pytest.mark.parametrize("nodes, sizes", [(90, [700] * 3), (700, [700] * 3), (90, [25] * 80)])
def test_three_new_facts_move_few_others(held_out, added, nodes, sizes):
    rows = random_facts(0, nodes, sizes)
    for before, after in zip(held_out(rows), held_out(rows + NEW_FACTS[added]), strict=True):
        assert len(before) > 150 and len(before & after) >= 0.95 * len(before)


def test_train_and_the_transform_draw_alike_and_by_the_seed():
    rows = random_facts(0, 40, [300, 100])
    assert held_out_by_train(rows) == held_out_by_transform(rows) != held_out_by_train(rows, 1)


def test_the_draws_are_the_same_everywhere():
    graph = read_graph([("Zoë", "knows", "007")])
    hashes = NameHashes(graph.entities, graph.relations, seed=7)
    assert hashes.undirected(graph.train).tolist() == [7467543367779345755]
    rows = [(f"a{i}", "r", f"b{j}") for i in range(3) for j in range(3)]
    assert held_out_by_train(rows) == [{("a2", "r", "b0")}, {("a2", "r", "b1")}]


def with_false_triples():
    """Most entities, and the last relation, occur in false triples only."""
    graph = read_graph(random_facts(0, 30, [100, 100]) + random_facts(1, 600, [0, 0, 200]))
    false = graph.train[graph.train.rel == 2]
    false = Triples.cat([false, false.flip(), replace(false, rel=false.rel * 0)])
    return replace(graph, train=graph.train[graph.train.rel < 2], false={"train": false})


def test_false_triples_are_divided_like_facts():
    graph = with_false_triples()
    false = with_splits(graph, {}).false
    assert {split: len(part) for split, part in false.items()} == {
        "train": 480,
        "val": 60,
        "test": 60,
    }
    assert named(graph, Triples.cat(false.values())) == named(graph, graph.false["train"])
    for part in false.values():
        assert named(graph, part[part.rel == 2]) == named(graph, part[part.rel == 2].flip())
    assert with_splits(graph, {"target_relation": ("r0",)}).false["test"].rel.tolist() == [0] * 20
    whole = with_splits(replace(graph, false=false), {"all_facts": True})
    assert {split: len(part) for split, part in whole.false.items()} == {"train": 600}


def test_inspect_counts_false_triples_apart():
    about = describe(limits={}, graph=with_false_triples())
    assert (about["triples"], about["false_triples"]) == (200, 600)
    assert about["by_relation"][2]["patterns"] == []


def test_splitting_changes_no_argument():
    graph, given = with_false_triples(), {"seed": 1}
    before = copy.copy(graph.false)
    with_splits(graph, given)
    assert given == {"seed": 1} and graph.false == before


def test_notes_on_unseen_entities_and_on_few_facts(capsys):
    rows = random_facts(0, 40, [400])
    strangers = [(f"new{i}", "r0", "e1") for i in range(10)]
    relkg.train(
        (rows[:355], rows[355:360], rows[360:] + strangers),
        model="complex",
        epochs=1,
        hidden_channels=4,
    )
    notes = capsys.readouterr().err
    assert "10 of 50 test triples have an entity that training never saw" in notes
    assert "validation metrics rest on only 5 triples" in notes and "test metrics" not in notes

    relkg.train(rows, model="complex", epochs=1, hidden_channels=4)
    notes = capsys.readouterr().err
    assert "never saw" not in notes and "rest on" not in notes
