import pandas as pd
import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation import rank_triples, ranking, scoring
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.evaluation.prediction import Limits, top_tails
from pyg_relkg.nn.kge import base
from pyg_relkg.runs.job import Job
from pyg_relkg.triples import TripleIndex, TypeConstraint
from tests.evaluation.test_ranking import lookup, random_triples
from tests.nn.kge import test_heads
from tests.training.steps import trainer_of


@pytest.mark.parametrize("chunk_size", [1, 5, 11])
@pytest.mark.parametrize("k", [1, 7, 99])
def test_the_best_in_chunks_are_the_best(chunk_size, k, monkeypatch):
    table, known = torch.randn(3, 12, 12), random_triples(30, 12, 3)
    types, has_loops = TypeConstraint([4, 4, 4], known), torch.tensor([False, True, False])
    limits = Limits(
        12, TripleIndex(known, 12), types, has_loops, entities=torch.arange(12) % 11 > 1
    )
    whole = top_tails(lookup(table), known.head, known.rel, k, limits)
    monkeypatch.setattr(scoring, "CHUNKS_FROM", 0)
    monkeypatch.setattr(scoring, "CHUNK_SIZE", chunk_size)
    assert (whole.node >= 0).sum() >= 20
    torch.testing.assert_close(top_tails(lookup(table), known.head, known.rel, k, limits), whole)


@test_heads.heads
def test_equal_vectors_tie_across_chunks(name):
    head, triples = test_heads.make(name).float(), random_triples(40, 11, 3)
    scorer = head.scorer(torch.randn(1, head.entity_channels).repeat(11, 1))
    assert set(rank_triples(scorer, triples, 11, 3, chunk_size=4)["rank"]) == {6}


@pytest.mark.parametrize("model", ["complex", "rgcn-transr"])
def test_a_run_answers_alike_in_chunks(model, monkeypatch):
    run = relkg.train("family", model, epochs=1, hidden_channels=8)
    query = {"tail": run.graph.names[0], "relation": "child_of"}
    ranks, answers = run.ranks(), run.predict(**query)
    monkeypatch.setattr(scoring, "CHUNKS_FROM", 10)
    monkeypatch.setattr(scoring, "CHUNK_SIZE", 100)
    monkeypatch.setattr(base, "MAX_JOINED", 10)
    monkeypatch.setattr(ranking, "_rank_among_all", None)
    pd.testing.assert_frame_equal(run.ranks(), ranks)
    pd.testing.assert_frame_equal(run.predict(**query), answers)


@pytest.mark.parametrize(
    "options", [{"model": "complex"}, {"model": "rgcn-complex", "num_neighbors": 2}]
)
def test_no_step_makes_a_tensor_as_long_as_the_table(options, monkeypatch):
    monkeypatch.setattr(Job, "execute", lambda _, run, *__: run)
    # Dropout's masks have one length for any table, and it is near that of this one.
    monkeypatch.setattr("pyg_relkg.ops.embedding.gather_kernel.NUM_MASKS", 1000)
    facts = [(f"e{i}", f"r{i % 3}", f"e{i * i % 20_011}") for i in range(20_000)]
    small = {"batch_size": 10, "negatives": 4, "hidden_channels": 4, "average": 0.0}
    trainer = trainer_of(relkg.train(facts, verbose=False, **small, **options))
    batches, sizes = trainer.objective.batches(), []
    trainer._step(batches[0], 0)

    class Sizes(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **kwargs or {})
            if isinstance(out, torch.Tensor) and not out.is_sparse and not function.is_view:
                sizes.append(0 if "index_put_" in str(function) else out.numel())
            return out

    with Sizes():
        trainer._step(batches[1], 1)
    assert 0 < max(sizes) < 10_000


def test_validation_shrinks_as_entities_grow():
    def sample(entities):
        held = random_triples(12_000, 9, 1)
        return HeldOut(KnowledgeGraph({"entity": [""] * entities}, ["r"], held, held))

    assert [len(sample(n).validation_sample()) for n in (10, 10**6, 10**7)] == [10_000, 2000, 1000]
    assert sample(10).validation_sample().equal(sample(10).validation_sample())
