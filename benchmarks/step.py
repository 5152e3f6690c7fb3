"""The time of a training step under each FB15k-237 preset, and the share of matrix products."""

import os
import time

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command does before it loads torch.

import torch
from common import save

from pyg_relkg.config.embedding import EmbeddingRecipe
from pyg_relkg.config.models import HEADS
from pyg_relkg.datasets import FB15k237
from pyg_relkg.runs.link_run import LinkRun

PRODUCTS = {"aten::mm", "aten::bmm", "aten::addmm", "aten::_embedding_bag_forward_only"}


def steps(trainer, batches):
    start = time.perf_counter()
    for batch in batches:
        trainer.optimizer.zero_grad()
        trainer.objective.loss(trainer.objective.draw(batch)).backward()
        trainer.optimizer.step()
    return (time.perf_counter() - start) / len(batches)


if __name__ == "__main__":
    graph = FB15k237().graph
    for model in "rgcn-distmult", *HEADS:
        settings = (recipe := EmbeddingRecipe(model, graph)).choose({})
        trainer = LinkRun(recipe, settings, torch.device("cpu")).trainer()
        trainer.model.train()
        batches = trainer.objective.batches()
        steps(trainer, batches[:3])
        seconds = steps(trainer, batches[3:13])
        with torch.profiler.profile() as profile:
            steps(trainer, batches[13:15])
        micros = sum(op.self_cpu_time_total for op in profile.key_averages() if op.key in PRODUCTS)
        row = {"triples": settings.batch_size, "seconds": seconds, "products": micros / 2e6}
        save("step", model, row)
