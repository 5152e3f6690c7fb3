"""TuckER and ConvE, which always learn their reverses and have batch normalisation."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pyg_relkg.nn import ConvE, LinkPredictor, TuckER
from tests.evaluation.test_ranking import random_triples
from tests.training.steps import loss_of, loss_terms, objective_for

N, R, D = 11, 3, 12
both = pytest.mark.parametrize("cls", [TuckER, ConvE])


def make(cls):
    head = cls(N, R, D, **({"relation_channels": 5} if cls is TuckER else {"num_filters": 2}))
    for name, weight in head.state_dict().items():
        if weight.is_floating_point():
            weight.uniform_(0.5, 2) if name.endswith("var") else weight.normal_()
    return head.double()


def normalise(norm, x):
    mean, var, weight, bias = (
        each.view(-1, *[1] * (x.dim() - 1))
        for each in (norm.running_mean, norm.running_var, norm.weight, norm.bias)
    )
    return (x - mean) / (var + 1e-5).sqrt() * weight + bias


def formula(head, h, r):
    table, rel = head.node_emb.weight, head.rel_emb.weight[r]
    if isinstance(head, TuckER):
        x = normalise(head.input_norm, table[h])
        query = torch.einsum("i,k,kij->j", x, rel, head.core.weight.view(-1, D, D))
        return table @ normalise(head.query_norm, query)
    image = normalise(head.input_norm, torch.cat([table[h, :D], rel]).view(1, 6, 4))
    maps = normalise(head.conv_norm, F.conv2d(image, head.conv.weight)).relu()
    query = normalise(head.query_norm, head.lin.weight @ maps.flatten()).relu()
    return table[:, :D] @ query + table[:, D]


@both
def test_every_mode_equals_the_formula(cls, layout):
    head, anchor, rel = make(cls).eval(), torch.randint(N, (8,)), torch.arange(8) % (2 * R)
    expected = torch.stack([formula(head, h, r) for h, r in zip(anchor, rel, strict=True)])
    own = torch.randint(N, (8, 5))
    assert_close(head.score(anchor, rel), expected)
    assert_close(head.score(anchor, rel, own[0]), expected[:, own[0]])
    assert_close(head.score(anchor, rel, own, head.embed()), expected.gather(1, own))
    scores = head.score(anchor, rel), expected
    assert_close(*(torch.autograd.grad(y.sin().sum(), list(head.parameters())) for y in scores))
    by_relation = head.score_relations(head.entities(anchor), head.entities(own[:, 0]))
    assert_close(by_relation, head(anchor[:, None], torch.arange(R), own[:, :1]))


@both
def test_the_statistics_come_only_from_real_queries(cls):
    found, triples = [], random_triples(30, N, R).unique(N)
    for weight in 0, 1:
        torch.manual_seed(1)
        model = LinkPredictor(make(cls))
        before = model.head.query_norm.running_mean.clone()
        objective = objective_for(model, triples, loss_terms(relation_weight=weight), 30)
        loss_of(objective, torch.arange(20)).backward()
        assert model.head.query_norm.training and not model.head.query_norm.running_mean.equal(
            before
        )
        found.append(dict(model.named_buffers()))
    assert_close(*found)


@both
def test_a_single_query_trains(cls):
    one = torch.zeros(1).long()
    assert make(cls).train().loss(one, one, one).isfinite()
