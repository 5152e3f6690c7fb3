"""The entities that are most like a given one."""

import numpy as np
import pandas as pd
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.answers.predictor import Answer, Predictor, check_count
from pyg_relkg.data import KnowledgeGraph

VECTORS_AT_ONCE = 1 << 14


@torch.no_grad()
def similar(predictor: Predictor, name: str, kind: str | None, k: int) -> Answer:
    """Returns up to ``k`` other entities of the same type, and their cosine similarities.

    An entity without a vector is compared by the facts that it shares with the others.
    """
    check_count(k)
    graph, scorer, device = predictor.graph, predictor.model.binding, predictor.model.device
    entity = predictor.vocabulary.entity(name, kind)
    others = (graph.node_type == graph.node_type[entity]).index_fill_(
        0, torch.tensor(entity), False
    )
    others = others.nonzero().view(-1)
    own = scorer.entity_vectors(torch.tensor([entity], device=device))
    if own is None or own.isnan().any():
        cosine = _by_facts(graph, entity)[others]
        is_alike, why = cosine > 0, "No other entity of its type has a fact in common with it"
    else:
        vectors = (scorer.entity_vectors(ids) for ids in others.to(device).split(VECTORS_AT_ONCE))
        cosine = torch.cat([_cosines(own[0], x).cpu() for x in vectors if x is not None])
        is_alike, why = ~cosine.isnan(), "No other entity of its type has a vector"
    cosine, order = cosine[is_alike].float().sort(descending=True, stable=True)
    frame = pd.DataFrame(predictor.vocabulary.describe("entity", others[is_alike][order[:k]]))
    frame.insert(1, "similarity", cosine[:k].numpy())
    return Answer(frame, [] if len(frame) else [f"Nothing is like {graph.names[entity]!r}. {why}"])


def _cosines(own: Tensor, others: Tensor) -> Tensor:
    """Torch's ``cosine_similarity`` would make several copies of ``others``."""
    return others @ F.normalize(own, dim=0) / others.norm(dim=1).clamp(min=1e-12)


def _by_facts(graph: KnowledgeGraph, entity: int) -> Tensor:
    """Each pair of a relation and a neighbour is a dimension, and a rare one counts more."""
    keys, size = graph.seen_on("cpu").keys, graph.num_nodes
    _, pair, count = (keys // size).unique_consecutive(return_inverse=True, return_counts=True)
    rarity = (size / count).log1p()[pair]
    cells = (keys % size).numpy(), pair.numpy()
    table = scipy.sparse.csr_array((rarity.numpy(), cells), shape=(size, len(count)))
    length = np.sqrt((table * table).sum(1))
    products = table @ table[[entity]].toarray()[0]
    return torch.from_numpy(products / np.maximum(length * length[entity], 1e-12))
