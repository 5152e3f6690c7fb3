"""Keeps a step's answers out of the counts that the step reads.

A fact that was counted gives itself away, most of all under a rare relation. So a step draws its
answers from one fold of the edges, and reads the counts of the graph without that fold.
"""

from functools import cached_property

import torch
from torch import Tensor

from pyg_relkg.nn.models.paths.counting import Counter
from pyg_relkg.nn.models.paths.edge_order import scrambled
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.training.hiding import Groups

NUM_FOLDS, EDGES_PER_QUERY = 10, 3
"""Each fold is counted by itself, so a run uses only enough of them to repeat few queries."""


class Fold:
    """The edges that ``is_inside`` marks. Their whole groups are not counted."""

    def __init__(self, graph: PathGraph, groups: Groups, is_inside: Tensor, examples: int) -> None:
        self.graph, self.groups, self.examples, self._is_inside = graph, groups, examples, is_inside
        self.edges = is_inside.nonzero().view(-1).int()
        self.share = len(self.edges) / graph.num_edges

    def has(self, edge: Tensor) -> Tensor:
        return self._is_inside[edge]

    @cached_property
    def counter(self) -> Counter:
        hidden = self.groups.members(self.groups.of_triple[self.edges])
        return Counter(self.graph.without_edges(hidden), self.examples)


class Folds:
    """Some folds, and the ``shares`` that the relations have of their edges."""

    def __init__(self, folds: list[Fold]) -> None:
        self.folds, graph = folds, folds[0].graph
        self._sizes = torch.tensor([len(fold.edges) for fold in folds], dtype=torch.float)
        rel = torch.cat([graph.edges(fold.edges).rel for fold in folds])
        self.shares = rel.bincount(minlength=2 * graph.num_relations) / len(rel)

    @staticmethod
    def of_targets(graph: PathGraph, groups: Groups, edges: Tensor, examples: int) -> "Folds":
        is_inside = torch.zeros_like(graph.adjacency.hidden).index_fill_(0, edges.flatten(), True)
        return Folds([Fold(graph, groups, is_inside, examples)])

    @staticmethod
    def of_all(graph: PathGraph, groups: Groups, queries: int | None, examples: int) -> "Folds":
        """Enough folds for so many ``queries``, or all."""
        number = scrambled(groups.of_triple.long()) % NUM_FOLDS
        needed = NUM_FOLDS * (1 if queries is None else EDGES_PER_QUERY * queries / len(number))
        used = number.unique()[: 1 + int(needed)]
        return Folds([Fold(graph, groups, number == each, examples) for each in used])

    def draw(self) -> Fold:
        return self.folds[int(self._sizes.multinomial(1))]
