"""The kernels of a hop against their definitions in plain PyTorch."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.ops.basic import pointers
from pyg_relkg.ops.paths import chains, counts, hop, update, update_kernel, votes, walk
from pyg_relkg.triples import Triples

NODES, RELATIONS, QUERIES, WIDTH, PROFILE = 300, 4, 7, 32, 64
KINDS = walk.NUM_ROLES * walk.NUM_BUCKETS**2


@pytest.fixture(params=["alone", "torch's threads", "Python's threads"])
def threads(request, monkeypatch):
    if request.param == "Python's threads":
        monkeypatch.setattr("pyg_relkg.ops.cpu.threads._OPENMP_PARALLEL", None)
    before, count = torch.get_num_threads(), 1 if request.param == "alone" else 3
    torch.set_num_threads(count)
    yield count
    torch.set_num_threads(before)


@pytest.fixture
def graph():
    """Entity 0 is a hub, the last has no edge, and a tenth of the facts are hidden."""
    head, tail = torch.randint(NODES - 1, (2, 1500))
    head[:200] = 0
    triples = Triples(head, torch.randint(RELATIONS, (1500,)), tail)
    graph = PathGraph(MessageGraph(triples, NODES, RELATIONS))
    with graph.hiding(graph.edge_ids(triples[::10].with_reverse(RELATIONS)).unique()):
        yield graph


def walk_twice(graph, follow=walk.follow, budget=90, cap=5):
    """The second hop's edges, from every other entity that the first has reached."""
    anchor = torch.tensor([0, NODES - 1, 1, 2, 3, 4, 4])
    rel = torch.arange(QUERIES)
    bucket = walk.row_buckets(graph.adjacency, anchor, graph.reverse(rel))
    reach = walk.Reach(anchor.int()[:, None], bucket[:, None], torch.ones_like(anchor))
    for _ in range(2):
        sends = (reach.node < NODES) & (torch.arange(reach.node.size(1)) % 2 == 0)
        states, before = hop.States(*sends.nonzero(as_tuple=True)), reach
        node = reach.node[states].long()
        senders = walk.Senders(pointers(states.query, QUERIES), torch.arange(len(node)), node)
        each = walk.fanout(graph.adjacency, node, cap)
        count = torch.zeros_like(anchor).index_add(0, states.query, each).clamp(max=budget)
        edges, reach = follow(graph.adjacency, reach, senders, rel, graph.reverse(rel), count, cap)
    return edges, before, reach, states


ASKED = torch.arange(QUERIES) % 3
SLOTS = chains.Slots(
    torch.tensor(
        [[1, 3, 0, 0, 2, 4, 0, 0], [0, 1, 0, 0, 0, 2, 0, 0], [3, 0, 2, 0, 4, 0, 1, 0]]
    ).byte(),
    torch.tensor([0, 5, 8]),
)


def send(x, basis, mix, by_slot, *others, form=hop.hop):
    return form(x, hop.Weights(basis, mix, by_slot, SLOTS, ASKED), *others)


send.__wrapped__ = partial(send, form=hop.hop.__wrapped__)


def hop_arguments(graph, rank=3, by_gate=4, by_score=6):
    edges, _, reach, states = walk_twice(graph)
    shapes = [
        (len(states.query), WIDTH),
        (2 * RELATIONS, rank, WIDTH),
        (QUERIES, rank),
        (13, WIDTH),
        (KINDS, WIDTH),
        (QUERIES, WIDTH),
        (QUERIES, WIDTH),
        reach.node.shape,
    ]
    return [torch.randn(shape) for shape in shapes], [edges, reach.size, states, by_gate, by_score]


