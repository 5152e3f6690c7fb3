import copy
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pyg_relkg._utils.distributed import World
from pyg_relkg.config.settings import Schedule
from pyg_relkg.evaluation import rank_triples
from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.paths.net import PathNet
from pyg_relkg.training.paths import objective as path_objective
from pyg_relkg.training.paths.objective import PathObjective
from pyg_relkg.training.paths.optimizer import PathOptimizer
from pyg_relkg.training.trainer import Stage, Trainer
from pyg_relkg.triples import Triples, TypeConstraint
from tests.nn.models.test_path_net import assert_close, grandparents, random_graph, tight_model


def trainer_for(objective, epochs=1):
    optimizer = PathOptimizer(objective.model, lr=0.02)
    schedule = Schedule(epochs, validate_every=1, decay=0.5, average=0)
    return Trainer(Stage(objective.model, objective, optimizer, schedule), seed=0)


def train(model, graph, steps, batch_size=32, **options):
    objective = PathObjective(model, graph, batch_size, steps * batch_size, **options)
    trainer_for(objective).fit()
    return model


def mrr(model, graph, triples, sides=("tail", "head")):
    binding, known = model.bind(graph), Triples.cat([graph.triples, triples])
    sizes = graph.num_nodes, graph.num_relations
    ranks = rank_triples(
        lambda *query: binding.prepare(*query)(None), triples, *sizes, known, sides
    )
    return (1 / ranks["rank"]).mean()


def loss_and_gradients(objective, draw):
    loss = objective.loss(draw)
    weights = list(objective.model.parameters())
    return loss, torch.autograd.grad(loss, weights, materialize_grads=True)


def pair_of(triples):
    return triples.head.minimum(triples.tail) * 10_000 + triples.head.maximum(triples.tail)


@pytest.mark.parametrize("lazy, counts", [(False, False), (True, False), (True, True)])
def test_hidden_edges_leave_no_trace(lazy, counts):
    graph, model = random_graph(nodes=60, size=700), tight_model(counts=counts)
    objective = PathObjective(model, graph, 32, 32, group=pair_of(graph.triples))
    draw, index = objective.draw(32), objective.graph
    before = copy.deepcopy(index.adjacency)
    rest = graph.triples[~graph.triples.isin(index.edges(draw.hidden), 60)]

    def scores(index):
        found = model.propagate(model.view(index, draw.counter, lazy), draw.anchor, draw.rel)
        return found.scores(torch.arange(60).expand(32, -1)), found.queries.log_rel

    with index.hiding(draw.hidden):
        while_hidden = scores(index)
    assert_close(while_hidden, scores(model.index(replace(graph, triples=rest))))
    torch.testing.assert_close(index.adjacency, before, rtol=0, atol=0)


def test_a_draw_hides_the_groups_of_its_answers_and_asks_only_what_it_may():
    graph = random_graph(nodes=30, size=1200)
    triples, asked = graph.triples, graph.triples.rel == 1
    objective = PathObjective(tight_model(), graph, 16, 16, group=pair_of(triples), targets=asked)
    draw = objective.draw(16)
    query, place = draw.weight.nonzero(as_tuple=True)
    answers = Triples(draw.anchor[query], draw.rel[query, 0], draw.answer[query, place])
    assert len(answers) > 16
    assert answers.isin(triples[asked].with_reverse(3), 30).all()
    assert_close(draw.weight.sum(1), torch.ones(16))
    expected = triples[torch.isin(pair_of(triples), pair_of(answers))].with_reverse(3)
    assert torch.equal(draw.hidden.sort().values, objective.graph.edge_ids(expected).unique())


def test_no_answer_is_in_the_counts_that_its_step_reads():
    graph = random_graph(nodes=30, size=1200)
    objective = PathObjective(tight_model(counts=True), graph, 16, 1000, pair_of(graph.triples))
    asked = set()
    for _ in range(90):
        draw = objective.draw(16)
        answers = Triples.of_queries(draw.anchor, draw.rel[:, 0], draw.answer)
        counted = draw.counter.graph
        assert not counted.has(objective.graph.edges(draw.hidden)).any()
        assert objective.graph.has(answers).all() and not counted.has(answers).any()
        assert 0.8 < counted.has(graph.triples).float().mean() < 0.97
        asked.add(draw.counter)
    assert len(asked) == 10


