import os
import sys

import pytest
import torch

from pyg_relkg.evaluation import metrics, metrics_by, rank_triples, scoring
from pyg_relkg.triples import Triples, TypeConstraint


def random_triples(count, nodes, relations):
    ids = (torch.randint(size, (count,)) for size in (nodes, relations, nodes))
    return Triples(*ids)


def rows(triples):
    return [tuple(row) for row in triples.stack().T.tolist()]


def lookup(table):
    def scorer(anchor, rel, candidates=None):
        scores = table[rel, anchor]
        return scores if candidates is None else scores.gather(1, candidates.expand(len(rel), -1))

    return scorer


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("chunk_size", [None, 1, 5])
def test_equals_brute_force(seed, filtered, typed, chunk_size, monkeypatch):
    torch.manual_seed(seed)
    monkeypatch.setattr(scoring, "SCORES_PER_BATCH", 50)
    table = torch.tensor([-torch.inf, -1, 0, 1e-42, 2, torch.inf])[torch.randint(6, (6, 12, 12))]
    known = random_triples(12 if typed else 90, 12, 3)
    test, facts = known[:30], set(rows(known.with_reverse(3)))
    joins = {(h // 4, r, t // 4) for h, r, t in facts}
    expected = []
    for h, r, t in rows(test.with_reverse(3)):
        rivals = [c for c in range(12) if c != t and not (filtered and (h, r, c) in facts)]
        scores = table[r, h, [c for c in rivals if not typed or (h // 4, r, c // 4) in joins]]
        best, worst = 1 + (scores > table[r, h, t]).sum(), 1 + (scores >= table[r, h, t]).sum()
        expected.append(float(best + worst) / 2)
    types = TypeConstraint([4, 4, 4], known.with_reverse(3)) if typed else None
    ranks = rank_triples(
        lookup(table), test, 12, 3, known if filtered else None, types=types, chunk_size=chunk_size
    )
    assert ranks["rank"].tolist() == expected
    if filtered and not typed:
        lists = dict.fromkeys(["head", "tail"], torch.arange(12).expand(30, 12))
        given = rank_triples(lookup(table), test, 12, 3, known, candidates=lists)
        assert given["rank"].tolist() == expected


def test_three_true_tails_on_top_are_all_first():
    test = Triples(torch.zeros(3).long(), torch.zeros(3).long(), torch.tensor([1, 2, 3]))
    scores = torch.tensor([0.0, 9, 8, 7, 1])

    def rank(known):
        return rank_triples(lambda a, r: scores.expand(len(a), 5), test, 5, 1, known, ["tail"])

    assert metrics(rank(test), [1]) == {"mrr": 1, "mean_rank": 1, "hits@1": 1, "queries": 3}
    assert metrics(rank(None))["mrr"] == pytest.approx(0.611, abs=1e-3)
    assert scores.tolist() == [0, 9, 8, 7, 1]


def test_constant_scores_rank_in_the_middle():
    ranks = rank_triples(lambda a, r: torch.ones(len(a), 100), random_triples(7, 100, 2), 100, 2)
    assert metrics_by(ranks, "side")["mean_rank"].to_dict() == {"head": 50.5, "tail": 50.5}


def test_bad_scores_are_errors():
    test, scores = random_triples(3, 4, 1), torch.tensor([0, 1, torch.nan, 2])
    with pytest.raises(FloatingPointError, match="NaN"):
        rank_triples(lambda a, r: scores.expand(len(a), 4), test, 4, 1)
    with pytest.raises(ValueError, match="scores of shape"):
        rank_triples(lambda a, r: torch.ones(len(a), 5), test, 4, 1)
    with pytest.raises(ValueError, match="at least one triple"):
        metrics(rank_triples(None, test[:0], 4, 1))


def test_equals_pykeen(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "PYSTOW_HOME", str(tmp_path))
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import FixedModel
    from pykeen.triples import KGInfo

    table, known = torch.randint(20, (6, 30, 30)).float(), random_triples(400, 30, 3).unique(30)

    class Model(FixedModel):
        def score_t(self, hr_batch, **_):
            return table[hr_batch[:, 1], hr_batch[:, 0]]

        def score_h(self, rt_batch, **_):
            return table[rt_batch[:, 0] + 3, rt_batch[:, 1]]

    test, model = known[::5], Model(triples_factory=KGInfo(30, 3, False))
    theirs = RankBasedEvaluator().evaluate(
        model, test.stack().T, 16, use_tqdm=False, additional_filter_triples=[known.stack().T]
    )
    ours = metrics(rank_triples(lookup(table), test, 30, 3, known))
    for name in "mrr", "mean_rank", "hits@1", "hits@3", "hits@10":
        assert ours[name] == pytest.approx(theirs.get_metric(f"both.realistic.{name}"))


def test_equals_ogb(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # Or importing ogb asks the network.
    from ogb.linkproppred import Evaluator

    table, test = torch.randint(20, (6, 30, 30)).float(), random_triples(50, 30, 3)
    lists = {"tail": torch.randint(30, (50, 25)), "head": torch.randint(30, (50, 25))}
    queries = test.with_reverse(3)
    scores = table[queries.rel, queries.head]
    theirs = Evaluator("ogbl-biokg").eval(
        {
            "y_pred_pos": scores.gather(1, queries.tail[:, None])[:, 0],
            "y_pred_neg": scores.gather(1, torch.cat(list(lists.values()))),
        }
    )
    ours = metrics(rank_triples(lookup(table), test, 30, 3, candidates=lists))
    for name in "mrr", "hits@1", "hits@3", "hits@10":
        assert ours[name] == pytest.approx(float(theirs[f"{name}_list"].mean()))


def test_numpy_and_large_integer_scores():
    def newest(anchor, rel):
        return (10**9 + torch.arange(40).repeat(len(anchor), 1)).numpy()

    ranks = rank_triples(newest, Triples(*torch.tensor([[37], [0], [39]])), 40, 1)
    assert ranks["rank"].tolist() == [1, 3]
