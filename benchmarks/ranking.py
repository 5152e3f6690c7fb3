"""Ranks FB15k-237's test set with ComplEx of rank 100, beside PyKEEN's evaluator and PyG's test.

The peers are timed on a sample of the triples, at the best of several batch sizes.
"""

import torch_geometric
from common import in_process, measure, resident, save

from pyg_relkg.datasets import FB15k237
from pyg_relkg.evaluation import rank_triples
from pyg_relkg.nn import ComplEx
from pyg_relkg.triples import Triples


def ours(ids, nodes, relations):
    (test, known), model = (Triples(*t) for t in ids), ComplEx(nodes, relations, 100)
    result = measure(lambda _: rank_triples(model.scorer(), test, nodes, relations, known))
    return result | {
        "per_query": result["seconds"] / (2 * len(test)),
        "process_gb": resident("VmHWM"),
    }


def pyg(ids, nodes, relations):
    sample, model = ids[0][:, ::200], torch_geometric.nn.ComplEx(nodes, relations, 100)
    times = [
        measure(lambda _, size=size: model.test(*sample, size, log=False), 0, 1)["seconds"]
        for size in (1000, 4000, 20_000)
    ]
    return {"per_query": min(times) / sample.size(1)}


def pykeen(ids, nodes, relations):
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import ComplEx
    from pykeen.triples import KGInfo

    model = ComplEx(
        triples_factory=KGInfo(nodes, relations, False), embedding_dim=100, random_seed=0
    )
    sample, known = ids[0].T[::25].contiguous(), ids[1].T.contiguous()
    options = {"use_tqdm": False, "additional_filter_triples": [known]}
    times = [
        measure(lambda _, n=size: RankBasedEvaluator().evaluate(model, sample, n, **options), 0, 1)
        for size in (32, 128, 512)
    ]
    return {"per_query": min(t["seconds"] for t in times) / (2 * len(sample))}


if __name__ == "__main__":
    graph = FB15k237().graph
    arguments = (graph.test.stack(), graph.facts.stack()), graph.num_nodes, graph.num_relations
    row = {function.__name__: in_process(function, *arguments) for function in (ours, pykeen, pyg)}
    save("ranking", "FB15k-237", row)
