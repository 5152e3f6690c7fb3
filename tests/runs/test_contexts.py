"""A verb gives the same result whatever torch context its caller is in."""

from contextlib import contextmanager, nullcontext

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg.datasets import Family
from pyg_relkg.nn import PathNet
from tests.runs import drugs


@contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def in_all_contexts():
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"), in_float64():
        yield


def test_answers(drug_run):
    def answers():
        run = relkg.load(drug_run.path)
        later = run.with_facts([("new", "targets", "g3")], verbose=False)
        return [
            run.predict("d3", "treats"),
            run.score([("d3", "targets", "g3")]),
            run.explain("d3", "treats", "s3"),
            run.similar("d3"),
            run.evaluate_by("side"),
            pd.DataFrame(run.embeddings().numpy()),
            later.predict("new", "treats"),
        ]

    expected = answers()
    with in_all_contexts():
        found = answers()
    for table, same in zip(found, expected, strict=True):
        assert len(table) > 0 and table.equals(same)


@pytest.mark.parametrize("context", [torch.no_grad, in_all_contexts])
def test_training(context):
    results, options = [], {"epochs": 1, "hidden_channels": 4, "verbose": False}
    facts, labels = drugs.facts()[:200], {f"d{i}": "ab"[i % 2] for i in range(12)}
    for each in nullcontext, context:
        with each():
            run = relkg.train(facts, "distmult", **options)
            newer = relkg.update(run, [("new", "targets", "g3")], verbose=False)
            classifier = relkg.classify(facts, labels, **options)
            results.append([r.model.state_dict() for r in (run, newer, classifier)])
            assert len(classifier.predict()) > 0
    assert_close(*results, rtol=0, atol=0)


def test_the_path_model_keeps_full_precision_under_autocast():
    graph = Family(num_families=3).graph.messages_on("cpu")
    model, ids, results = PathNet(graph.num_relations, num_states=(8, 8)), torch.arange(4), []
    for is_on in False, True:
        with torch.autocast("cpu", enabled=is_on):
            scores = model(graph, ids, ids)
        results.append([scores, torch.autograd.grad(scores.sum(), model.layers[0].basis)])
    assert_close(*results, rtol=0, atol=0)


def test_a_note_points_at_the_users_line():
    with pytest.warns(UserWarning, match="does not use|repeated") as notes:
        relkg.train(
            pd.concat([drugs.facts()] * 2), "transe", epochs=1, edge_budget=5, verbose=False
        )
    assert [note.filename for note in notes] == [__file__] * 2
