from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.paths import graph as path_graph
from pyg_relkg.nn.models.paths import net, profiles
from pyg_relkg.nn.models.paths import scores as path_scores
from pyg_relkg.nn.models.paths.net import PathNet
from pyg_relkg.ops import dispatch
from pyg_relkg.triples import Triples

NODES, RELATIONS = 200, 3


def random_graph(nodes=NODES, relations=RELATIONS, size=600):
    head, tail = torch.randint(nodes, (2, size))
    return MessageGraph(Triples(head, torch.randint(relations, (size,)), tail), nodes, relations)


def tight_model(relations=RELATIONS, **options):
    """Every limit binds, and no weight is zero."""
    model = PathNet(relations, num_states=(3, 6, 5), edge_budget=24, max_neighbors=2, **options)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
    return model


def random_queries(graph, count=20):
    return torch.randint(graph.num_nodes, (count,)), torch.randint(
        2 * graph.num_relations, (count,)
    )


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("counts", [False, True])
def test_kernels_and_definitions_give_one_model(counts, monkeypatch):
    graph, model = random_graph(), tight_model(counts=counts)
    queries, upstream = random_queries(graph), torch.randn(20, NODES) / 20

    def run():
        scores = model(graph, *queries)
        return scores, torch.autograd.grad(scores, list(model.parameters()), upstream)

    graph = replace(graph, node_type=torch.zeros(NODES, dtype=torch.long))
    with_kernels = run()
    monkeypatch.setattr(dispatch, "suits_kernels", lambda tensor: False)
    assert_close(with_kernels, run())


@pytest.mark.parametrize("counts", [False, True])
def test_it_runs_in_double_precision(counts):
    graph, model = random_graph(), tight_model(counts=counts)
    queries = random_queries(graph)
    single, double = model(graph, *queries), model.double()(graph, *queries)
    assert double.dtype == torch.float64
    assert_close(single, double.float())


@pytest.mark.parametrize("counts", [False, True])
def test_all_forms_of_candidates_agree(counts, monkeypatch):
    graph, model = random_graph(), tight_model(counts=counts)
    queries = random_queries(graph)
    expected = model(graph, *queries)
    monkeypatch.setattr(net, "QUERIES_AT_ONCE", 7)
    monkeypatch.setattr(path_scores, "CHUNK_SIZE", 64)
    monkeypatch.setattr(profiles, "CHUNK_SIZE", 64)
    score = model.bind(graph).prepare(*queries)
    shared, own = torch.randint(NODES, (300,)), torch.randint(NODES, (20, 50))
    assert_close(score(None), expected)
    assert_close(score(shared), expected[:, shared])
    assert_close(score(own.int()), expected.gather(1, own))
    assert score(shared[:0]).shape == score(own[:, :0]).shape == (20, 0)


def test_scores_depend_on_nothing_but_the_facts_and_the_query():
    graph, model = random_graph(nodes=700, size=3000), tight_model(eval_factor=2).eval()
    anchor, rel = random_queries(graph)
    random_state = torch.get_rng_state()
    together = model(graph, anchor, rel)
    assert torch.equal(torch.get_rng_state(), random_state)

    mixed = graph.triples[torch.randperm(4000) % 3000]  # In another order, and some twice.
    binding = model.bind(replace(graph, triples=mixed))
    assert torch.equal(binding.prepare(anchor, rel)(None), together)
    alone = [
        binding.prepare(*query)(None) for query in zip(anchor.split(1), rel.split(1), strict=True)
    ]
    assert_close(torch.cat(alone), together)


def test_scores_are_log_probabilities_of_missing_facts():
    graph, model = random_graph(), tight_model()
    rel = torch.arange(2 * RELATIONS)
    scores = model(graph, torch.zeros_like(rel), rel)
    facts = graph.triples.with_reverse(RELATIONS)
    known = facts[facts.head == 0]
    scores[known.rel, known.tail] = -torch.inf
    assert scores.exp().sum().item() == pytest.approx(1, abs=1e-4)


