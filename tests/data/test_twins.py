"""Which facts a split keeps together, and how give-aways are counted."""

import random
import tracemalloc

import pytest

import pyg_relkg as relkg
from pyg_relkg.data.preparation import with_splits
from pyg_relkg.data.read import read_graph
from pyg_relkg.data.twins import twin_groups
from tests.data.test_split import four_parts, pairs_of, random_facts


def group_sizes(rows):
    graph = read_graph(rows)
    return twin_groups(graph.train, graph.node_type).bincount()


@pytest.mark.parametrize("returned", [20, 240, 450])
def test_a_fact_and_its_reverse_share_a_part(returned):
    rows = random_facts(0, 80, [600])
    rows += [fact[::-1] for fact in rows[:returned]]
    graph = with_splits(read_graph(rows), {})
    assert sum(len(pairs_of(part)) for part in (graph.train, graph.val, graph.test)) == 600
    parts = four_parts(relkg.read_triples(rows))
    assert sum(len({frozenset(fact) for fact in part}) for part in parts) == 600


@pytest.mark.parametrize("step", [1, -1], ids=["duplicate", "inverse"])
@pytest.mark.parametrize("common, groups", [(50, 0), (51, 51)])
def test_twins_give_each_other_away_more_often_than_not(step, common, groups):
    rows = random_facts(0, 80, [100, 400])
    rows += [(a, "r1", b)[::step] for a, _, b in rows[:common]]
    assert (group_sizes(rows) == 2).sum() == groups


@pytest.mark.parametrize("edges", [1, 3])
def test_tiny_relations_leave_something_to_hold_out(edges):
    rows = random_facts(0, 40, [300])
    rows += [(a, f"verb{i // edges}", b) for i, (a, _, b) in enumerate(rows)]
    assert len(with_splits(read_graph(rows), {}).test) == 30


def test_a_twin_of_two_relations_joins_them_only_on_its_own_pairs():
    rows = random_facts(0, 60, [200, 200])
    rows += [(a, "r1", b) for a, _, b in rows[:40]] + [(a, "both", b) for a, _, b in rows[:5]]
    sizes = group_sizes(rows)
    assert sizes[sizes > 1].tolist() == [3] * 5


@pytest.mark.parametrize("pairs", [1, 20])
def test_thousands_of_relations_on_a_pair(pairs):
    rows = random_facts(0, 40, [300])
    rows += [(a, f"verb{i}", b) for a, _, b in rows[:pairs] for i in range(2000)]
    tracemalloc.start()
    try:
        about, sizes = relkg.inspect(rows), group_sizes(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200e6 and about["relations"] == 2001
    assert sizes[sizes > 1].tolist() == [2001] * pairs


def test_inspect_lists_a_bounded_number_of_twins():
    rows = [(f"a{i}", f"verb{r}", f"b{i}") for i in range(5) for r in range(60)]
    assert len(relkg.inspect(rows)["duplicates"]) == 1000


def test_train_and_inspect_count_the_give_aways_of_a_users_split(capsys):
    rows = random_facts(0, 60, [400, 100])
    mutual, inverse = random.Random(0).sample(rows[:400], 20), rows[400:407]
    test = [fact[::-1] for fact in mutual] + [(b, "r0", a) for a, _, b in inverse]
    test += [(a, "r0", b) for a, _, b in rows[410:413]] + rows[-20:]
    data = rows[:-40], rows[-40:-20], test
    counts = {"by_reverse": 27, "by_duplicate": 3, "total": 30}
    assert relkg.inspect(data)["test_given_away"] == counts
    relkg.train(data, model="complex", epochs=1, hidden_channels=4)
    assert "30 test triples have their reverse" in capsys.readouterr().err
