"""How far a mixture trusts each of its parts, query by query."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.nn.axes import RELATIONS, Axis
from pyg_relkg.nn.models.paths.graph import PathGraph

NUM_TERMS = 5
"""The path score, the embedding's, the candidate's degree, its count of such links, and 1."""
NUM_FOLDS = 4


class MixGate(torch.nn.Module):
    """A correction to a mixture's score, which is linear in five terms. It starts as zero.

    Both parts favour popular candidates, so their sum counts popularity twice. And an embedding
    knows more of an entity the more facts it has. So the terms' factors depend on the query's
    relation and on how many facts its anchor has.

    Anchors fall into folds, and each fold's factors are fitted on the queries of the others. So no
    validation query is answered with factors that were fitted on it.
    """

    by_relation: Tensor
    by_anchor: Tensor

    def __init__(self, num_relations: int) -> None:
        super().__init__()
        self.register_buffer("by_relation", torch.zeros(NUM_FOLDS, 2 * num_relations, NUM_TERMS))
        self.register_buffer("by_anchor", torch.zeros(NUM_FOLDS, 3, NUM_TERMS))

    @property
    def is_zero(self) -> bool:
        return not self.by_anchor.any()

    def table_axes(self) -> dict[str, Axis]:
        return {"by_relation": RELATIONS._replace(dim=1)}

    def forward(self, graph: PathGraph, anchor: Tensor, rel: Tensor) -> Tensor:
        """Returns the ``[queries, terms]`` factors."""
        fold, about = fold_of(graph, anchor), describe_anchors(graph, anchor, rel)
        return gate_factors(self.by_relation, self.by_anchor, fold, rel, about)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, table in self.named_buffers():  # Format 3 has no gate, or one for all folds.
            saved = state.get(prefix + name, torch.zeros_like(table))
            state[prefix + name] = saved.expand(NUM_FOLDS, -1, -1)
        super()._load_from_state_dict(state, prefix, *rest)


def gate_factors(
    by_relation: Tensor, by_anchor: Tensor, fold: Tensor, rel: Tensor, about: Tensor
) -> Tensor:
    return by_relation[fold, rel] + (about.unsqueeze(2) * by_anchor[fold]).sum(1)


def fold_of(graph: PathGraph, anchor: Tensor) -> Tensor:
    """Goes by an entity's place within its type, which stays when the graph grows."""
    if (types := graph.node_type) is None:
        return anchor % NUM_FOLDS
    return (anchor - torch.searchsorted(types, types[anchor])) % NUM_FOLDS


def describe_anchors(graph: PathGraph, anchor: Tensor, rel: Tensor) -> Tensor:
    """``[queries, 3]``: each anchor's degree, how many answers it has already, and 1."""
    count = graph.buckets(rel, anchor.unsqueeze(1))[:, 0]
    return F.pad(torch.stack([graph.degree(anchor).log1p(), count], 1), (0, 1), value=1)


def describe_candidates(graph: PathGraph, rel: Tensor, node: Tensor) -> tuple[Tensor, Tensor]:
    """The third and fourth term, for ``[C]`` or ``[queries, C]`` candidates."""
    return graph.degree(node).log1p(), graph.buckets(graph.reverse(rel), node)
