"""What the training facts say about a query, and queries drawn at random."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation.scoring import as_tail_queries
from pyg_relkg.ops.basic import pointers

NUM_TRAITS, DRAWS_PER_FACT = 5, 32
MAX_EDGES = 1 << 22
"""In a graph with more, queries are drawn for only a share of the entities."""


class QueryTraits:
    """Counts the training facts of each entity, each relation and each query, on the CPU."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        self.graph, self.seen = graph, graph.seen_on("cpu")
        relations, stride = 2 * graph.num_relations, -(-len(self.seen.keys) // MAX_EDGES)
        self._degree, parts = torch.zeros(graph.num_nodes), []
        self._anchors, edges = torch.zeros(2, relations)
        for anchor, rel, count in self.seen.queries():
            self._degree += anchor.bincount(count, graph.num_nodes)
            self._anchors += rel.bincount(minlength=relations)
            edges += rel.bincount(count, relations)
            parts.append(torch.stack([anchor, rel, count])[:, anchor % stride == 0])
        self._answers = edges / self._anchors.clamp(min=1)
        self.anchor, self.rel, self.count = torch.cat(parts, 1)  # The queries to draw from.

    def __call__(self, anchor: Tensor, rel: Tensor) -> Tensor:
        """``[queries, traits]``, which say how many answers a query is likely to lack."""
        count = self.seen.counts(anchor, rel)
        sizes = count, self._degree[anchor], self._answers[rel], self._anchors[rel]
        return torch.stack([(count == 0).float(), *(size.float().log1p() for size in sizes)], 1)

    def draw(self, size: int, targets: Sequence[int] = ()) -> tuple[Tensor, Tensor, Tensor]:
        """Draws up to ``size`` queries, whatever is held out, as distinct ones with counts.

        People ask about facts, about pairs of an entity and its relation, about entities that look
        as if they should have a relation, and about anything. So each makes a part of the draws.
        """
        graph, generator = self.graph, torch.Generator().manual_seed(0)

        def among(ptr: Tensor, group: Tensor) -> Tensor:
            share = torch.rand(len(group), generator=generator, dtype=torch.float64)
            return ptr[group] + (share * (ptr[group + 1] - ptr[group])).long()

        def pick(count: int, of: int) -> Tensor:
            return torch.randint(of, (count,), generator=generator)

        is_wanted = torch.isin(
            self.rel % graph.num_relations, torch.tensor(targets, dtype=torch.long)
        )
        rows = (is_wanted | (len(targets) == 0)).nonzero().view(-1)
        if len(rows) == 0:
            return rows, rows, rows
        ends, eighth = (
            self.count[rows].cumsum(0),
            min(size, DRAWS_PER_FACT * len(graph.train)) // 8 + 1,
        )
        of_facts = rows[torch.searchsorted(ends, pick(2 * eighth, int(ends[-1])), right=True)]
        plain, similar, anyone = (rows[pick(n * eighth, len(rows))] for n in (2, 3, 1))

        # An entity is like another if the two have a relation in common.
        anchors, by_anchor = self.anchor.sort(stable=True)
        shared = by_anchor[among(pointers(anchors, graph.num_nodes), self.anchor[similar])]
        alike = among(pointers(self.rel, 2 * graph.num_relations), self.rel[shared])

        anchor = self.anchor[torch.cat([of_facts, plain, alike])]
        anchor = torch.cat([anchor, pick(eighth, graph.num_nodes)])
        rel = self.rel[torch.cat([of_facts, plain, similar, anyone])]
        rel = as_tail_queries(rel, graph.symmetric, graph.num_relations)
        keys, count = (rel * graph.num_nodes + anchor).unique(return_counts=True)
        anchor, rel = keys % graph.num_nodes, keys // graph.num_nodes
        if (types := graph.type_constraint("cpu")) is None:
            return anchor, rel, count
        fits = types.allowed_types(anchor, rel).any(1)
        return anchor[fits], rel[fits], count[fits]


def weighted_sample(weight: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Picks up to ``size`` items, with new weights whose sums are right on average.

    This is priority sampling (Duffield, Lund and Thorup, 2007).
    """
    if len(weight) <= size:
        return torch.arange(len(weight)), weight.float()
    luck = 1 - torch.rand(len(weight), generator=torch.Generator().manual_seed(0))
    priority, picked = (weight / luck).topk(size + 1)
    return picked[:-1], weight[picked[:-1]].float().clamp(min=priority[-1])
