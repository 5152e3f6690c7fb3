"""How far a mixture trusts each of its parts, query by query."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.nn.models.path_graph import PathGraph

NUM_TERMS = 5
"""The path score, the embedding's, the candidate's degree, its count of such links, and 1."""


class MixGate(torch.nn.Module):
    """A correction to a mixture's score, which is linear in five terms. It starts as zero.

    Both parts favour popular candidates, so their sum counts popularity twice. And an embedding
    knows more of an entity the more facts it has. So the terms' factors depend on the query's
    relation and on how many facts its anchor has.
    """

    by_relation: Tensor
    by_anchor: Tensor

    def __init__(self, num_relations: int) -> None:
        super().__init__()
        self.register_buffer("by_relation", torch.zeros(2 * num_relations, NUM_TERMS))
        self.register_buffer("by_anchor", torch.zeros(3, NUM_TERMS))

    @property
    def is_zero(self) -> bool:
        return not self.by_anchor.any()

    def forward(self, graph: PathGraph, anchor: Tensor, rel: Tensor) -> Tensor:
        """Returns the ``[queries, terms]`` factors."""
        return self.by_relation[rel] + describe_anchors(graph, anchor, rel) @ self.by_anchor

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, table in self.named_buffers():  # A mixture that was saved without a gate.
            state.setdefault(prefix + name, torch.zeros_like(table))
        super()._load_from_state_dict(state, prefix, *rest)


def describe_anchors(graph: PathGraph, anchor: Tensor, rel: Tensor) -> Tensor:
    """``[queries, 3]``: each anchor's degree, how many answers it has already, and 1."""
    count = graph.buckets(rel, anchor.unsqueeze(1))[:, 0]
    return F.pad(torch.stack([graph.degree(anchor).log1p(), count], 1), (0, 1), value=1)


def describe_candidates(graph: PathGraph, rel: Tensor, node: Tensor) -> tuple[Tensor, Tensor]:
    """The third and fourth term, for ``[C]`` or ``[queries, C]`` candidates."""
    return graph.degree(node).log1p(), graph.buckets(graph.reverse(rel), node)
