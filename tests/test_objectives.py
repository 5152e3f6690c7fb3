from collections import Counter

import pytest
import torch
from torch.testing import assert_close

from pyg_relkg import objectives
from pyg_relkg.nn import DistMult, LinkPredictor
from pyg_relkg.objectives import LinkLoss, LinkObjective
from pyg_relkg.sampling import FilteredSampler, shared_negatives
from pyg_relkg.triples import Triples, TypeConstraint

from .nn import test_heads
from .test_evaluation import random_triples, rows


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


@pytest.mark.parametrize("counts, number", [([50], 10), ([50], 0), ([90, 3], 20), ([10**5], 8)])
def test_shared_negatives(counts, number):
    answers = torch.randint(50, (4, 30))
    for draw, batch in zip(shared_negatives(list(answers), counts, number), answers, strict=True):
        ids = draw.ids.tolist()
        assert ids == sorted(set(ids))
        assert draw.own.tolist() == [ids.index(a) if a in ids else -1 for a in batch.tolist()]
        assert draw.log_weight.exp().sum() == pytest.approx(sum(counts), rel=1e-5)


@test_heads.heads
@pytest.mark.parametrize("negatives", [0, 10])
def test_softmax_is_cross_entropy_in_both_directions(name, negatives, monkeypatch):
    monkeypatch.setattr(objectives, "SHARING_QUERIES", 7)
    draws = []
    monkeypatch.setattr(
        objectives, "shared_negatives", lambda *a: draws.extend(shared_negatives(*a)) or draws
    )
    head, triples = test_heads.make(name), random_triples(9, 11, 3)
    terms = LinkLoss(negatives=negatives, relation_weight=0.5)
    loss = LinkObjective(LinkPredictor(head), triples, terms, 9).loss(torch.arange(9))

    queries, weight = triples.with_reverse(3), torch.zeros(18, 11).double()
    for row in range(18):
        ids = draws[row // 7 if negatives else 0].ids
        weight[row, ids] = 11 / len(ids)
        weight[row, queries.tail[row]] = 1
    logits = head.score(queries.head, queries.rel) + weight.log()
    by_relation = head(triples.head[:, None], torch.arange(3), triples.tail[:, None])
    entropy = torch.nn.functional.cross_entropy
    expected = entropy(logits, queries.tail) + 0.5 * entropy(by_relation, triples.rel)
    assert_close(loss, expected, atol=1e-5, rtol=1e-5)
    gradients = (torch.autograd.grad(each, list(head.parameters())) for each in (loss, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("penalty, p", [("l2", 2), ("n3", 3)])
def test_penalty_is_a_mean_over_triples(penalty, p):
    head, triples = DistMult(11, 3, 4).double(), random_triples(9, 11, 3)
    without, with_it = (
        LinkObjective(LinkPredictor(head), triples, LinkLoss(penalty=penalty, penalty_weight=w), 9)
        for w in (0, 2)
    )
    factors = head.embed(triples.head), head.rel_emb(triples.rel), head.embed(triples.tail)
    expected = 2 * sum((factor.abs() ** p).sum() for factor in factors) / 9
    assert_close(with_it.loss(torch.arange(9)) - without.loss(torch.arange(9)), expected)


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
    objective = LinkObjective(model, triples, LinkLoss(loss, 5), 7, supervision, group)
    batches = objective.batches()
    predicted = supervision if fixed else torch.ones_like(group, dtype=torch.bool)
    assert sorted(torch.cat(batches).tolist()) == predicted.nonzero().flatten().tolist()
    for batch in batches:
        objective.loss(batch)
        hidden = supervision if fixed else torch.isin(group, group[batch])
        assert spy.seen == set(rows(triples[~hidden].with_reverse(3)))
