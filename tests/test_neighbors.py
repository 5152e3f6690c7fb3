from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg import neighbors
from pyg_relkg.datasets import Family
from pyg_relkg.neighbors import NeighborSampler
from pyg_relkg.nn import RGCN, ComplEx, DistMult, LinkPredictor, RelationalGNN, TransE
from pyg_relkg.recipes import resolving
from pyg_relkg.recipes.embedding import EmbeddingRecipe
from pyg_relkg.triples import Triples
from tests.evaluation.test_ranking import random_triples, rows
from tests.recipes.test_own_model import Gain
from tests.runs.test_classify import FACTS, LABELS
from tests.training.steps import graph_of, loss_of, loss_terms, objective_for

SMALL = Family(num_families=6)


def named(subgraph, layer):
    edges = subgraph.edges[layer]
    return rows(Triples(subgraph.nodes[edges.head], edges.rel, subgraph.nodes[edges.tail]))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("limit", [-1, 1, 3])
def test_each_node_and_relation_gets_its_share_of_the_visible_edges(seed, limit):
    torch.manual_seed(seed)
    triples = random_triples(200, 14, 2).unique(14)
    hidden = Triples.cat([triples[::3], triples[:4], random_triples(9, 14, 2)])
    visible = set(rows(triples.with_reverse(2))) - set(rows(hidden.with_reverse(2)))
    subgraph = NeighborSampler(triples, 15, 2)(torch.tensor([9, 14, 2]), [limit] * 2, hidden)
    assert subgraph.nodes[:3].tolist() == [9, 14, 2] and subgraph.sizes[-1] == 3
    assert len(subgraph.nodes.unique()) == len(subgraph.nodes) == subgraph.sizes[0]
    for layer, size in enumerate(subgraph.sizes[1:]):
        drawn, targets = named(subgraph, layer), subgraph.nodes[:size].tolist()
        assert set(drawn) <= visible and len(set(drawn)) == len(drawn)
        degree = Counter((t, r) for _, r, t in visible if t in targets)
        wanted = {pair: n if limit < 0 else min(n, limit) for pair, n in degree.items()}
        assert Counter((t, r) for _, r, t in drawn) == Counter(wanted)


def test_a_hubs_edges_are_equally_likely():
    star = Triples(torch.arange(1, 10), torch.zeros(9).long(), torch.zeros(9).long())
    sampler, seen = NeighborSampler(star, 10, 1), Counter()
    for _ in range(1000):
        seen.update(sampler(torch.tensor([0]), [3], star[[2, 8]]).nodes[1:].tolist())
    assert seen == pytest.approx(dict.fromkeys([1, 2, 4, 5, 6, 7, 8], 3000 / 7), rel=0.12)


def test_a_hub_draws_some_of_its_relations_and_is_right_on_average():
    source = torch.arange(1, 301)
    star = Triples(source, source % 100, torch.zeros_like(source))
    sampler, model = NeighborSampler(star, 301, 100), RGCN(1, 1, 1, 200, root_weight=False).eval()
    torch.nn.init.uniform_(model.convs[0].weight, 0, 2)
    x, hub, outs = torch.rand(301, 1), torch.tensor([0]), []
    for _ in range(300):
        subgraph = sampler(hub, [2], star[:20])
        assert len(subgraph.edges[0]) == 2 * len(subgraph.edges[0].rel.unique()) == 64
        outs.append(model.forward_sampled(x[subgraph.nodes], subgraph).item())
    expected = model(x, star[20:].edge_index, star[20:].rel)[0].item()
    assert sum(outs) / 300 == pytest.approx(expected, rel=0.02)
    assert len(sampler(hub, [13]).edges[0]) == len(sampler(hub, [-1]).edges[0]) == 300


