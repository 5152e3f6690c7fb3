import random
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import torch

import pyg_relkg as relkg
from tests.data.test_split import random_facts, users_graph

ODD = [
    "NA",
    "null",
    "nan",
    "007",
    "7",
    "1e5",
    "=1+1",
    "<script>x</script>",
    "$a^$",
    "a\x1b[2Jb",
    '5" disk',
]


def known(run):
    facts = run.graph.facts
    return set(
        run.vocabulary.frame(facts.head, facts.rel, facts.tail).itertuples(index=False, name=None)
    )


@pytest.mark.parametrize("asked", ["tail", "relation"])
@pytest.mark.parametrize("exclude_known", [False, True])
def test_predictions_are_the_most_probable(family_run, asked, exclude_known):
    query = dict(zip(["head", "relation", "tail"], min(known(family_run)), strict=True))
    options = family_run.graph.relations if asked == "relation" else family_run.graph.names
    scores = family_run.score(pd.DataFrame(query | {asked: options}))
    scores = scores.query("head != tail")
    if exclude_known:
        facts = known(family_run)
        scores = scores[[row[:3] not in facts for row in scores.itertuples(index=False)]]
    answers = family_run.predict(**query | {asked: None}, k=5, exclude_known=exclude_known)
    judged = answers.dropna(ignore_index=True)  # The embedding cannot judge what it has learned.
    assert (len(judged) == len(answers)) == exclude_known
    expected = scores.dropna().sort_values("probability", ascending=False, ignore_index=True)
    pd.testing.assert_frame_equal(judged, expected.head(len(judged)), atol=1e-4)


def test_predictions_agree_with_the_ranks_on_both_sides(family_run):
    for row in family_run.ranks(filtered=False).iloc[::40].to_dict("records"):
        query = {key: row[key] for key in ("head", "relation", "tail") if key != row["side"]}
        answers = family_run.predict(**query, k=10**6, exclude_known=False)
        answers = answers.sort_values("score", ascending=False)
        # The evaluation also ranks the given entity itself, which is no answer.
        scorer, names = family_run.scorer(), family_run.graph.names
        relation = family_run.graph.relations.index(row["relation"])
        relation += family_run.graph.num_relations * (row["side"] == "head")
        anchor = names.index(row["tail" if row["side"] == "head" else "head"])
        scores = scorer(torch.tensor([anchor]), torch.tensor([relation]))[0]
        behind_itself = int(scores[anchor] > scores[names.index(row[row["side"]])])
        place = answers[row["side"]].tolist().index(row[row["side"]]) + 1
        assert place + behind_itself == row["rank"]


def test_only_a_relation_with_a_loop_offers_an_entity_to_itself():
    rng, names = random.Random(0), [f"gene{i}" for i in range(12)]
    rows = [
        (a, r, b)
        for r in ("binds", "regulates")
        for a, b in [rng.sample(names, 2) for _ in range(40)]
    ]
    run = relkg.train(
        [*rows, ("gene0", "regulates", "gene0")], "distmult", epochs=2, all_facts=True
    )
    for known_too in False, True:
        options = {"k": 99, "exclude_known": not known_too}
        for relation, offered in ("binds", False), ("regulates", True):
            assert ("gene1" in set(run.predict("gene1", relation, **options)["tail"])) == offered
            heads = run.predict(None, relation, "gene1", **options)["head"]
            assert ("gene1" in set(heads)) == offered
        assert run.predict("gene1", None, "gene1", **options)["relation"].tolist() == ["regulates"]
    assert len(run.predict("gene1", "binds", k=11, exclude_known=False)) == 11
    links = pd.concat([run.predict(relation=name, k=9999) for name in run.graph.relations])
    assert set(links.query("head == tail")["relation"]) <= {"regulates"}
    assert len(run.score([("gene1", "binds", "gene1")])) == 1


def test_a_file_of_queries_equals_single_ones(family_run, tmp_path):
    h, r, t = min(known(family_run))
    (tmp_path / "q.csv").write_text(f"{h},{r},\n?,{r},{t}\n{h},,{t}\n")
    singles = [family_run.predict(*q, k=2) for q in [(h, r, None), (None, r, t), (h, None, t)]]
    batch = family_run.predict_many(tmp_path / "q.csv", k=2)
    assert batch.pop("query").tolist() == [0, 0, 1, 1, 2, 2]
    pd.testing.assert_frame_equal(batch, pd.concat(singles, ignore_index=True))
    (tmp_path / "q.csv").write_text(f"Head;Relation\n{h};{r}\n\n{h}x;{r}\n")
    with pytest.raises(ValueError, match=f"line 4: Unknown entity.*Did you mean '{h}'"):
        family_run.predict_many(tmp_path / "q.csv")


def test_defaults_rank_relations(family_run):
    test = family_run.ranks().query("side == 'tail'")
    answers = family_run.predict_many(test[["head", "tail"]], k=2, exclude_known=False)
    assert len(answers.merge(test, on=["head", "relation", "tail"])) > 0.7 * len(test)
    untrained = relkg.train("family", "complex", epochs=1, relation_weight=0)
    with pytest.raises(ValueError, match="--relation-weight"):
        untrained.predict(head=test["head"][0], tail=test["tail"][0])


