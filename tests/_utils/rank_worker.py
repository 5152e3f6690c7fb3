"""What each rank of test_distributed.py checks. Every rank also works the answer out alone."""

import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg import sampling
from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg.datasets import Family
from pyg_relkg.runs.job import Job
from pyg_relkg.training.gradients import sum_gradients
from tests.config.names import MODELS
from tests.training.steps import trainer_of

SMALL = Family(num_families=8)
FACTS = [(f"p{i}", "in", f"team{i % 6}") for i in range(40)]
LABELS = {f"p{i}": "ab"[i % 2] for i in range(40)}
QUIET = {"verbose": False, "hidden_channels": 8}
EXACT = {"dropout": 0.0, "init_scale": 0.3, "relation_init_scale": 0.3, "negatives": 5, **QUIET}


def gradients(run, world):
    run.world = world
    objective = trainer_of(run).objective
    run.model.train().zero_grad()
    torch.manual_seed(0)
    loss = torch.zeros(())
    if (draw := objective.draw(objective.batches()[0])) is not None:
        (loss := objective.loss(draw)).backward()
    sum_gradients(weights := list(run.model.parameters()), world)
    weights = [weight for weight in weights if weight.grad is not None]
    assert weights
    kinds = [weight.grad.is_sparse for weight in weights]
    return world.sum(loss.detach()), kinds, [weight.grad.to_dense().clone() for weight in weights]


def check_gradients(world, patch):
    patch.setattr(sampling, "SLICE_SIZE", 8)
    patch.setattr(Job, "execute", lambda _, run, *__: run)
    # Batch normalisation sees only its own rank's queries, so those gradients differ.
    cases = [(m, {"batch_size": 40}) for m in MODELS if not m.endswith(("tucker", "conve"))]
    cases += [("paths", {"batch_size": size}) for size in (1, 9)]
    sampled = {"num_neighbors": -1, "num_layers": 2, "encoder_dropout": 0.0}
    for size in 1, 9:  # With sparse tables. The smaller batch leaves a rank without work.
        cases += [
            ("complex", {"batch_size": size}),
            ("rgcn-rotate", {"batch_size": size, **sampled}),
        ]
    cases += [("transr", {"loss": "margin", "batch_size": 7}), ("rgcn-distmult", {"loss": "bce"})]
    runs = [relkg.train(SMALL, model, **EXACT, **options) for model, options in cases]
    runs += [relkg.classify(FACTS, LABELS, batch_size=size, **QUIET) for size in (0, 1)]
    runs += [relkg.classify(FACTS, LABELS, num_neighbors=-1, embedding_channels=4, **QUIET)]
    for run in runs:
        assert_close(gradients(run, world), gradients(run, ALONE), atol=1e-5, rtol=1e-4)


def check_exchange(world):
    """Messages that grow and shrink, of several types, to which a rank may add nothing."""
    for counts in [0, 0], [3, 0], [0, 5], [70_000, 90_001], [1, 2]:
        rows = [torch.arange(3.0 * n).view(n, 3) + 0.5 * rank for rank, n in enumerate(counts)]
        own = rows[world.rank]
        joined = [world.concatenate(part, counts) for part in (own[:, 0].long(), own)]
        assert joined[0].equal(torch.cat(rows)[:, 0].long()) and joined[1].equal(torch.cat(rows))

    vectors = [torch.arange(5.0) * (1 + world.rank), torch.ones(300_000).double()]
    vectors = list(map(world.sum, vectors))
    assert vectors[0].tolist() == [0, 3, 6, 9, 12] and (vectors[1] == 2).all()
    assert world.sum(torch.tensor(1.5 + world.rank)).equal(torch.tensor(4.0))

    torch.manual_seed(world.rank)
    world.align_draws(torch.device("cpu"))
    assert torch.rand(3).equal(torch.rand(3, generator=torch.Generator().manual_seed(0)))


def check_runs(world, folder):
    together, apart = (
        [
            r["loss"]
            for r in relkg.train(
                SMALL, "complex", epochs=3, batch_size=200, distributed=d, **EXACT
            ).history
        ]
        for d in (True, False)
    )
    assert together == pytest.approx(apart, rel=1e-4)

    out = folder / f"rank{world.rank}"  # As on machines that share no disk.
    options = {"minutes": 0.01, "epochs": 10**6, "validate_every": 2, "batch_size": 9, **QUIET}
    run = relkg.train(SMALL, "rgcn-distmult", out, num_neighbors=2, **options)
    assert out.exists() == (world.rank == 0) and run.path == folder / "rank0"
    alone = relkg.load(run.path)
    assert_close(run.model.state_dict(), alone.model.state_dict(), rtol=0, atol=0)
    assert run.metrics["test"] == alone.evaluate() and run.history == alone.history
    assert run.metrics["test"]["queries"] == 2 * len(run.graph.test)
    table, asked, scorer = alone.ranks(), [], alone.scorer()
    alone.world, alone.scorer = world, lambda: lambda a, r: asked.append(len(a)) or scorer(a, r)
    assert alone.ranks().equals(table) and sum(world.gather(sum(asked))) <= len(table)

    short = {"epochs": 2, "epoch_size": 256, "num_states": [8], "batch_size": 200, **EXACT}
    mixed, unshared = (relkg.train(SMALL, distributed=d, **short) for d in (True, False))
    losses = [[record["loss"] for record in each.history] for each in (mixed, unshared)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3) and len(losses[0]) == 4
    assert len(set(world.gather(mixed.metrics["test"]["mrr"]))) == 1

    news = [("Baby", "child_of", mixed.graph.names[0])]
    updated = [relkg.update(mixed, news, distributed=d, verbose=False) for d in (True, False)]
    losses = [[record["loss"] for record in each.history] for each in updated]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)

    normalised = relkg.train(SMALL, "conve", epochs=2, batch_size=200, **QUIET)
    assert len(set(world.gather(float(normalised.model.head.query_norm.running_var.sum())))) == 1

    pruned = relkg.train(SMALL, "complex", callback=lambda _: world.rank == 0, **QUIET)
    assert pruned.history[-1]["stop"] == "callback"

    again = relkg.train(SMALL, out=out, resume=True)
    assert_close(again.model.state_dict(), run.model.state_dict(), rtol=0, atol=0)
    with pytest.raises(FileExistsError, match="already holds"):
        relkg.train(SMALL, out=out)
    with pytest.raises(ValueError, match="other seed in rank 1"):
        relkg.train(SMALL, seed=world.rank)
    with pytest.raises(ValueError, match="data in rank 1"):
        relkg.train(Family(num_families=4, seed=world.rank))
    assert relkg.classify(FACTS, LABELS, **QUIET).metrics["test"]["accuracy"] == 1
    if world.rank == 1:
        assert len(relkg.train(SMALL, "complex", epochs=1, distributed=False, **QUIET).history) == 1


if __name__ == "__main__":
    world = World.join()
    check_exchange(world)
    with pytest.MonkeyPatch.context() as patch:
        check_gradients(world, patch)
    check_runs(world, Path(sys.argv[1]))
    Path(sys.argv[1], f"passed{world.rank}").touch()