@pytest.mark.parametrize("counts", [False, True])
def test_the_negatives_are_all_entities_but_the_answers(counts):
    graph, model = random_graph(), tight_model(counts=counts)
    index, (anchor, rel, _) = model.index(graph), graph.triples[:20].stack()
    found = model.propagate(model.bind(graph).view, anchor, rel)
    nodes = torch.arange(graph.num_nodes).expand(20, -1)
    pairs = Triples(anchor.repeat_interleave(200), rel.repeat_interleave(200), nodes.flatten())
    is_answer = pairs.isin(graph.triples, 200).view(20, -1)
    for terms, scores in zip(
        found.negatives(index.sample(200))[1], found.scores(nodes), strict=True
    ):
        assert_close(terms.logsumexp(1), scores.masked_fill(is_answer, -torch.inf).logsumexp(1))


@pytest.mark.parametrize("counts", [False, True])
def test_the_loss_draws_nothing_and_lazy_profiles_change_nothing(counts, monkeypatch):
    objective = PathObjective(tight_model(counts=counts), random_graph(), 16, 16, negatives=32)
    draw, random_state = objective.draw(16), torch.get_rng_state()
    expected = loss_and_gradients(objective, draw)
    assert torch.equal(torch.get_rng_state(), random_state)
    monkeypatch.setattr(path_objective, "LAZY_FROM", 0)
    assert_close(loss_and_gradients(objective, draw), expected)


def test_the_shares_of_ranks_add_up():
    objective = PathObjective(tight_model(counts=True), random_graph(), 5, 5, negatives=32)
    draw = objective.draw(5)
    whole, shares = loss_and_gradients(objective, draw), []
    for rank in range(3):
        objective.world = World(rank, 3)
        shares.append(tree_leaves(loss_and_gradients(objective, draw)))
    assert_close([sum(parts) for parts in zip(*shares, strict=True)], tree_leaves(whole))
    objective.world = World(5, 6)
    assert objective.draw(5) is None


def test_a_resumed_run_repeats_an_unbroken_one():
    graph, states = random_graph(), []
    models = tight_model(counts=True), tight_model(counts=True)
    first, second = (trainer_for(PathObjective(model, graph, 16, 32), 2) for model in models)
    first.fit(lambda record: states.append(copy.deepcopy(first.state())))
    second.restore(states[0])
    second.fit()
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)


def test_nothing_is_learned_from_a_random_graph():
    """Half of the triples are never asked in training: a leak helps there, and memory does not."""
    graph, asked = random_graph(nodes=500, size=5000), torch.arange(5000) % 2 == 0
    model = train(PathNet(3, num_states=(16, 32), edge_budget=200), graph, steps=100, targets=asked)
    objective, ranks = PathObjective(model, graph, 64, 64, targets=~asked), []
    for _ in range(10):
        draw = objective.draw(64)
        with objective.graph.hiding(draw.hidden), torch.no_grad():
            found = model.propagate(model.view(objective.graph, None), draw.anchor, draw.rel)
            scores = found.scores(torch.arange(500).expand(64, -1)).final
        own = scores.gather(1, draw.answer[:, :1])
        ranks.append((scores > own).sum(1) + ((scores == own).sum(1) + 1) / 2)
    chance = (1 / torch.arange(1, 501)).mean()
    assert (1 / torch.cat(ranks)).mean() < 1.6 * chance  # Three standard errors above it.