def assert_as_defined(function, weights, others):
    """Compares outputs and gradients. As in training, most scores get no gradient."""
    results = []
    for form, dtype in (function, torch.float32), (function.__wrapped__, torch.float64):
        inputs = [weight.to(dtype, copy=True).requires_grad_() for weight in weights]
        outputs = form(*inputs, *others)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        torch.manual_seed(1)
        floats = [out for out in outputs if getattr(out, "requires_grad", False)]
        upstream = [torch.randn(out.shape) * (torch.rand(out.shape) < 0.4) for out in floats]
        results.append((outputs, torch.autograd.grad(floats, inputs, upstream)))
    torch.testing.assert_close(*results, check_dtype=False, rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize(("budget", "cap"), [(90, 5), (10_000, 10_000), (1, 1)])
def test_the_walk_is_as_defined(graph, threads, budget, cap):
    found = walk_twice(graph, walk.follow, budget, cap)
    expected = walk_twice(graph, walk.follow.__wrapped__, budget, cap)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert found[0].ptr.diff().max() <= budget


def test_the_lookups_are_as_defined(graph, threads):
    reach, nodes = walk_twice(graph)[2], torch.arange(NODES)
    each = nodes.expand(QUERIES, -1)
    keys, start = torch.arange(0, NODES, 3), 10 * torch.arange(QUERIES)
    for function, arguments in [
        (walk.fanout, (graph.adjacency, nodes, 3)),
        (walk.locate, (reach, each)),
        (walk.contains, (keys, start, start // 2, each.contiguous())),
    ]:
        found = function(*arguments)
        assert torch.equal(found, function.__wrapped__(*arguments))
        assert len(found.unique()) > 1


def test_starting_scores_are_as_defined(graph, threads):
    _, before, reach, _ = walk_twice(graph)
    shapes = before.node.shape, (QUERIES, PROFILE), (QUERIES, walk.NUM_BUCKETS), (50, PROFILE)
    weights = [torch.randn(shape) for shape in shapes]
    assert_as_defined(hop.score_arrivals, weights, [reach.node % 50, reach, before.size])


@pytest.mark.parametrize("options", [(3, 4, 6), (0, 0, 5), (1, 5, 0), (2, 500, 500)])
def test_the_hop_is_as_defined(graph, threads, options):
    assert_as_defined(send, *hop_arguments(graph, *options))


def test_embedded_counts_are_as_defined(graph, threads):
    count = graph.adjacency.row_count * 20  # Some are beyond the kernel's table of logarithms.
    others = graph.adjacency, count, torch.tensor([5, 0, NODES - 1, 5, *range(100, 150)])
    assert_as_defined(counts.embed_counts, [torch.randn(2 * RELATIONS, 2, PROFILE)], others)


def test_votes_are_as_defined(graph, threads):
    adjacency = graph.adjacency._replace(row_count=graph.adjacency.row_count * 20)
    weights = [torch.randn(13, 16), torch.randn(3, votes.NUM_TERMS, 16) / 4, torch.randn(3, 16)]
    node = torch.randint(NODES, (QUERIES, 400))
    node[:, 1:3] = torch.tensor([0, NODES - 1])
    others = adjacency, SLOTS, torch.arange(400) % 3, node[0]
    assert_as_defined(votes.sum_votes, weights[:2], others)
    for columns in 400, 9:  # Threads share long rows, and take turns at short ones.
        stop = columns - torch.arange(QUERIES)
        entities = votes.Entities(ASKED, node[:, :columns], ASKED, stop)
        assert_as_defined(votes.score_votes, weights, [adjacency, SLOTS, entities])


def test_grades_are_as_defined(graph, threads):
    edges, _, reach, states = walk_twice(graph)
    tag, steps = torch.randint(6, states.query.shape).byte(), torch.randint(9, (3, 6, 5, 2)).byte()
    arguments = edges, tag, ASKED, SLOTS.of_relation, steps, reach.node.size(1)
    found = chains.grade_edges(*arguments)
    torch.testing.assert_close(found, chains.grade_edges.__wrapped__(*arguments), rtol=0, atol=0)


def test_the_update_is_as_defined(threads):
    lengths = 130, 200, 2 * WIDTH, 2, 200, 9, 9
    weights = [torch.randn(length, WIDTH) for length in lengths]
    assert_as_defined(update.update, weights, [torch.randint(9, (2, 200))])


def test_a_wide_update_compiles_nothing(monkeypatch):
    monkeypatch.setattr(update_kernel, "launch", None)
    weights = [torch.randn(length, 80) for length in (13, 20, 160, 2, 20, 9, 9)]
    assert_as_defined(update.update, weights, [torch.randint(9, (2, 20))])


def test_of_equal_entities_the_first_reached_get_states(graph):
    weights, others = hop_arguments(graph, by_gate=1, by_score=2)
    for form in send, send.__wrapped__:
        states = form(*map(torch.zeros_like, weights), *others)[3]
        new = slice(len(weights[0]), None)
        assert states.column[new][states.query[new] == 0].tolist() == [1, 3, 5]


def test_equal_messages_share_one_gradient(graph):
    weights, others = hop_arguments(graph)
    totals = []
    for form in send, send.__wrapped__:
        x, *rest = map(torch.ones_like, weights)
        totals.append(torch.autograd.grad(form(x.requires_grad_(), *rest, *others)[0].sum(), x)[0])
    torch.testing.assert_close(totals[0].sum(0), totals[1].sum(0))


@pytest.mark.parametrize("channel", [0, WIDTH - 1])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_what_is_not_finite_surfaces(graph, channel, value):
    (x, *weights), others = hop_arguments(graph)
    x[:, channel] = value
    score = send(x.requires_grad_(), *weights, *others)[0]
    assert torch.equal(score.isnan(), send.__wrapped__(x, *weights, *others)[0].isnan())
    score.sum().backward()
    assert score.isnan().any()
    assert x.grad.shape == x.shape


def test_the_thread_count_stays_and_results_repeat(graph, threads):
    weights, others = hop_arguments(graph)

    def gradients(_):
        inputs = [weight.clone().requires_grad_() for weight in weights]
        return torch.autograd.grad(send(*inputs, *others)[0].square().sum(), inputs)

    first = gradients(0)
    assert torch.get_num_threads() == threads
    with ThreadPoolExecutor(3) as pool:
        for again in pool.map(gradients, range(6)):
            torch.testing.assert_close(again, first, rtol=0, atol=0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_kernels_run_after_a_fork(graph, threads):
    weights, others = hop_arguments(graph)
    expected = send(*weights, *others)[0]

    def child():
        torch.set_num_threads(1)  # As a loader's worker does, for the sake of torch's own threads.
        assert torch.equal(send(*weights, *others)[0], expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


WITHOUT_CACHE = """
import sys, torch
from pyg_relkg.nn.models.paths.net import PathNet
from pyg_relkg.ops.paths import walk
assert "pyg_relkg.ops.cpu.jit" not in sys.modules

from numba.core import caching
caching._CacheLocator.ensure_cache_path = lambda self: open("")  # No folder can be written.
torch.set_num_threads(1)
reach = walk.Reach(torch.tensor([[7, 5]]).int(), torch.zeros(1, 2), torch.tensor([2]))
for _ in range(2):
    print(walk.locate(reach, torch.tensor([[5, 6]])).tolist(), torch.get_num_threads())
"""


def test_kernels_load_late_and_need_no_cache():
    done = subprocess.run([sys.executable, "-c", WITHOUT_CACHE], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[[1, -1]] 1"] * 2, done.stderr
    assert done.stderr.count("Compiling") == 1
    assert "NUMBA_CACHE_DIR" in done.stderr