def test_breakdowns_add_up(family_run):
    whole = family_run.evaluate(ks=[2])
    for by in "side", "relation", "category":
        table = family_run.evaluate_by(by, ks=[2])
        assert np.average(table["hits@2"], weights=table["queries"]) == pytest.approx(
            whole["hits@2"]
        )
    kinds = family_run.ranks().groupby("relation")["category"].first()
    assert kinds[["married_to", "mother_of", "child_of"]].tolist() == ["1-1", "1-N", "N-N"]


def test_a_planted_rule_is_found_and_only_diseases_are_offered(tmp_path):
    rng = random.Random(0)
    rows = [(f"gene{g}", "gene", "causes", f"illness{g % 20}", "disease") for g in range(60)]
    rows += [(f"gene{a}", "gene", "binds", f"gene{rng.randrange(60)}", "gene") for a in range(60)]
    hidden = {}
    for d in range(300):
        illness = rng.randrange(20)
        rows += [
            (f"drug{d}", "drug", "targets", f"gene{illness + 20 * i}", "gene")
            for i in rng.sample(range(3), 2)
        ]
        if d < 30:
            hidden[f"drug{d}"] = f"illness{illness}"
        else:
            rows.append((f"drug{d}", "drug", "treats", f"illness{illness}", "disease"))
    pd.DataFrame(rows, columns=["head", "head_type", "relation", "tail", "tail_type"]).to_csv(
        tmp_path / "a.csv"
    )
    run = relkg.train(tmp_path / "a.csv", target_relation="treats", names={"illness1": "Flu"})
    assert set(run.ranks()["relation"]) == {"treats"}
    answers = run.predict_many(pd.DataFrame({"head": list(hidden), "relation": "treats"}), k=99)
    assert len(answers) == 30 * 20 and set(answers["tail_type"]) == {"disease"}
    assert answers.groupby("head")["tail"].first().to_dict() == hidden
    assert set(run.predict(relation="treats", tail="Flu")[["tail", "tail_label"]].stack()) == {
        "illness1",
        "Flu",
    }
    with pytest.raises(ValueError, match="is of type drug, but 'gene1' is of type gene"):
        run.predict("gene1", "treats")


def test_one_name_under_two_types_and_features(tmp_path):
    data = users_graph()
    relkg.train(data, out=tmp_path / "run", epochs=2, epoch_size=128)
    run = relkg.load(tmp_path / "run")
    assert run.settings.model.startswith("paths+rgcn-")
    assert set(run.predict("3", "buys")[["head_type", "tail_type"]].stack()) == {"user", "item"}
    with pytest.raises(ValueError, match="could be"):
        run.predict(head="3", tail="4")
    assert run.predict("3", None, "4", 9, False, head_type="user", tail_type="item")[
        "relation"
    ].tolist() == ["buys"]
    data["item"].x = torch.randn(20, 3)
    assert not torch.allclose(
        relkg.train(data, epochs=2, epoch_size=128).embeddings(), run.embeddings()
    )


def test_a_symmetric_relation_holds_both_ways():
    rows = random_facts(0, 20, [100])
    run = relkg.train(rows, "rgcn-complex", symmetric="r0", epochs=2)
    partners = {b if a == "e9" else a for a, _, b in rows if "e9" in (a, b)}
    tails, heads = run.predict("e9", "r0", k=99), run.predict(None, "r0", "e9", k=99)
    assert set(tails["tail"]) == set(run.graph.names) - partners - {"e9"}
    assert tails["tail"].tolist() == heads["head"].tolist()
    for row in run.ranks().query("side == 'tail'").itertuples():
        itself = run.score([(row.head, "r0", row.head)])  # A rival, though not an answer.
        rivals = pd.concat([run.predict(row.head, "r0", k=99), itself])
        better = rivals["score"] > run.score([row[1:4]])["score"][0]
        assert row.rank == 1 + better.sum()


def test_all_facts():
    run = relkg.train(random_facts(0, 20, [100]), "complex", all_facts=True, epochs=2)
    assert len(run.graph.train) == 100
    with pytest.raises(ValueError, match="none were held out"):
        run.evaluate()


def test_names_stay_exact_and_stay_text(tmp_path, cli):
    rows = [(a, ODD[(i + j) % 3 + 6], b) for i, a in enumerate(ODD) for j, b in enumerate(ODD)]
    relkg.train(rows, "distmult", "run", epochs=1, hidden_channels=4)
    run, names = relkg.load("run"), sorted(ODD)
    assert run.graph.names == names
    for suffix in "npz", "parquet", "tsv":
        run.export(f"e.{suffix}")
    text = pd.read_csv("e.tsv", sep="\t", dtype={"entity": str}, keep_default_na=False)
    for frame in text, pd.read_parquet("e.parquet"):
        assert frame.pop("entity").tolist() == names == np.load("e.npz")["entity"].tolist()
        assert np.allclose(frame, run.model.head.node_emb.weight.detach())
    assert np.array_equal(np.load("e.npz")["embedding"], run.embeddings())
    with pytest.raises(FileExistsError):
        run.export("e.npz")

    query = "predict", "run", "--head", "007", "--relation", "=1+1", "--include-known", "-k", 99
    assert "a\\x1b[2Jb" in cli(*query)[1]
    cli(*query, "--out", "a.csv")
    assert set(pd.read_csv("a.csv")["relation"]) == {"'=1+1"}

    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.append(tag), texts.append
    page.feed((tmp_path / "run/report.html").read_text())
    assert {"img", "circle", "table"} <= set(tags) and tags.count("script") == 1  # The search.
    assert "<script>x</script>" in texts
