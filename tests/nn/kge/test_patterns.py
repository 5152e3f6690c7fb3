"""The table of docs/heads.md: each "can" is built, and each "cannot" is forced."""

import math

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg.config import models
from pyg_relkg.data.vocabulary import Vocabulary
from pyg_relkg.datasets import Family
from pyg_relkg.nn import RESCAL, ComplEx, ConvE, DistMult, PairRE, RotatE, TransE, TransR, TuckER

CLASSES = {c.__name__.lower(): c for c in (TransE, TransR, DistMult, ComplEx, RotatE, RESCAL)}
# The true (head, tail) pairs of each relation, among three entities. All others are false, but
# for loops, which DistMult and TransR cannot rule out.
FACTS = {
    "symmetry": [{(0, 1), (1, 0)}],
    "antisymmetry": [{(0, 1), (1, 2)}],
    "inversion": [{(0, 1), (1, 2)}, {(1, 0), (2, 1)}],
    "composition": [{(0, 1), (1, 2)}, {(0, 1), (1, 2)}, {(0, 2)}],
    "1-to-N": [{(0, 1), (0, 2)}],
}
STEPS = {"antisymmetry": [1], "inversion": [1, -1], "composition": [1, 1, 2]}


def make(name, nodes, relations, width):
    options = {"normalize": False, "p_norm": 2} if name == "transe" else {}
    return CLASSES[name](nodes, relations, width, **options).double().requires_grad_(False)


def construct(name, pattern):
    facts = FACTS[pattern]
    model = make(name, 3, len(facts), 3 if name == "rescal" else 2)
    weights = {
        key.removesuffix(".weight"): value.zero_() for key, value in model.state_dict().items()
    }
    node, rel = weights["node_emb"], weights["rel_emb"]
    if name == "rescal":  # One-hot entities, and the adjacency matrix.
        node += torch.eye(3)
        for r, pairs in enumerate(facts):
            rel[r, [3 * h + t for h, t in pairs]] = 1
    elif name == "distmult":
        node[:, 0] = torch.tensor([1.0, -1, 0] if pattern == "symmetry" else [1.0, -1, -1])
        rel[0, 0] = -1
    elif name in ("transe", "transr"):  # Points on a line; TransR's projection drops the rest.
        places = {"symmetry": [0.0, 0, 5], "1-to-N": [0.0, 1, 1]}.get(pattern, [0.0, 1, 2])
        node[:, 0] = torch.tensor(places)
        rel[:, 0] = torch.tensor(STEPS.get(pattern, [float(pattern == "1-to-N")]))
        if name == "transr":
            node[:, 1], weights["proj_emb"][:, 0] = torch.arange(3), 1
    else:  # Points on a circle.
        places = {"symmetry": [0, math.pi, 1], "1-to-N": [0, 1.0, 1]}.get(pattern, [0, 1.0, 2])
        turns = torch.tensor(STEPS.get(pattern, [places[1]]))
        node[:, 0], weights["node_emb_im"][:, 0] = (
            torch.tensor(places).cos(),
            torch.tensor(places).sin(),
        )
        if name == "rotate":
            rel[:, 0] = turns
        else:
            rel[:, 0], weights["rel_emb_im"][:, 0] = turns.cos(), turns.sin()
    if name in ("distmult", "complex"):  # A coordinate that the relation ignores keeps them apart.
        node[:, 1] = torch.arange(3)
    return model


@pytest.mark.parametrize(
    "name, pattern",
    [(n, p) for n in CLASSES for p in FACTS if p not in models.HEADS[n].cannot_express],
)
def test_can(name, pattern):
    model = construct(name, pattern)
    assert torch.pdist(model.embed()).min() > 0.5
    for r, pairs in enumerate(FACTS[pattern]):
        scores = model.score(torch.arange(3), torch.full((3,), r))
        false = {(h, t) for h in range(3) for t in range(3) if h != t} - pairs
        if name == "distmult" and pattern == "1-to-N":
            false -= {(t, h) for h, t in pairs}
        assert min(scores[pair] for pair in pairs) > max(scores[pair] for pair in false) + 0.1


def everything(model, r):
    return model.score(torch.arange(model.num_nodes), torch.full((model.num_nodes,), r))


def test_distmult_scores_both_directions_alike():
    """So no antisymmetry, and no inverse other than the relation itself."""
    scores = everything(make("distmult", 6, 1, 4), 0)
    assert_close(scores, scores.T)


@pytest.mark.parametrize("name", ["distmult", "complex"])
def test_diagonal_heads_compose_in_either_order_alike(name):
    """Mother's father would be father's mother."""
    model, first, second = make(name, 6, 2, 4), torch.zeros(6).long(), torch.ones(6).long()
    x = model.embed()
    assert_close(
        model.query(model.query(x, first), second), model.query(model.query(x, second), first)
    )


def test_transe_pays_for_symmetry_with_the_length_of_the_relation():
    model = make("transe", 20, 1, 4)
    scores = everything(model, 0)
    assert (-(scores + scores.T) >= 2 * model.rel_emb.weight.norm() - 1e-9).all()


@pytest.mark.parametrize("name", ["transe", "rotate"])
def test_two_tails_of_one_head_must_be_as_close_as_their_errors(name):
    model = make(name, 20, 1, 4)
    error = model.offset - everything(model, 0)[0]
    assert (error[:, None] + error >= torch.cdist(model.embed(), model.embed()) - 1e-6).all()


@pytest.mark.parametrize("cls", [TuckER, ConvE, PairRE])
@pytest.mark.parametrize("pattern", FACTS)
def test_training_finds_weights_for_every_pattern(cls, pattern):
    facts = FACTS[pattern]
    model, (h, t) = cls(3, len(facts), 12).eval(), (1 - torch.eye(3)).nonzero().T
    is_true = torch.tensor(
        [[p in pairs for p in zip(h.tolist(), t.tolist(), strict=True)] for pairs in facts]
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(300):
        scores = model(h, torch.arange(len(facts)).unsqueeze(1), t)
        gaps = scores[is_true].unsqueeze(1) - scores[~is_true]
        if gaps.min() > 0.1:
            break
        optimizer.zero_grad()
        (-gaps).exp().sum().backward()
        optimizer.step()
    assert gaps.min() > 0.1


def test_transr_ranks_a_spouse_right_after_the_anchor():
    options = {"learn_reverse": False, "hidden_channels": 32, "epochs": 20}
    run = relkg.train(Family(num_families=12), "transr", **options)
    ranks = pd.concat([run.ranks("val"), run.ranks("test")])
    marriages = ranks.query("relation == 'married_to' and side == 'tail'")
    assert (marriages["rank"] == 2).mean() > 0.8
    answers = run.predict_many(marriages[["head", "relation"]], k=1, exclude_known=False)
    assert (answers["tail"] == marriages["tail"].to_numpy()).mean() > 0.8


def test_transe_learns_an_inversion_if_no_other_relation_holds_its_entities_in_place():
    graph, names = Family().graph, Vocabulary(Family().graph)
    splits = (names.frame(*graph.split(split).stack()) for split in ("train", "val", "test"))
    only = tuple(facts[facts["relation"].str.startswith("god")] for facts in splits)
    run = relkg.train(only, "transe", learn_reverse=False, hidden_channels=64)
    assert run.evaluate()["hits@1"] > 0.8
