from itertools import count

import pytest
import torch
from torch.testing import assert_close

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation import metrics
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.nn import Binding, LinkModel, Mixture
from pyg_relkg.nn.models.mixture.gate import MixGate
from pyg_relkg.training import mixing
from pyg_relkg.triples import Triples

SIZE = 1500


class Table(LinkModel, Binding):
    def __init__(self, table):
        super().__init__()
        self.table = table

    def bind(self, graph):
        return self

    def prepare(self, anchor, rel):
        rows = self.table[rel, anchor]
        return lambda c: rows.clone() if c is None else rows.gather(1, c.expand(len(rows), -1))


@pytest.fixture(scope="module")
def case():
    """Each part knows the answers of one relation, and is noise on the other."""
    torch.manual_seed(0)
    head = torch.arange(SIZE).repeat(2)
    facts = Triples(head, torch.arange(2).repeat_interleave(SIZE), torch.randint(SIZE, (2 * SIZE,)))
    facts = facts[facts.head != facts.tail]
    facts, tables = facts[torch.randperm(len(facts))], torch.randn(2, 4, SIZE, SIZE)
    edges = facts.with_reverse(2)
    tables[edges.rel % 2, edges.rel, edges.head, edges.tail] += 3.5
    names = {"entity": list(map(str, range(SIZE)))}
    return KnowledgeGraph(names, ["a", "b"], facts[:500], facts[500:2000], facts[2000:]), tables


def mrr(model, graph, split="test"):
    held_out = HeldOut(graph)
    return metrics(held_out.rank(held_out.bind(model), split))["mrr"]


def test_the_gate_learns_which_part_to_trust_for_each_relation(case, monkeypatch):
    monkeypatch.setattr(mixing, "best_of", lambda _: 0.5)  # All weights do alike here.
    graph, tables = case
    gated, plain = (Mixture(*map(Table, tables), gate=gate) for gate in (MixGate(2), None))
    for model in gated, plain:
        mixing.choose_mix(model, HeldOut(graph))
    assert mrr(gated, graph) > 0.95 * mrr(Table(tables[[0, 1, 0, 1], range(4)]), graph)
    assert mrr(gated, graph) > 1.5 * mrr(plain, graph)
    # The best scores stay where the plain sum has them, so relations can be compared.
    for rel in torch.arange(4).unsqueeze(1).expand(4, 300):
        tops = (
            HeldOut(graph).bind(m)(torch.arange(300), rel).topk(4).values for m in (gated, plain)
        )
        assert abs(float((next(tops) - next(tops)).mean())) < 1.5


def test_a_gate_that_does_not_gain_is_dropped(case, monkeypatch):
    graph, tables = case
    monkeypatch.setattr(mixing, "best_of", lambda _: 0.5)
    monkeypatch.setattr(mixing, "_fit_gate", lambda *_: (torch.zeros(4, 5), -torch.ones(3, 5)))
    model = Mixture(*map(Table, tables), gate=MixGate(2))
    mixing.choose_mix(model, HeldOut(graph))
    assert model.gate.is_zero and 0 < model.share < 1


def test_the_gate_does_not_flatter_the_validation_split(monkeypatch):
    """With many relations and scores that are noise, a gate can only learn its queries by heart."""
    monkeypatch.setattr(mixing, "best_of", lambda _: 0.5)
    falling = count(0, -1)
    monkeypatch.setattr(mixing.Contests, "merit", lambda *_: next(falling))  # So the gate stays.
    monkeypatch.setattr(mixing, "RIDGE", 0.1)
    facts = Triples(*(torch.randint(size, (6000,)) for size in (40, 300, 40))).unique(40)
    facts = facts[torch.randperm(len(facts))]
    names, relations = {"entity": list(map(str, range(40)))}, list(map(str, range(300)))
    graph = KnowledgeGraph(names, relations, facts[:1000], facts[1000:3000], facts[3000:])
    model = Mixture(*map(Table, torch.randn(2, 600, 40, 40)), gate=MixGate(300))
    mixing.choose_mix(model, HeldOut(graph))
    assert not model.gate.is_zero and mrr(model, graph, "val") < mrr(model, graph) + 0.015


def test_the_gate_is_its_formula_for_any_shape_of_candidates(case):
    graph, tables = case
    model = Mixture(*map(Table, tables), 0.25, MixGate(2))
    for table in model.gate.buffers():
        table.normal_()
    edges, counts = graph.train.with_reverse(2), torch.zeros(SIZE, 4)
    counts.index_put_((edges.head, edges.rel), torch.ones(len(edges)), accumulate=True)
    degree, bucket = counts.sum(1).log1p(), (counts.log2().ceil() + 1).clamp(min=0)

    anchor, rel, binding = edges.head[::100], edges.rel[::100], HeldOut(graph).bind(model)
    about = torch.stack([degree[anchor], bucket[anchor, rel], torch.ones(len(rel))], 1)
    factors = model.gate.by_relation[anchor % 4, rel]
    factors += torch.einsum("qa,qat->qt", about, model.gate.by_anchor[anchor % 4])
    terms = *tables[:, rel, anchor], degree, bucket[:, (rel + 2) % 4].T, 1
    factors[:, :2] += torch.tensor([0.75, 0.25])
    expected = sum(factors[:, [i]] * term for i, term in enumerate(terms))
    own = torch.randint(SIZE, (len(rel), 7))
    assert_close(binding(anchor, rel), expected)
    assert_close(binding(anchor, rel, own[0]), expected[:, own[0]])
    assert_close(binding(anchor, rel, own), expected.gather(1, own))