def test_bad_input_is_named():
    sampler, model = NeighborSampler(random_triples(9, 5, 1), 5, 1), RGCN(2, 2, 2, 2)
    with pytest.raises(ValueError, match="distinct"):
        sampler(torch.tensor([1, 1]), [2])
    for wrong in 4, [0], [-2]:
        with pytest.raises(ValueError, match="num_neighbors"):
            sampler(torch.tensor([1]), wrong)
    with pytest.raises(ValueError, match="range"):
        sampler(torch.tensor([5]), [2])
    with pytest.raises(ValueError, match="one for each hop"):
        model.forward_sampled(torch.ones(5, 2), sampler(torch.arange(5), [2]))
    with pytest.raises(ValueError, match="eval"):
        model.inference(torch.ones(5, 2), sampler)


@pytest.mark.parametrize("options", [{}, {"num_bases": 2}, {"num_blocks": 2}, {"aggr": "max"}])
@pytest.mark.parametrize("layers, featureless", [(1, False), (3, False), (2, True)])
def test_all_neighbours_and_chunks_give_the_whole_graphs_output(
    options, layers, featureless, layout, monkeypatch
):
    monkeypatch.setattr(neighbors, "CHUNK_EDGES", 9)
    if featureless and "num_blocks" in options:
        options = {}
    triples, nodes = random_triples(70, 50, 3), torch.tensor([7, 59, 0, 31])
    triples = Triples(triples.head, triples.rel, triples.tail**3 // 2500)  # With hubs and repeats.
    model = RGCN(60 if featureless else 4, 4, layers, 6, residual=True, **options).double().eval()
    x = torch.arange(60) if featureless else torch.randn(60, 4).double()
    edges, sampler = triples.with_reverse(3), NeighborSampler(triples, 60, 3)
    whole, subgraph = model(x, edges.edge_index, edges.rel), sampler(nodes, [-1] * layers)
    sampled, pull = model.forward_sampled(x[subgraph.nodes], subgraph), torch.randn(4, 4).double()
    assert_close(sampled, whole[nodes])
    assert_close(
        *(torch.autograd.grad(y, list(model.parameters()), pull) for y in (sampled, whole[nodes]))
    )
    assert_close(model.inference(x, sampler), whole)
    for some in nodes.repeat(2), nodes[:0]:
        assert_close(model.inference(x, sampler, some), whole[some])


@pytest.mark.parametrize("head", [ComplEx, TransE])
@pytest.mark.parametrize("loss, fixed", [("softmax", False), ("softmax", True), ("bce", False)])
def test_a_step_with_all_neighbours_is_the_whole_graphs(head, loss, fixed):
    triples, head = random_triples(90, 70, 3).unique(70), head(70, 3, 4, sparse=True)
    width, group = head.entity_channels, torch.arange(len(triples)) // 2
    model = LinkPredictor(head, RGCN(width, width, 2, 6, residual=True), {9: torch.randn(20, 3)})
    terms = loss_terms(loss, 3, penalty_weight=0.1, relation_weight=0.3)
    found = []
    for limit in 0, -1:
        torch.manual_seed(1)
        supervision = group % 3 == 0 if fixed else None
        objective = objective_for(model, triples, terms, 6, supervision, group, limit)
        value = loss_of(objective, objective.batches()[0])
        found.append(
            [value, *(g.to_dense() for g in torch.autograd.grad(value, [*model.parameters()]))]
        )
    assert_close(*found)


def test_a_batchs_edges_their_twins_and_their_reverses_are_never_drawn(monkeypatch):
    triples = random_triples(120, 11, 3).unique(11)
    model = LinkPredictor(DistMult(11, 3, 4), RGCN(4, 4, 2, 6))
    group, drawn, encode = torch.arange(len(triples)) // 2, [], model.encode_sampled
    monkeypatch.setattr(model, "encode_sampled", lambda a: drawn.append(a) or encode(a))
    objective = objective_for(model, triples, loss_terms(), 15, None, group, num_neighbors=2)
    for batch in objective.batches():
        loss_of(objective, batch)
        asked = objective.sampler.triples[batch]
        in_batch = triples.isin(asked, 11) | triples.flip(3).isin(asked, 11)
        visible = rows(triples[~torch.isin(group, group[in_batch])].with_reverse(3))
        assert set() < {*named(drawn[-1], 0), *named(drawn[-1], 1)} <= set(visible)


def test_a_sampled_run_learns_and_is_judged_on_the_whole_graph(tmp_path, monkeypatch):
    options = {"epochs": 3, "hidden_channels": 16, "batch_size": 6, "num_neighbors": 1}
    run = relkg.train(SMALL, "rgcn-complex", tmp_path, **options)
    assert run.model.head.node_emb.sparse and run.metrics["test"]["mrr"] > 0.3  # Chance: 0.06.
    whole = run.embeddings()
    monkeypatch.setattr(neighbors, "CHUNK_EDGES", 50)
    monkeypatch.setattr(RelationalGNN, "forward", None)
    assert_close(relkg.load(tmp_path).embeddings(), whole)


def test_a_graph_that_does_not_fit_is_sampled(cli, monkeypatch):
    command = "train", "family", "--model=rgcn-distmult", "--epochs=1", "--batch-size=8"
    command += "--negatives=4", "--minutes=0.01"
    needs = []
    need = EmbeddingRecipe.need
    monkeypatch.setattr(EmbeddingRecipe, "need", lambda *a: needs.append(need(*a)) or needs[-1])
    assert "sampling" not in cli(*command, "--out=whole")[2]
    monkeypatch.setattr(resolving, "free_bytes", lambda *_: 4 * needs[0].floats - 1)
    code, _, said = cli(*command, "--out=sampled")
    assert code == 0 and "sampling neighbours, with --num-neighbors 4" in said
    assert [relkg.load(out).settings.num_neighbors for out in ("whole", "sampled")] == [0, 4]
    code, _, said = cli(*command, "--num-neighbors=0")
    assert code == 1 and "set --num-neighbors" in said


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_an_encoder_with_a_hook_or_another_flow_runs_whole(flow, monkeypatch):
    triples, encoder = random_triples(90, 70, 3), RGCN(4, 4, 1, 6, flow=flow)
    if flow == "source_to_target":
        encoder.register_forward_hook(lambda module, inputs, out: out.tanh())
    model = LinkPredictor(DistMult(70, 3, 4), encoder).eval()
    expected = model.encode(graph_of(model, triples))
    monkeypatch.setattr(neighbors, "CHUNK_EDGES", 20)
    with torch.no_grad():
        assert_close(model.encode(graph_of(model, triples)), expected)
    with pytest.raises(ValueError, match="no hooks and the default flow"):
        model.hops(2)


def test_another_encoder_is_not_sampled():
    def factory(num_nodes, num_relations):
        return LinkPredictor(DistMult(num_nodes, num_relations, 4), Gain(4, 4))

    with pytest.raises(ValueError, match="a built-in encoder"):
        relkg.train(SMALL, factory, num_neighbors=2)


@pytest.mark.parametrize("options", [{}, {"embedding_channels": 32}])
def test_a_sampled_classifier_learns_and_opens(options, tmp_path):
    run = relkg.classify(FACTS, LABELS, out=tmp_path, num_neighbors=2, batch_size=40, **options)
    assert run.evaluate()["accuracy"] == 1
    assert relkg.load(tmp_path).predict().equals(run.predict())


def test_a_classifier_with_all_neighbours_is_the_whole_graphs():
    whole, sampled = (
        relkg.classify(FACTS, LABELS, epochs=3, num_neighbors=n).model for n in (0, 1000)
    )
    assert_close(whole.state_dict(), sampled.state_dict())


def test_a_classifier_that_does_not_fit_is_sampled(monkeypatch):
    facts = [(f"p{i}", f"r{i % 40}", f"p{i * 7 % 120}") for i in range(120)] + FACTS
    monkeypatch.setattr(resolving, "free_bytes", lambda *_: 1_500_000)
    assert relkg.classify(facts, LABELS, epochs=1).settings.num_neighbors == 4
