from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pyg_relkg import sampling
from pyg_relkg.nn import DistMult, LinkPredictor
from pyg_relkg.sampling import FilteredSampler, SharedSampler
from pyg_relkg.triples import Triples, TypeConstraint
from tests.evaluation.test_ranking import random_triples, rows
from tests.nn.kge import test_heads
from tests.training.steps import loss_of, loss_terms, objective_for


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("typed", [False, True])
def test_filtered_negatives_are_uniform_over_exactly_the_unknown(seed, typed):
    torch.manual_seed(seed)
    full = Triples(torch.zeros(4).long(), torch.zeros(4).long(), torch.arange(4))
    known = Triples.cat([random_triples(12, 4, 2), full])
    sampler = FilteredSampler(known, 4, TypeConstraint([2, 2], known) if typed else None)
    negatives, mask = sampler(known, 900)
    for (h, r, t), drawn, usable in zip(rows(known), negatives.tolist(), mask, strict=True):
        free = {
            c for c in range(4) if (h, r, c) not in rows(known) and (not typed or c // 2 == t // 2)
        }
        assert usable.all() == usable.any() == bool(free)
        if free:
            assert Counter(drawn) == pytest.approx(dict.fromkeys(free, 900 / len(free)), rel=0.2)


@pytest.mark.parametrize("counts, number", [([50], 10), ([50], 0), ([47, 3], 20), ([10**5], 8)])
def test_slices_hold_the_batch_and_each_query_once(counts, number, monkeypatch):
    monkeypatch.setattr(sampling, "SLICE_SIZE", 16)
    queries = random_triples(300, 20, 3).unique(20)
    batch = torch.randperm(len(queries))[:100].sort().values
    slices = SharedSampler(queries, counts, number)(batch)
    found = [Triples(s.anchor[s.row], s.rel[s.row], s.candidates[s.column]) for s in slices]
    assert rows(Triples.cat(found)) == rows(queries[batch])
    for part in slices:
        assert len(set(zip(part.anchor.tolist(), part.rel.tolist(), strict=True))) == len(part.rel)
        assert (part.candidates.diff() > 0).all() and len(part.row) <= 16


@pytest.mark.parametrize("counts", [[60], [55, 5]])
def test_each_entity_weighs_one_on_average(counts, monkeypatch):
    monkeypatch.setattr(sampling, "SLICE_SIZE", 40)
    queries = random_triples(900, 60, 4)
    queries = Triples(queries.head, queries.rel, queries.tail**2 // 60).unique(60)  # Skewed.
    sample, total = SharedSampler(queries, counts, 12), torch.zeros(60)
    for _ in range(400):
        for part in sample(torch.randperm(len(queries))[:120].sort().values):
            total[part.candidates] += part.log_weight.exp()
    assert_close(total / (400 * 3), torch.ones(60), atol=0.2, rtol=0)
    assert total.mean() / (400 * 3) == pytest.approx(1, abs=0.02)


@test_heads.heads
@pytest.mark.parametrize("negatives, anchor", [(0, True), (3, True), (3, False)])
def test_softmax_is_cross_entropy_in_both_directions(name, negatives, anchor, monkeypatch):
    monkeypatch.setattr(sampling, "SLICE_SIZE", 7)
    head, triples = test_heads.make(name), random_triples(30, 11, 3).unique(11)
    chosen = loss_terms(negatives=negatives, rival_anchor=anchor)
    objective = objective_for(LinkPredictor(head), triples, chosen, 30)
    slices, terms = objective.sampler.shared.draw(batch := torch.arange(2 * len(triples))), []
    objective.sampler.shared.draw = lambda *_: slices
    for part in slices.split():
        weight = torch.full((len(part.rel), 11), float(not negatives)).double()
        weight[:, part.candidates] = part.log_weight.exp().double()
        if anchor:
            weight[range(len(part.rel)), part.anchor] = 1
        weight[part.row, answer := part.candidates[part.column]] = 1
        logits = head.score(part.anchor, part.rel) + weight.log()
        terms.append(F.cross_entropy(logits[part.row], answer, reduction="none"))
    assert set(rows(objective.sampler.triples)) == set(rows(triples.with_reverse(3)))
    loss, expected = loss_of(objective, batch), torch.cat(terms).mean()
    assert_close(loss, expected, atol=1e-5, rtol=1e-5)
    gradients = (torch.autograd.grad(each, list(head.parameters())) for each in (loss, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def extra_term(head, triples, batch, **terms):
    model = LinkPredictor(head)
    without, with_it = (objective_for(model, triples, loss_terms(**t), 9) for t in ({}, terms))
    return loss_of(with_it, batch) - loss_of(without, batch)


@test_heads.heads
@pytest.mark.parametrize("reverse", [0, 1])
def test_relations_are_predicted_forwards(name, reverse):
    head, one = test_heads.make(name), Triples(*torch.tensor([[4], [1], [7]]))
    expected = F.cross_entropy(head(one.head, torch.arange(3), one.tail)[None], one.rel)
    found = extra_term(head, one, torch.tensor([reverse]), relation_weight=0.5)
    assert_close(found, 0.5 * expected)


@pytest.mark.parametrize("penalty, p", [("l2", 2), ("n3", 3), ("dura", 2)])
def test_penalty_is_a_mean_over_triples(penalty, p):
    head, triples = DistMult(5, 3, 4).double(), random_triples(20, 5, 3)
    h, r, t = head.embed(triples.head), head.rel_emb(triples.rel), head.embed(triples.tail)
    factors = [h, r, t] if penalty != "dura" else [f / 2**0.5 for f in (h, t, h * r, t * r)]
    expected = 2 * sum((factor.abs() ** p).sum() for factor in factors) / 20
    found = extra_term(head, triples, torch.arange(40), penalty=penalty, penalty_weight=2)
    assert_close(found, expected)


def test_an_epoch_asks_each_query_once():
    triples = random_triples(500, 11, 3).unique(11)
    objective = objective_for(LinkPredictor(DistMult(11, 3, 4)), triples, loss_terms(), 30)
    batches = objective.batches()
    assert len(batches) == len(objective) and max(map(len, batches)) <= 60
    assert sorted(rows(objective.sampler.triples[torch.cat(batches)])) == sorted(
        rows(triples.with_reverse(3))
    )


@pytest.mark.parametrize("loss", ["softmax", "bce"])
@pytest.mark.parametrize("fixed", [False, True])
def test_the_encoder_sees_all_but_the_supervision_edges(loss, fixed):
    class Spy(torch.nn.Module):
        def forward(self, x, edge_index, edge_type):
            self.seen = set(rows(Triples.from_edges(edge_index, edge_type)))
            return x

    triples, spy = random_triples(60, 11, 3).unique(11), Spy()
    group = torch.arange(len(triples)) // 2
    supervision = group % 3 == 0 if fixed else None
    model = LinkPredictor(DistMult(11, 3, 4), spy)
    objective = objective_for(model, triples, loss_terms(loss, 5), 7, supervision, group)
    batches = objective.batches()
    predicted = supervision if fixed else torch.ones_like(group, dtype=torch.bool)
    asked = objective.sampler.triples[torch.cat(batches)]
    assert sorted(rows(asked)) == sorted(rows(triples[predicted].with_reverse(3)))
    for batch in batches:
        loss_of(objective, batch)
        asked = objective.sampler.triples[batch]
        in_batch = triples.isin(asked, 11) | triples.flip(3).isin(asked, 11)
        hidden = supervision if fixed else torch.isin(group, group[in_batch])
        assert spy.seen == set(rows(triples[~hidden].with_reverse(3)))
