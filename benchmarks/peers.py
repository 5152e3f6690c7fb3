"""Trains ComplEx of rank 100 on FB15k-237 with PyG, with PyKEEN and, in 1/20 of the time, here.

python benchmarks/peers.py [--minutes 10] [pyg pykeen ours]

Our evaluator ranks for all three. The peers' clocks stop while it does, and ours does not.
"""

import argparse
import contextlib
import copy
import os
import time
from itertools import count

import torch
import torch_geometric
from common import in_process, resident, save

import pyg_relkg as relkg
from pyg_relkg.datasets import FB15k237
from pyg_relkg.evaluation import metrics, rank_triples
from pyg_relkg.nn import ComplEx

RANK, CHECKS = 100, 5


class Watch:
    """Validates a few times, keeps the best scorer, and ends training with a TimeoutError."""

    def __init__(self, graph, seconds, snapshot):
        self.graph, self.seconds, self.snapshot = graph, seconds, snapshot
        self.start, self.curve = time.perf_counter(), []

    def rank(self, scorer, triples):
        sizes = self.graph.num_nodes, self.graph.num_relations
        return metrics(rank_triples(scorer, triples, *sizes, self.graph.facts))

    def after_step(self):
        if (used := time.perf_counter() - self.start) < (
            len(self.curve) + 1
        ) * self.seconds / CHECKS:
            return
        mrr = self.rank(scorer := self.snapshot(), self.graph.val)["mrr"]
        if all(mrr > earlier for _, earlier in self.curve):
            self.best = scorer
        self.curve.append([round(used, 1), mrr])
        self.start = time.perf_counter() - used
        if len(self.curve) == CHECKS:
            raise TimeoutError

    def result(self):
        test = self.rank(self.best, self.graph.test)
        return {"test": test, "seconds": self.curve[-1][0], "curve": self.curve}


def pyg(graph, seconds):
    """Its own loader and loss, with Adam."""
    sizes = graph.num_nodes, graph.num_relations, RANK
    model = torch_geometric.nn.ComplEx(*sizes)
    optimizer = torch.optim.Adam(model.parameters(), 0.001, fused=True)
    loader = model.loader(*graph.train.stack(), batch_size=1000, shuffle=True)

    def snapshot():
        same = ComplEx(*sizes)  # PyG's scores no whole table; the tests show that the two agree.
        same.load_state_dict(model.state_dict())
        return same.scorer()

    watch = Watch(graph, seconds, snapshot)
    with contextlib.suppress(TimeoutError):
        for _ in count():
            for batch in loader:
                optimizer.zero_grad()
                model.loss(*batch).backward()
                optimizer.step()
                watch.after_step()
    return watch.result()


def pykeen(graph, seconds):
    """Cross-entropy over all entities, learned reverses, small first weights and Adagrad."""
    from pykeen import models, training, triples

    ids = graph.train.with_reverse(graph.num_relations).stack().T.contiguous()
    factory = triples.CoreTriplesFactory(ids, graph.num_nodes, 2 * graph.num_relations)

    def small(weight):
        return torch.nn.init.normal_(weight, std=0.01)

    model = models.ComplEx(
        triples_factory=factory,
        embedding_dim=RANK,
        entity_initializer=small,
        relation_initializer=small,
        loss="crossentropy",
        random_seed=0,
    )

    def snapshot():
        frozen = copy.deepcopy(model).eval()
        return lambda anchor, rel: frozen.score_t(torch.stack([anchor, rel], dim=1))

    class Callback(training.TrainingCallback):
        def post_batch(self, *_, **__):
            watch.after_step()

    optimizer = torch.optim.Adagrad(model.parameters(), 0.1)
    loop = training.LCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer=optimizer,
        automatic_memory_optimization=False,
    )
    watch = Watch(graph, seconds, snapshot)
    with contextlib.suppress(TimeoutError):
        loop.train(factory, num_epochs=10**6, batch_size=512, use_tqdm=False, callbacks=Callback())
    return watch.result()


def ours(graph, seconds):
    """The preset, at the peers' rank."""
    options = {"hidden_channels": RANK, "minutes": seconds / 60 / 20, "validate_every": 2}
    run = relkg.train("fb15k-237", "complex", verbose=False, **options)
    curve = [[r["seconds"], r["val"]["mrr"]] for r in run.history if "val" in r]
    test = {key: value for key, value in run.metrics["test"].items() if key != "protocol"}
    return {"test": test, "seconds": curve[-1][0], "curve": curve}


def run(library, seconds):
    torch.manual_seed(0)
    return library(FB15k237().graph, seconds) | {"gb": resident("VmHWM")}


if __name__ == "__main__":
    libraries = {function.__name__: function for function in (ours, pykeen, pyg)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=list(libraries))
    parser.add_argument("--minutes", type=float, default=10)
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # All three gain from huge pages.
    for name in args.libraries:
        save("peers", name, in_process(run, libraries[name], 60 * args.minutes))
