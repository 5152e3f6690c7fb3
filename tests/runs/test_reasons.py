import json
from dataclasses import replace
from html.parser import HTMLParser

import pandas as pd
import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg.data.graph import SPLITS
from pyg_relkg.datasets import Family
from pyg_relkg.runs.report import links as link_report
from pyg_relkg.triples import Triples
from tests.runs.drugs import named


def test_the_first_path_is_the_planted_rule(drug_run):
    for d in range(10):
        first = drug_run.explain(f"d{d}", "treats", f"s{d}").iloc[0]
        assert first["facts"] == [[f"d{d}", "targets", f"g{d}"], [f"s{d}", "involves", f"g{d}"]]
    paths = drug_run.explain("aspirin", "treats", "migraine")
    assert paths["path"][0] == "aspirin -targets-> PTGS2 <-involves- migraine"


def test_a_weight_is_the_fall_of_the_log_odds_without_the_facts(drug_run):
    # With two hops, no other path crosses this one.
    graph, names = drug_run.predictor().graph, drug_run.vocabulary
    first = drug_run.explain("d3", "treats", "s3").iloc[0]
    ids = [(names.entity(h), names.relation(r), names.entity(t)) for h, r, t in first["facts"]]
    kept = graph.train[~graph.train.isin(Triples(*torch.tensor(ids).T), graph.num_nodes)]

    def log_odds(on):
        query = torch.tensor([[names.entity("d3")], [names.relation("treats")]])
        scores = drug_run.model.paths(on.messages_on("cpu"), *query)[0].detach()
        answer = torch.arange(len(scores)) == names.entity("s3")
        return float(scores[answer] - scores[~answer].logsumexp(0))

    expected = log_odds(graph) - log_odds(replace(graph, train=kept))
    assert first["weight"] == pytest.approx(expected, abs=1e-3) and expected > 1


def test_the_first_reason_does_not_depend_on_how_many_are_asked():
    run = relkg.train(
        Family(num_families=6), "paths", num_states=[16, 32], epochs=1, epoch_size=2048
    )
    several = 0
    for link in sorted(named(run, "test"))[::4]:
        one, many = (run.explain(*link, k=k) for k in (1, 50))
        pd.testing.assert_frame_equal(one, many.head(1))
        several += len(many) > 2
    assert several >= 5


def test_a_known_fact_is_explained_by_the_others(drug_run):
    head, _, tail = min(fact for fact in named(drug_run, "train") if fact[1] == "treats")
    before = drug_run.predict(head, "treats", exclude_known=False)
    assert [fact[1] for fact in drug_run.explain(head, "treats", tail)["facts"][0]] == [
        "targets",
        "involves",
    ]
    pd.testing.assert_frame_equal(drug_run.predict(head, "treats", exclude_known=False), before)


def test_paths_are_connected_facts_as_the_data_has_them(drug_run, monkeypatch):
    monkeypatch.setattr("pyg_relkg.nn.models.paths.reasons.MIN_FALL", -float("inf"))
    train, crossed = set().union(*(named(drug_run, split) for split in SPLITS)), set()
    for a, _, b in sorted(fact for fact in train if fact[1] == "meets")[:8]:
        for start, other in (a, b), (b, a):
            goal = f"g{int(other[1:]) % 60}"
            paths = drug_run.explain(start, "targets", goal, k=5)
            assert len(paths) > 0 and paths["weight"].is_monotonic_decreasing
            for facts in paths["facts"]:
                at = start
                for head, relation, tail in facts:
                    assert (head, relation, tail) in train and at in (head, tail)
                    crossed.add((relation, at == head))
                    at = tail if at == head else head
                assert at == goal
    assert {("meets", True), ("meets", False)} <= crossed


def test_the_command_explains_or_says_why_not(drug_run, family_run, cli):
    link = "explain", drug_run.path, "--head", "aspirin", "--relation", "treats", "--tail"
    assert "aspirin -targets-> PTGS2" in cli(*link, "s3")[1]
    assert list(json.loads(cli(*link, "s3", "--json")[1])[0]) == ["facts", "weight"]
    code, out, errors = cli(*link, "s20", "--json")
    assert (code, json.loads(out)) == (0, []) and "No single path" in errors
    with pytest.warns(UserWarning, match="uses no paths"):
        assert family_run.explain(*family_run.ranks().iloc[0, :3]).empty