def test_a_planted_rule_answers_entity_and_relation_queries_on_unseen_entities():
    graph, missing = grandparents(300)
    graph = replace(graph, triples=Triples.cat([graph.triples, missing]))
    model = train(PathNet(3, num_states=(8, 16)), graph, steps=60)
    other, missing = grandparents(200)
    assert mrr(model, other, missing) > 0.95
    binding, tail = model.bind(other), missing.tail.unsqueeze(1)
    scores = [binding.prepare(missing.head, torch.full((100,), r))(tail) for r in range(3)]
    assert (torch.cat(scores, 1).argmax(1) == 2).float().mean() > 0.95


@pytest.mark.parametrize("given", ["types", "features"])
def test_types_and_features_tell_what_no_edge_does(given):
    """Each entity of the first half is linked to one of its own class in the second."""
    kind, head = torch.arange(400) % 20, torch.arange(200)
    triples = Triples(head, torch.zeros_like(head), head + 200)
    plain = MessageGraph(triples[:160], 400, 1)
    if given == "types":
        graph, options = replace(plain, node_type=kind), {"num_node_types": 20}
    else:
        features = 100 + 10 * torch.eye(20)[kind] + 0.1 * torch.randn(400, 20)
        graph, options = replace(plain, features={0: features}), {"feature_channels": {0: 20}}
    informed = train(PathNet(1, num_states=(4,), **options), graph, steps=80, batch_size=16)
    blind = train(PathNet(1, num_states=(4,)), plain, steps=20, batch_size=16)
    assert mrr(informed, graph, triples[160:]) > 0.4 > 0.1 > mrr(blind, plain, triples[160:])


def test_entities_of_an_unfit_type_are_no_negatives():
    head, tail = torch.randint(10, (2, 40))
    graph = MessageGraph(Triples(head, torch.zeros_like(head), tail + 10), 500, 1)
    types = TypeConstraint([10, 10, 480], graph.triples.with_reverse(1))
    model = PathNet(1, num_states=(4,))
    free, typed = (PathObjective(model, graph, 8, 8, types=each) for each in (None, types))
    draw = free.draw(8)
    assert typed.loss(draw) < free.loss(draw) - 2


@pytest.mark.parametrize("shape", ["one fact", "hub", "loops", "20,000 relations"])
def test_odd_graphs_train_and_answer(shape):
    ids = torch.arange(20_000)
    zeros = torch.zeros_like(ids)
    graph = {
        "one fact": MessageGraph(Triples(ids, zeros, ids + 1)[:1], 3, 1),
        "hub": MessageGraph(Triples(zeros, zeros, ids + 1), 20_002, 1),
        "loops": MessageGraph(Triples(ids, zeros, ids)[:5], 6, 1),
        "20,000 relations": MessageGraph(Triples(ids % 97, ids, ids % 1009), 1010, 20_000),
    }[shape]
    model = train(PathNet(graph.num_relations, edge_budget=500), graph, steps=2, batch_size=8)
    anchor = torch.tensor([0, 1, graph.num_nodes - 1])  # The last has no edge.
    assert model(graph, anchor, torch.tensor([0, graph.num_relations, 0])).isfinite().all()


class LargestTensor(TorchDispatchMode):
    """Notes the most elements of any tensor that an operation creates."""

    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not (function.is_view or function._schema.is_mutable):
            tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
            self.size = max([self.size, *(tensor.numel() for tensor in tensors)])
        return result


def test_a_step_on_a_large_graph_makes_no_tensor_as_long_as_its_entities():
    graph = random_graph(nodes=200_000, size=400_000)
    graph.triples.head[:250_000], graph.triples.rel[:250_000] = 0, 0
    graph.triples.tail[:200_000] = torch.arange(200_000)  # One query has all as its answers.
    objective = PathObjective(tight_model(), graph, 8, 8, negatives=256)
    with LargestTensor() as largest:
        objective.loss(objective.draw(8)).backward()
    assert 0 < largest.size < 100_000


def test_it_needs_a_triple_to_predict():
    with pytest.raises(ValueError, match="at least one triple to predict"):
        PathObjective(
            tight_model(), random_graph(), 8, 8, targets=torch.zeros(600, dtype=torch.bool)
        )
