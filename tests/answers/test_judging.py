"""A link has one probability, which rests on all the user's other facts."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg.answers import search
from pyg_relkg.answers.queries import Names, answer_queries
from pyg_relkg.datasets import Family
from pyg_relkg.evaluation.prediction import score_triples
from pyg_relkg.triples import Triples
from tests.runs import drugs
from tests.runs.drugs import named

pytestmark = pytest.mark.usefixtures("no_forecast")
LINK = ["head", "relation", "tail"]
SHORT = {"num_states": [16, 32], "edge_budget": 300, "epoch_size": 2048, "epochs": 2}
MIXED = {**SHORT, "hidden_channels": 16, "path_batch_size": 32, "mix_weight": 0.3}


def clubs():
    """Most members of a club know each other, both ways, and some pay those of the next."""
    rng, rows = random.Random(0), []
    for a, b in ((i, j) for i in range(200) for j in range(i) if i // 20 == j // 20):
        if rng.random() < 0.7:
            rows += [(f"e{a}", "knows", f"e{b}"), (f"e{b}", "knows", f"e{a}")]
        if rng.random() < 0.2:
            rows.append((f"e{a}", "pays", f"e{(b + 20) % 200}"))
    return rows


@pytest.fixture(scope="module")
def run():
    return relkg.train(clubs(), **MIXED)


def chances(run, links):
    return run.score(links)["probability"].to_numpy()


def test_a_link_has_one_probability_however_it_is_asked(run):
    links = run.predict(relation="pays", k=5)
    assert np.allclose(chances(run, links[LINK]), links["probability"], atol=1e-4)
    for blank in LINK:
        answers = run.predict_many(links[LINK].assign(**{blank: ""}), k=30)
        both = links.merge(answers.drop_duplicates(LINK), on=LINK)
        assert len(both) == 5 and np.allclose(
            both["probability_x"], both["probability_y"], atol=1e-4
        )


def test_the_first_row_is_the_most_probable_of_all_for_any_k(run, monkeypatch):
    monkeypatch.setattr(search, "POOL_ENTITIES", 0)
    monkeypatch.setattr(search, "MIN_POOL", 1)
    queries = [(f"e{i}", "pays", "") for i in range(0, 200, 9)]
    first, every = (run.predict_many(queries, k) for k in (1, 200))
    best = every.groupby("query").head(1).reset_index(drop=True)
    pd.testing.assert_frame_equal(first, best, atol=1e-4)
    assert (best["score"] < every.groupby("query")["score"].max()).any()


def test_a_known_fact_is_judged_as_if_the_graph_lacked_it_and_its_twin(run):
    for split in "train", "test":
        for head, relation, tail in sorted(named(run, split))[:300:60]:
            twins = [(head, relation, tail), (tail, relation, head)][: 1 + (relation == "knows")]
            lacking = run.without_facts(twins, verbose=False)
            assert chances(run, twins[:1]) == pytest.approx(chances(lacking, twins[:1]), abs=0.01)


def test_a_wrong_fact_stands_out_among_the_known_ones():
    wrong = [(f"e{i}", "knows", f"e{(i + 50) % 200}") for i in range(0, 200, 25)]
    run = relkg.train([*clubs(), *wrong, *(fact[::-1] for fact in wrong)], **MIXED)
    right = [fact for fact in clubs() if fact[1] == "knows"][::100]
    assert chances(run, wrong).max() < 0.1 * np.median(chances(run, right))
    answers = run.predict("e0", "knows", k=200, exclude_known=False)
    assert answers["probability"].is_monotonic_decreasing
    assert answers.query("known")["tail"].iloc[-1] in ("e50", "e150")


def test_a_note_says_when_known_facts_crowd_the_candidates(run, monkeypatch):
    monkeypatch.setattr("pyg_relkg.answers.queries.MIN_CANDIDATES", 4)
    monkeypatch.setattr("pyg_relkg.answers.discovery.MIN_CANDIDATES", 4)
    for head in "e0", None:
        with pytest.warns(UserWarning, match="known facts, only 4 were judged"):
            run.predict(head, "knows", k=1, exclude_known=False)


@pytest.mark.parametrize("model", ["complex", "rgcn-distmult", "paths+rgcn-complex"])
def test_adding_a_fact_does_not_change_its_own_probability(model):
    run = relkg.train(clubs(), model, **MIXED if "+" in model else {"epochs": 4})
    link = run.predict("e1", "pays", k=200).query("tail.str.match('e2.$')")[LINK].head(1)
    link = link.reset_index(drop=True)  # Nothing else joins its two entities.
    later = run.with_facts(link).score(link)
    assert later["known"][0] and later["probability"][0] == pytest.approx(
        chances(run, link)[0], abs=0.005
    )


def test_an_embedding_gives_no_probability_for_what_it_has_learned(family_run):
    learned, held_out = (min(named(family_run, split)) for split in ("train", "test"))
    with pytest.warns(UserWarning, match="without a probability: 1"):
        assert np.isnan(chances(family_run, [learned, held_out])).tolist() == [True, False]
    fewer = family_run.without_facts([learned])
    with pytest.warns(UserWarning, match="without a probability"):
        answers = fewer.predict(*learned[:2], k=10**6)
    assert answers["tail"].iloc[-1] == learned[2] and np.isnan(answers["probability"].iloc[-1])


def test_answers_use_the_facts_that_we_held_out_but_not_those_that_the_user_did():
    facts = drugs.facts().query("relation != 'meets'")
    options = SHORT | {"batch_size": 32}
    run = relkg.train(facts, "paths", val_ratio=0.2, test_ratio=0.2, **options)
    lost = [
        (h, "treats", f"s{int(h[1:]) % 30}")
        for h, r, _ in sorted(named(run, "test"))
        if r == "targets"
    ]
    assert len(lost) > 20 and all(len(run.explain(*link)) > 0 for link in lost[:8])
    assert np.median(chances(run, lost)) > 0.5

    rows = facts.set_index(LINK, drop=False)
    splits = tuple(
        rows.loc[sorted(named(run, s))].reset_index(drop=True) for s in ("train", "val", "test")
    )
    given = relkg.train(splits, "paths", **options)
    assert given.evaluate() == run.evaluate()
    with pytest.warns(UserWarning, match="No single path"):
        assert all(given.explain(*link).empty for link in lost[:8])


def test_new_entities_are_as_often_right_as_their_probabilities_say():
    late, facts = {f"e{i}" for i in range(3, 200, 20)}, pd.DataFrame(clubs(), columns=LINK)
    is_late = facts["head"].isin(late) | facts["tail"].isin(late)
    old = relkg.train(facts[~is_late], val_ratio=0.03, test_ratio=0.02, **MIXED)
    some = facts[facts["head"].isin(late)].query("relation == 'knows'").groupby("head").head(3)
    some = pd.concat([some, some.rename(columns={"head": "tail", "tail": "head"})])
    for later in old.with_facts(some), relkg.update(old, some):
        first = later.predict_many([(name, "knows", "") for name in late], k=3)
        assert 0.5 < first["probability"].mean() / (len(first.merge(facts)) / len(first)) < 2


def test_probabilities_follow_the_weights(drug_run, tmp_path):
    run, links = relkg.load(drug_run.path), [("d3", "treats", f"s{i}") for i in range(6)]
    before, calibration = chances(run, links), run.calibration
    assert run.model.train().eval().to(torch.float32) and run.calibration is calibration
    run.model.set_weight(1.0)
    run.save(tmp_path)
    refitted = relkg.load(tmp_path)
    refitted._calibrated = None
    assert_close(chances(run, links), chances(refitted, links))
    assert abs(chances(run, links) - before).max() > 0.1

    calibration = run.calibration
    run.model.embedding.head.node_emb.weight.data *= 3
    assert run.calibration is not calibration


def test_an_untrained_part_does_not_answer_when_the_log_is_lost(tmp_path):
    options = {"callback": lambda _: True, "from_pretrained": False, **MIXED}
    relkg.train(Family(num_families=3), out=tmp_path, **options)
    (tmp_path / "log.jsonl").unlink()
    with pytest.warns(UserWarning, match="log.jsonl"):
        run = relkg.load(tmp_path)
    fact = min(named(run, "train"))
    with pytest.raises(ValueError, match="before its paths part was trained"):
        run.with_facts([("Baby", "child_of", fact[0])])
    with pytest.warns(UserWarning, match="uses no paths"):
        assert run.explain(*fact).empty


def test_nothing_that_is_fitted_reads_a_test_fact():
    facts = drugs.facts().sample(frac=1, random_state=0)
    train, val, test = facts[300:], facts[:250], facts[250:300]
    swapped = test.rename(
        columns=lambda c: c.replace("head", "*").replace("tail", "head").replace("*", "tail")
    )
    options = {name: v for name, v in MIXED.items() if name != "mix_weight"} | {"epochs": 1}
    one, other = (relkg.train((train, val, each), **options) for each in (test, swapped))
    assert_close(one.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)
    assert_close(one.calibration.scales, other.calibration.scales, rtol=0, atol=0)
    assert_close(one.calibration.newcomers, other.calibration.newcomers, rtol=0, atol=0)


def test_a_false_triple_is_marked_and_never_offered(family_run):
    link = family_run.predict(relation="child_of", k=1)[LINK]
    run = family_run.with_facts(link.assign(label=0))
    assert run.score(link)[["known", "known_false"]].values.tolist() == [[False, True]]
    tables = [run.predict_many(link.assign(**{blank: ""}), 999, False) for blank in LINK]
    assert pd.concat([*tables, run.predict(relation="child_of")]).merge(link).empty


def test_threads_share_a_predictor(run):
    predictor, queries = (
        run.predictor(),
        [Names.of_one(f"e{i}", "pays", "", "", "") for i in range(6)],
    )

    def ask(query):
        return answer_queries(predictor, query, 3, exclude_known=False).table

    with ThreadPoolExecutor(3) as pool:
        pd.testing.assert_frame_equal(
            pd.concat(pool.map(ask, queries)), pd.concat(map(ask, queries))
        )


@pytest.mark.parametrize("seed", range(3))
def test_scores_do_not_depend_on_how_triples_share_batches(run, seed, monkeypatch):
    monkeypatch.setattr("pyg_relkg.evaluation.prediction.TRIPLES_AT_ONCE", 16)
    torch.manual_seed(seed)
    head = (200 * torch.rand(300) ** 8).long()  # A few queries have most of the triples.
    triples = Triples(head, torch.randint(4, (300,)), torch.randint(200, (300,)))
    parts = run.scorer().prepare_parts(triples.head, triples.rel)(None)
    expected = torch.stack(parts[:2])[:, range(300), triples.tail]
    assert_close(score_triples(run.scorer(), triples), expected, atol=1e-4, rtol=1e-4)