def test_a_list_of_candidates_keeps_its_columns_and_marks_known_facts(drug_run):
    known = min(fact for fact in named(drug_run, "test") if fact[1] == "treats")
    table = pd.DataFrame(
        [known, ("aspirin", "treats", "s9")], ["x", "y"], ["head", "relation", "tail"]
    )
    scores = drug_run.score(table.assign(dose=[1.5, 2.0], score=["high", "low"]))
    assert scores["known"].to_dict() == {"x": True, "y": False}
    assert scores["dose"].tolist() == [1.5, 2.0] and scores["score_given"].tolist() == [
        "high",
        "low",
    ]


def test_unknown_names_are_named_at_once_or_skipped(drug_run, cli, tmp_path):
    rows = "=lot,head,relation,tail\n007,nobody,treats,s1\n008,d1,treats,\n009,d2,heals,nothing\n"
    (tmp_path / "list.csv").write_text(rows)
    command = "predict", drug_run.path, "--queries", "list.csv", "-k", 2
    code, _, errors = cli(*command)
    assert code == 1 and "'nobody', 'heals', 'nothing'" in errors and "line 2" in errors
    code, _, errors = cli(*command, "--skip-unknown", "--out", "out.csv")
    assert code == 0 and "Skipped 2 of 3 rows" in errors
    answers = pd.read_csv("out.csv", dtype=str)
    assert answers[["head", "query", "'=lot"]].values.tolist() == [["d1", "1", "008"]] * 2


def test_an_empty_answer_says_why(drug_run):
    with pytest.warns(UserWarning, match="are known facts"):
        assert drug_run.predict(head="d3", tail="g3").empty
    with pytest.warns(UserWarning, match="No fact joins"):
        assert drug_run.predict(head="g1", tail="g2").empty
    with pytest.warns(UserWarning, match="'treats' has no new link. No fact joins"):
        assert drug_run.predict(relation="treats", head_type="gene").empty


def test_similar_is_the_cosine_within_the_type(drug_run, cli):
    vectors = pd.DataFrame(
        torch.nn.functional.normalize(drug_run.embeddings()), drug_run.graph.names
    )
    expected = (vectors @ vectors.loc["g3"]).filter(like="g").drop("g3").nlargest(4)
    found = pd.DataFrame(json.loads(cli("similar", drug_run.path, "PTGS2", "-k", 4, "--json")[1]))
    assert found["entity"].tolist() == expected.index.tolist()
    assert found["similarity"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)


def test_without_a_vector_similar_goes_by_shared_facts(drug_run):
    later = drug_run.with_facts([("new", "targets", "g3")])
    assert set(later.similar("new")["entity"]) == {"d3", "d63", "d123", "d183"}
    assert "new" not in set(later.similar("d3", k=999)["entity"])


def test_the_report_leads_with_the_baseline_and_shows_links_with_reasons(drug_run):
    page = (drug_run.path / "report.html").read_text()
    assert "on <bdi>drugs.csv</bdi>" in page and str(drug_run.path.parent) not in page
    baseline = f"<b>{drug_run.metrics['test']['baseline_mrr']:.3f}</b>"
    assert (
        page.index(baseline)
        < page.index("aspirin -targets-&gt; PTGS2")
        < page.index("Calibration plot")
    )
    assert "The paths behind this link" in page


def test_the_report_explains_a_bounded_number_of_links(drug_run, monkeypatch):
    monkeypatch.setattr(link_report, "EXPLAINED", 1)
    for relations in 1, 3:
        monkeypatch.setattr(link_report, "EXPLAINED_RELATIONS", relations)
        links = link_report._new_links(drug_run.predictor(), drug_run.targets, 600)["links"]
        best = links.drop_duplicates("relation").index
        assert len(best) > 3 and links.dropna(subset="reason").index.equals(best[:relations])


def test_names_stay_text_in_reasons_and_drawings(drug_run, tmp_path):
    evil = "</text></svg><script>x</script>"
    names = {name: f"{evil}{name}" for name in drug_run.graph.names}
    drug_run.with_facts([("d3", "targets", "g3")], names=names).save(tmp_path)
    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.append(tag), texts.append
    page.feed((tmp_path / "report.html").read_text())
    assert tags.count("script") == 1 and "line" in tags and f"{evil}d3" in texts


def test_a_classifier_has_no_links_to_explain(cli):
    rows = [(f"e{i}", "r", f"e{i % 2}") for i in range(12)]
    relkg.classify(rows, {f"e{i}": "ab"[i % 2] for i in range(12)}, out="run", epochs=1)
    for command in ("similar", "run", "e1"), ("update", "run", "family"):
        code, _, errors = cli(*command)
        assert code == 1 and "link prediction run" in errors
