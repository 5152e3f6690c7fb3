import random

import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

import pyg_relkg as relkg
from pyg_relkg.data.preparation import with_splits
from pyg_relkg.data.read import read_graph
from pyg_relkg.training.hiding_groups import hiding_groups
from pyg_relkg.transforms import RelationLinkSplit
from tests.data.io.test_read import facts


def random_facts(seed, nodes, sizes):
    rng = random.Random(seed)
    pairs = [(f"e{a}", f"e{b}") for a in range(nodes) for b in range(nodes) if a < b]
    rng.shuffle(pairs)
    return [
        (a, f"r{r}", b)
        for r, size in enumerate(sizes)
        for a, b in (pairs.pop() for _ in range(size))
    ]


def four_parts(data, **options):
    train, val, test = RelationLinkSplit(**options)(data)
    parts = [facts(train), *(facts(split, "edge_label_index") for split in (train, val, test))]
    assert facts(val) == facts(test) == sorted(parts[0] + parts[1])
    assert train.metadata() == val.metadata() == test.metadata() == data.metadata()
    return parts


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("nodes", [40, 400])
def test_a_partition_whose_training_part_keeps_every_name(seed, nodes):
    rows = random_facts(seed, nodes, [300, 1, 2, 3, 8, 50])
    parts = four_parts(relkg.read_triples(rows), seed=seed)
    assert sorted(fact for part in parts for fact in part) == sorted(rows)
    assert {name for fact in parts[0] + parts[1] for name in fact} == {n for f in rows for n in f}
    if nodes == 40:
        assert [sum(r == "r0" for _, r, _ in part) for part in parts] == [192, 48, 30, 30]
        assert all({"r4", "r5"} <= {r for _, r, _ in part} for part in parts)


def test_seeded_and_counted():
    data = relkg.read_triples(random_facts(0, 30, [100, 1]))
    assert four_parts(data, seed=1) == four_parts(data, seed=1) != four_parts(data, seed=2)
    (transform := RelationLinkSplit())(data)
    assert transform.counts.to_numpy().tolist() == [[64, 16, 10, 10], [1, 0, 0, 0]]
    train = RelationLinkSplit(disjoint_train_ratio=0)(data)[0]
    assert facts(train) == facts(train, "edge_label_index")


@pytest.mark.parametrize("seed", range(4))
def test_twins_stay_together(seed):
    rows = random_facts(seed, 50, [200, 200, 200])
    twin = {"r0": "r0", "r1": "unrelated name"}
    rows += [(b, twin[r], a) for i, (a, r, b) in enumerate(rows) if r in twin and i % 10]
    rows += [(a, "alias", b) for a, r, b in rows if r == "r2"]
    pairs = [
        {frozenset(f[::2]) for f in part}
        for part in four_parts(relkg.read_triples(rows), seed=seed)
    ]
    assert all(pairs) and sum(map(len, pairs)) == 600


def users_graph():
    data = HeteroData()
    data["user"].num_nodes, data["item"].x = 30, torch.randn(20, 3)
    data["user", "buys", "item"].edge_index = (torch.rand(30, 20) < 0.4).nonzero().T
    data["user", "knows", "user"].edge_index = (torch.rand(30, 30) < 0.3).triu(1).nonzero().T
    return data


def pairs_of(triples):
    return {frozenset(pair) for pair in triples.edge_index.T.tolist()}


def test_to_undirected_leaks_nothing():
    data = ToUndirected()(users_graph())
    for source in data, RelationLinkSplit()(data):
        graph = with_splits(read_graph(source), {})
        assert pairs_of(graph.test) and not pairs_of(graph.train) & pairs_of(graph.test)
        assert hiding_groups(graph).bincount().unique().tolist() == [2]


def test_pygs_splits_lose_their_negatives_and_their_reverse_copies():
    key = "user", "buys", "item"
    splits = RandomLinkSplit(edge_types=key)(ToUndirected()(users_graph()))
    with pytest.warns(UserWarning, match="left out"):
        graph = read_graph(splits)
    assert len(graph.test) == splits[2][key].edge_label.sum()
    assert not pairs_of(graph.train) & (pairs_of(graph.test) | pairs_of(graph.val))


def test_twins_stay_visible_if_validation_has_them_too():
    rows = random_facts(0, 20, [60])
    mirror = [(b, r, a) for a, r, b in rows]
    graph = read_graph((rows + mirror[10:], mirror[:5], mirror[5:10]))
    assert hiding_groups(graph).bincount().max() == 1


def test_edge_attributes_follow_and_repeats_count_once():
    data, key = users_graph(), ("user", "buys", "item")
    data[key].edge_index = data[key].edge_index.repeat(1, 2)
    data[key].edge_attr = data[key].edge_index.T.float()
    with pytest.warns(UserWarning, match="repeated"):
        splits = RelationLinkSplit()(data)
    for split in splits:
        assert torch.equal(split[key].edge_attr, split[key].edge_index.T.float())
    total = splits[1][key].num_edges + sum(s[key].edge_label_index.size(1) for s in splits[1:])
    assert 2 * total == data[key].num_edges
    with pytest.raises(ValueError, match="not split yet"):
        RelationLinkSplit()(splits[1])


def test_a_target_relation_alone_is_held_out():
    graph = with_splits(read_graph(random_facts(0, 60, [1000, 20])), {"target_relation": ("r1",)})
    assert graph.val.rel.tolist() == graph.test.rel.tolist() == [1, 1]
    with pytest.raises(ValueError, match="at least 4"):
        with_splits(read_graph(random_facts(0, 60, [1000, 2])), {"target_relation": ("r1",)})
