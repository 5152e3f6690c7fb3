import random
import time
from dataclasses import replace

import pytest

from pyg_relkg.data.blank_nodes import with_matched_blank_nodes
from pyg_relkg.data.read import read_graph

OPTIONS = {"columns": "1,2,3", "header": False}


def reading(i, label=None):
    node = label or f"_:b{i}"
    return [(f"probe{i}", "gave", node), (node, "value", f"_:v{node}"), (f"_:v{node}", "is", "low")]


def chain(owner, items):
    cells = [f"_:{owner}{i}" for i in range(len(items))]
    rests = [(a, "rest", b) for a, b in zip(cells, [*cells[1:], "nil"], strict=True)]
    firsts = [(cell, "first", item) for cell, item in zip(cells, items, strict=True)]
    return [(owner, "has", cells[0]), *firsts, *rests]


def ring(name, size):
    return [(f"_:{name}{i}", "next", f"_:{name}{(i + 1) % size}") for i in range(size)]


def relabelled(rows, seed=0):
    """The same labels for other nodes, and the rows in another order."""
    rng, labels = random.Random(seed), sorted({n for row in rows for n in row if n[:2] == "_:"})
    other = dict(zip(labels, rng.sample(labels, len(labels)), strict=True))
    return [tuple(other.get(name, name) for name in row) for row in rng.sample(rows, len(rows))]


def facts(graph):
    names, rows = graph.names, graph.facts.stack().T.tolist()
    return {(names[h], graph.relations[r], names[t]) for h, r, t in rows}


def added(old, more):
    """The numbers of new facts and of new blank nodes."""
    old, more = (read_graph(g, **OPTIONS) if isinstance(g, list) else g for g in (old, more))
    matched = with_matched_blank_nodes(more, old)
    assert len(set(matched.names)) == more.num_nodes and matched.train is more.train
    new = set(matched.names) - set(old.names)
    return len(facts(matched) - facts(old)), sum(name.startswith("_:") for name in new)


READINGS = [row for i in range(6) for row in reading(i)]
EXPORT = [
    *READINGS,
    *reading(0, "_:copy"),
    *chain("list", "aaaabaaa"),
    *chain("other", "aaaabaaa"),
    *(*ring("x", 6), *ring("y", 3), *ring("z", 3), ("_:self", "next", "_:self")),
    *((f"_:twin{i}", "of", "_:parent") for i in range(3)),
]


@pytest.mark.parametrize("seed", range(5))
def test_the_same_export_adds_nothing(seed):
    rows = relabelled(EXPORT, seed + 10)
    old = read_graph((rows[:-20], rows[-20:-10], rows[-10:]), **OPTIONS)
    assert added(old, relabelled(EXPORT, seed)) == (0, 0)
    assert added(old, relabelled([*EXPORT, *reading(9), *reading(0, "_:third")], seed)) == (6, 4)


def test_labels_merge_nothing():
    assert added(READINGS, [*reading(7, "_:b0"), *reading(8, "_:b1")]) == (6, 4)
    assert added(ring("a", 6), [*ring("a", 3), *ring("b", 3)]) == (6, 6)
    assert added(chain("a", "xyz"), chain("a", "xzy")) == (7, 3)


def test_fresh_names_are_unused_and_labels_follow():
    old = read_graph([("_:a", "is", "x"), ("_:a.2", "is", "y")], **OPTIONS)
    more = read_graph([("_:a", "is", "z"), ("_:a.3", "is", "w")], **OPTIONS)
    matched = with_matched_blank_nodes(replace(more, labels=["_:a", "A", "W", "Z"]), old)
    assert matched.names == ["_:a.4", "_:a.3", "w", "z"] and matched.labels[:2] == ["_:a.4", "A"]


def test_false_triples_tell_nodes_apart():
    def graph(a, b):
        rows = [(a, "is", "x", 1), (b, "is", "x", 1), (a, "is", "y", 0), (b, "is", "z", 0)]
        return read_graph(rows, **OPTIONS)

    assert with_matched_blank_nodes(graph("_:2", "_:1"), graph("_:a", "_:b")).names[:2] == [
        "_:b",
        "_:a",
    ]


def test_a_node_about_which_more_or_less_is_said():
    grown = [*READINGS, ("_:v_:b2", "checked", "yes"), ("_:b3", "by", "_:who")]
    assert added(READINGS, relabelled(grown)) == (2, 1)
    assert added(grown, relabelled(READINGS)) == (0, 0)


PEOPLE = [*ring("p", 30), *((f"_:p{i}", "name", f"N{i}") for i in range(30))]


def test_a_graph_of_blank_nodes_that_grows_or_changes():
    grown = [*PEOPLE, ("_:p3", "next", "_:new"), ("_:new", "name", "M"), ("_:p3", "next", "_:p9")]
    assert added(PEOPLE, relabelled(grown)) == (3, 1)
    with pytest.warns(match="29 blank nodes around it count as new"):
        assert added(PEOPLE, [*PEOPLE[:-1], ("_:p29", "name", "M")]) == (60, 30)


def test_nodes_that_cannot_be_told_apart():
    more = [*reading(0, "_:x"), *reading(0, "_:y"), ("_:x", "by", "ann"), ("_:y", "by", "bo")]
    with pytest.raises(ValueError, match="_:b0 could be _:x or _:y"):
        added(READINGS, more)


def test_a_long_list_of_equal_items_is_quick():
    rows = chain("list", "a" * 10_000)
    more, start = relabelled(rows), time.process_time()
    assert added(rows, more) == (0, 0) and time.process_time() - start < 20


def test_a_graph_without_blank_nodes_is_left_alone():
    more = read_graph([("a", "r", "b")])
    assert with_matched_blank_nodes(more, read_graph(READINGS, **OPTIONS)) is more


def test_the_files_of_a_folder_share_labels_but_not_anonymous_nodes(tmp_path):
    for split in "train", "test":
        text = f"_:shared <x:in> <x:{split}> . [] <x:only> <x:{split}> ."
        (tmp_path / f"kg.{split}.ttl").write_text(text)
    assert sum(name.startswith("_:") for name in read_graph(tmp_path).names) == 3