def test_evaluation_is_certain_of_the_facts_that_it_sees():
    graph, model = random_graph(nodes=30, size=200), tight_model().eval()
    facts, binding = graph.triples.with_reverse(RELATIONS), model.bind(graph)
    hidden = graph.triples[:50].with_reverse(RELATIONS)
    visible = facts[~facts.isin(hidden, 30)]
    is_fact = torch.zeros(30, 2 * RELATIONS, 30, dtype=torch.bool)
    is_fact[visible.head, visible.rel, visible.tail] = True

    with binding.graph.hiding(binding.graph.edge_ids(hidden).unique()):
        score, everyone = binding.prepare(facts.head, facts.rel), torch.arange(30)
        for candidates in None, everyone, everyone.expand(len(facts), -1):
            assert torch.equal(score(candidates) == 0, is_fact[facts.head, facts.rel])


def test_a_sample_stands_for_all_entities():
    graph = random_graph(nodes=5000, size=5000)
    graph.triples.head[:2000] %= 20
    index = path_graph.PathGraph(graph)
    totals = torch.stack([index.sample(512).log_weight.exp().sum() for _ in range(20)])
    assert totals.mean().item() == pytest.approx(5000, rel=0.02)


def grandparents(nodes):
    """Relation 2 is relation 0 and then 1. Half of its facts are left out, and returned."""
    start = torch.arange(nodes)
    first, second = torch.randperm(nodes), torch.randperm(nodes)
    steps = [
        Triples(start, torch.full_like(start, r), end) for r, end in enumerate([first, second])
    ]
    results = Triples(start, torch.full_like(start, 2), second[first])
    return MessageGraph(Triples.cat([*steps, results[::2]]), nodes, 3), results[1::2]


def test_a_users_loop_learns_a_rule_that_holds_for_unseen_entities():
    graph, asked = grandparents(60)
    model = PathNet(3, num_states=(8, 16))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        F.cross_entropy(model(graph, asked.head, asked.rel), asked.tail).backward()
        optimizer.step()
    other, asked = grandparents(300)
    assert (model(other, asked.head, asked.rel).argmax(1) == asked.tail).float().mean() > 0.95


def test_a_graph_without_facts_is_answered():
    graph = MessageGraph(Triples.cat([]), 5, RELATIONS)
    scores = tight_model()(graph, *random_queries(graph))
    assert scores.shape == (20, 5)
    assert scores.isfinite().all()


def test_a_nan_weight_surfaces():
    graph, model = random_graph(), tight_model()
    with torch.no_grad():
        model.layers[0].basis[:, :, -1] = torch.nan
    assert model(graph, graph.triples.head[:5], graph.triples.rel[:5]).isnan().all()


def test_reset_parameters_overwrites_all():
    model = PathNet(RELATIONS, num_node_types=2, feature_channels={1: 4})
    with torch.no_grad():
        for weight in model.parameters():
            weight.fill_(torch.nan)
    model.reset_parameters()
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_errors_say_what_was_expected():
    graph, model, ids = random_graph(), tight_model(), torch.tensor([0, 1])
    binding = model.bind(graph)
    for call, message in [
        (lambda: PathNet(3, num_states=()), "a positive number for each hop"),
        (lambda: PathNet(3, edge_budget=0), "'edge_budget' to be positive"),
        (lambda: model.bind(replace(graph, num_relations=4)), "a graph of 3 relations"),
        (lambda: model.bind(replace(graph, num_nodes=10)), r"'head' in the range \[0, 9\]"),
        (lambda: model.bind(replace(graph, node_type=torch.arange(NODES))), "'node_type' in"),
        (lambda: model.bind(replace(graph, node_type=ids * 0)), "a node type for each"),
        (lambda: model.bind(replace(graph, features={0: torch.ones(9, 2)})), "feature_channels"),
        (lambda: binding.prepare(ids + NODES, ids), "'anchor' in the range"),
        (lambda: binding.prepare(ids, ids - 1), "'rel' in the range"),
        (lambda: binding.prepare(ids, ids[:1]), "vectors of one length"),
        (lambda: binding.prepare(ids, ids)(ids + NODES), "'candidates' in the range"),
        (lambda: binding.prepare(ids, ids)(ids.expand(3, 2)), r"shape \[C\] or \[2, C\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
