"""What the training facts say about a query, and queries drawn at random."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation.scoring import as_tail_queries
from pyg_relkg.ops.basic import key_ranges
from pyg_relkg.triples import TripleIndex, Triples

NUM_TRAITS, DRAWS_PER_EDGE = 5, 16
MAX_EDGES = 1 << 22
"""In a graph with more, queries are drawn for only a share of the entities."""


class QueryTraits:
    """Counts the training facts of each entity, each relation and each query, on the CPU.

    A relation's counts leave its ``late`` facts out, so that those move no unrelated link.
    """

    def __init__(self, graph: KnowledgeGraph, late: Triples) -> None:
        self.seen = self.early = graph.seen_on("cpu")
        self.degree, self._anchors, edges = _counts(self.seen, graph)
        if len(late) > 0:
            sizes = graph.num_nodes, graph.num_relations
            self.early = self.seen.without(TripleIndex(graph.mirrored(late), *sizes))
            _, anchors, early_edges = _counts(self.early, graph)
            self._anchors = anchors.where(anchors > 0, self._anchors)
            edges = early_edges.where(anchors > 0, edges)
        self._answers = edges / self._anchors.clamp(min=1)

    def __call__(self, anchor: Tensor, rel: Tensor, hidden: Tensor | None = None) -> Tensor:
        """``[queries, traits]``, which say how many answers a query is likely to lack.

        ``hidden`` counts the facts between the anchor and one answer that are to be left out.
        """
        count, degree = self.seen.counts(anchor, rel), self.degree[anchor]
        if hidden is not None:
            count, degree = count - hidden.sign(), degree - hidden
        sizes = count, degree, self._answers[rel], self._anchors[rel]
        return torch.stack([(count == 0).float(), *(size.float().log1p() for size in sizes)], 1)


def _counts(edges: TripleIndex, graph: KnowledgeGraph) -> tuple[Tensor, Tensor, Tensor]:
    """The edges of each entity; and the anchors and the edges of each relation."""
    relations = 2 * graph.num_relations
    degree, (anchors, sizes) = torch.zeros(graph.num_nodes), torch.zeros(2, relations)
    for anchor, rel, count in edges.queries():
        degree += anchor.bincount(count, graph.num_nodes)
        anchors += rel.bincount(minlength=relations)
        sizes += rel.bincount(count, relations)
    return degree, anchors, sizes


def draw_queries(
    graph: KnowledgeGraph, edges: TripleIndex, size: int, targets: Sequence[int] = ()
) -> tuple[Tensor, Tensor, Tensor]:
    """Draws up to ``size`` queries like those of ``edges``, as distinct ones with their counts.

    People ask about facts, about pairs of an entity and its relation, about entities that look as
    if they should have a relation, and about anything. So each makes a part of the draws.
    """
    generator, stride = torch.Generator().manual_seed(0), -(-len(edges.keys) // MAX_EDGES)
    parts = [torch.stack(part)[:, part[0] % stride == 0] for part in edges.queries()]
    anchors, rels, counts = torch.cat(parts, 1)  # The queries that have an answer.

    def pick(count: int, of: int) -> Tensor:
        return torch.randint(of, (count,), generator=generator)

    def sharing(values: Tensor, rows: Tensor) -> Tensor:
        """For each of these rows, a random one with the same value."""
        ordered, order = values.sort(stable=True)
        start, count = key_ranges(ordered, values[rows], 1)
        share = torch.rand(len(rows), generator=generator, dtype=torch.float64)
        return order[start + (share * count).long()]

    is_wanted = torch.isin(rels % graph.num_relations, rels.new_tensor(targets))
    if len(rows := (is_wanted | (len(targets) == 0)).nonzero().view(-1)) == 0:
        return rows, rows, rows
    ends, eighth = counts[rows].cumsum(0), min(size, DRAWS_PER_EDGE * len(edges.keys)) // 8 + 1
    of_facts = rows[torch.searchsorted(ends, pick(2 * eighth, int(ends[-1])), right=True)]
    plain, similar, anyone = (rows[pick(n * eighth, len(rows))] for n in (2, 3, 1))
    alike = sharing(rels, sharing(anchors, similar))  # The two have a relation in common.
    entities = anchors.unique()

    anchor = anchors[torch.cat([of_facts, plain, alike])]
    anchor = torch.cat([anchor, entities[pick(eighth, len(entities))]])
    rel = rels[torch.cat([of_facts, plain, similar, anyone])]
    rel = as_tail_queries(rel, graph.symmetric, graph.num_relations)
    keys, count = (rel * graph.num_nodes + anchor).unique(return_counts=True)
    anchor, rel = keys % graph.num_nodes, keys // graph.num_nodes
    if (types := graph.types_for_fitting("cpu")) is None:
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
