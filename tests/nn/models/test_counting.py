"""The counts of a relation, against loops over a graph too small for any sample to bind."""

from collections import Counter as Tally
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn import count_relations
from pyg_relkg.nn.models.paths import counting
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.ops import dispatch
from pyg_relkg.triples import Triples
from tests.nn.models.test_path_net import assert_close, grandparents, random_graph


def rows_of(graph):
    rows = defaultdict(set)
    for head, rel, tail in graph.triples.with_reverse(graph.num_relations).stack().T.tolist():
        rows[head, rel].add(tail)
    return rows


def precision(rows, asked, chain):
    """The chance that a walk along the chain, with its last step to a candidate, finds the tail."""
    tries = hits = 0
    for head, tail in [(h, t) for (h, rel), tails in rows.items() if rel == asked for t in tails]:
        walks = [(head, 1)]
        for rel in chain[:-1]:
            steps = [(node, weight, rows.get((node, rel), ())) for node, weight in walks]
            walks = [(n, w / len(to)) for _, w, to in steps for n in to if n not in (head, tail)]
        for node, weight in walks:
            ends = rows.get((node, chain[-1]), set()) - rows[head, asked] - {head}
            ends |= (
                rows.get((node, chain[-1]), set()) & {tail} - {head} if chain != (asked,) else set()
            )
            tries += weight * bool(ends)
            hits += weight * (tail in ends) / max(1, len(ends))
    return hits / (tries + 1)


@pytest.mark.parametrize("seed", range(3))
def test_precisions_are_those_of_all_walks(seed, monkeypatch):
    torch.manual_seed(seed)
    monkeypatch.setattr(counting, "WALKS", (10**6, 10**6))
    monkeypatch.setattr(counting, "MAX_BRANCHES", (9, 9))
    graph = random_graph(nodes=14, relations=2, size=50)
    rows, counts = rows_of(graph), count_relations(graph, torch.arange(4))
    assert max(map(len, rows.values())) <= 8
    for asked in range(4):
        relations = counts.relation[asked, 1:].tolist()
        two = torch.tensor([[precision(rows, asked, (a, b)) for b in relations] for a in relations])
        pairs = [(a, b) for a in relations for b in relations]
        three = [[precision(rows, asked, (*pair, c)) for c in relations] for pair in pairs]
        three = torch.tensor(three).view(4, 4, 4)
        one = torch.tensor([precision(rows, asked, (rel,)) for rel in relations])
        places = two.amax(0), two.amax(1), *(three.amax(d) for d in [(0, 1), (1, 2), (0, 2)])
        assert_close(counts.chains[asked, 1:, ::4], torch.stack([one, *places], 1).float())
    assert (counts.chains[:, 1:, ::4] > 0).float().mean() > 0.7


def test_ends_sizes_and_favorites_are_those_of_all_facts():
    graph = random_graph(nodes=40, relations=3, size=150)
    rows, counts = rows_of(graph), count_relations(graph, torch.tensor([1]))
    facts = [(h, t) for (h, rel), tails in rows.items() if rel == 1 for t in tails]
    tails, favorites = Tally(tail for _, tail in facts), counts.favorites[0].tolist()
    assert set(favorites) - {-1} == {tail for tail, count in tails.items() if count > 1}
    assert counts.relation[0, :3].tolist() == [-1, 1, 4] and counts.own[0, 0] == len(facts)
    for slot, rel in enumerate(counts.relation[0].tolist()[1:], start=1):
        sizes = [len(tails) for (_, its), tails in rows.items() if its == rel]
        has = [(t, len(rows.get((h, rel), ())) > (rel == 1)) for h, t in facts]
        assert counts.sizes[0, slot].tolist() == [sum(sizes), len(sizes)]
        assert counts.ends[0, slot, 0] == pytest.approx(sum(x for _, x in has) / (len(facts) + 1))
        assert counts.of_favorites[0, 0, slot] == sum(x for t, x in has if t == favorites[0])


def test_the_kernel_counts_as_defined_and_hidden_facts_are_as_if_missing(monkeypatch):
    graph = random_graph(nodes=300, relations=70, size=9000)
    graph.triples.rel[:5000] %= 3
    graph.triples.head[:1500], graph.triples.tail[1000:2500] = 0, 1
    rel, gone = torch.tensor([0, 1, 70, 30, 139]), graph.triples[::9]
    fewer = replace(graph, triples=graph.triples[~graph.triples.isin(gone, 300)])
    expected = count_relations(fewer, rel)
    assert expected.own[0, 0] == counting.EXAMPLES and (expected.relation[0, 1:] >= 0).all()
    assert_close(counting.Counter(PathGraph(graph).without(gone))(rel), expected)
    monkeypatch.setattr(dispatch, "suits_kernels", lambda tensor: False)
    assert_close(counting.Counter(PathGraph(graph).without(gone))(rel), expected)


def test_counts_depend_on_nothing_but_the_relation_and_its_surroundings(monkeypatch):
    graph, rel = random_graph(nodes=100, relations=4, size=2000), torch.arange(8)
    expected = count_relations(graph, rel)
    monkeypatch.setattr(counting, "MAX_KEPT", 3)
    counter = counting.Counter(PathGraph(graph))
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(counter, rel.repeat(2).split(1)))[8:]
    assert_close([torch.cat(parts) for parts in zip(*found, strict=True)], list(expected))
    assert len(counter._kept) <= 3

    others = random_graph(nodes=50, relations=2, size=300).triples
    others = Triples(others.head + 100, others.rel + 4, others.tail + 100)
    larger = MessageGraph(Triples.cat([graph.triples, others]), 150, 6, first_sizes=(4, 100))
    assert_close(count_relations(larger, rel[:4]).chains[:, :9], expected.chains[:4])


def test_a_rule_is_found_among_20_000_relations_by_counting_only_what_is_asked():
    graph, missing = grandparents(300)
    noise = random_graph(graph.num_nodes * 40, 19_997, 60_000).triples
    triples = Triples.cat([graph.triples, missing, replace(noise, rel=noise.rel + 3)])
    graph = MessageGraph(triples, graph.num_nodes * 40, 20_000)
    counts = count_relations(graph, torch.tensor([2]))
    as_last, as_first = counts.chains[0, :, 4], counts.chains[0, :, 8]
    assert counts.relation.shape == (1, 129) and list(counting.Counter.of(graph)._kept) == [2]
    assert counts.relation[0, as_first > 0.95].tolist() == [0]
    assert counts.relation[0, as_last > 0.95].tolist() == [1]


@pytest.mark.parametrize("rel", [[6], [-1], [], [[0]], [0.5]])
def test_bad_relations_are_refused(rel):
    with pytest.raises(ValueError, match="'rel'"):
        count_relations(random_graph(), torch.tensor(rel))
