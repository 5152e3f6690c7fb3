"""A run encodes its graph, and indexes its facts, once."""

import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg.evaluation import rank_triples
from pyg_relkg.nn import DistMult, LinkPredictor
from pyg_relkg.triples import TripleIndex


@pytest.fixture
def calls(monkeypatch):
    def count(owner, name):
        found, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: found.append(a) or function(*a))
        return found

    return count


def test_five_predictions_bind_once(family_run, calls):
    run = relkg.load(family_run.path)
    encodings, indexes = calls(LinkPredictor, "encode"), calls(TripleIndex, "__init__")
    for name in run.graph.names[:5]:
        run.predict(head=name, relation="child_of")
    run.evaluate()
    run.embeddings()
    assert (len(encodings), len(indexes)) == (1, 4)  # Of all, held-out, removed and withheld facts.


def test_finishing_encodes_once(calls, tmp_path):
    encodings = calls(LinkPredictor, "bind")
    run = relkg.train(
        "family", "rgcn-distmult", tmp_path, epochs=2, hidden_channels=8, verbose=False
    )
    assert len(encodings) == sum("val" in record for record in run.history) + 1


def test_changed_weights_are_bound_anew(family_run):
    run = relkg.load(family_run.path)
    before = run.embeddings()
    with torch.no_grad():
        run.model.encoder.convs[0].bias += 1
    torch.testing.assert_close(run.embeddings(), before + 1)


def test_queries_are_prepared_once_for_all_chunks(family_run, calls):
    graph, scorer, queries = family_run.graph, family_run.scorer(), calls(DistMult, "query")
    rank_triples(scorer, graph.test[:20], graph.num_nodes, graph.num_relations, chunk_size=50)
    assert len(queries) == 2  # Tails and heads.


def test_a_fused_step_and_a_change_of_mode_are_noticed(family_run):
    run = relkg.load(family_run.path)
    before, bias = run.embeddings(), run.model.encoder.convs[0].bias
    run.model.train()
    assert not torch.equal(run.embeddings(), before)  # With dropout.
    run.model.eval()
    assert torch.equal(run.embeddings(), before)
    bias.grad = -torch.ones_like(bias)
    torch.optim.Adam([bias], lr=1.0, fused=True).step()
    torch.testing.assert_close(run.embeddings(), before + 1)


@pytest.mark.parametrize("model", ["complex", "distmult", "rotate", "transe"])
def test_an_edit_that_torch_does_not_count_is_noticed(model):
    run = relkg.train("family", model, epochs=1, hidden_channels=8, verbose=False)
    query = torch.tensor([0]), torch.tensor([0])
    before = run.scorer()(*query)
    run.model.head.node_emb.weight.data[5] += 1
    assert (run.scorer()(*query) != before).nonzero().tolist() == [[0, 5]]
