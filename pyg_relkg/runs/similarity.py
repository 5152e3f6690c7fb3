"""The entities that are most like a given one."""

import warnings

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.nn import Binding

VECTORS_AT_ONCE = 1 << 14


@torch.no_grad()
def nearest(
    scorer: Binding, graph: KnowledgeGraph, entity: int, k: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Returns up to ``k`` other entities of the same type, and their cosine similarities.

    An entity without a vector is compared by the facts that it shares with the others.
    """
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
    if not is_alike.any():
        warnings.warn(f"Nothing is like {graph.names[entity]!r}. {why}", stacklevel=3)
    cosine, order = cosine[is_alike].float().sort(descending=True, stable=True)
    return others[is_alike][order[:k]], cosine[:k]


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
