"""Yardsticks for an MRR: what counting alone reaches, and how far chance could move it."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.ops.basic import sorted_values
from pyg_relkg.triples import TripleIndex, Triples, reverse_relation

RESAMPLES, ANSWERS_AT_ONCE = 2000, 1 << 22


def mrr_interval(ranks: pd.DataFrame) -> tuple[float, float]:
    """A 95% bootstrap interval. A triple's two directions are drawn together."""
    each = (1 / ranks["rank"].to_numpy()).reshape(ranks["side"].nunique(), -1).mean(0)
    # Rounded, the triples fall into few classes, so the time does not grow with their number.
    values, counts = np.unique(each.round(3), return_counts=True)
    drawn = np.random.default_rng(0).multinomial(len(each), counts / len(each), RESAMPLES)
    low, high = each.mean() + np.quantile((drawn - counts) @ values / len(each), [0.025, 0.975])
    return float(low), float(high)


class FrequencyBaseline:
    """Ranks a candidate by how many training facts of the relation have it at that end.

    Its scores ignore the anchor, so ranks come from sorted counts, without scoring every entity.
    """

    def __init__(self, graph: KnowledgeGraph) -> None:
        self.graph, self.seen, self._span = graph, graph.seen_on("cpu"), graph.num_nodes + 2
        # How many entities of each type have each count, for each relation.
        parts = []
        for node, rel, count in self.seen.queries():
            code = self._first(self._reverse(rel), graph.node_type[node]) + count
            parts.append(code.unique(return_counts=True))
        codes, entities = map(torch.cat, zip(*parts, strict=True))
        self._codes, order = codes.sort()
        self._before = F.pad(entities[order].cumsum(0), (1, 0))

    def scores(self, rel: Tensor, node: Tensor) -> Tensor:
        return self.seen.counts(node, self._reverse(rel))

    def _reverse(self, rel: Tensor) -> Tensor:
        return reverse_relation(rel, self.graph.num_relations)

    def _first(self, rel: Tensor, node_type: Tensor) -> Tensor:
        """The code of a count of 0."""
        return (rel * len(self.graph.entities) + node_type) * self._span

    def ranks_among(self, queries: Triples, negatives: Tensor) -> Tensor:
        """The ranks among each query's own ``[queries, C]`` negatives."""
        own, ranks = self.scores(queries.rel, queries.tail), []
        for rows in torch.arange(len(own)).split(max(1, ANSWERS_AT_ONCE // negatives.size(1))):
            others = self.scores(queries.rel[rows, None], negatives[rows].long())
            ranks.append(1 + ((others - own[rows, None]).sign() + 1).sum(1).double() / 2)
        return torch.cat(ranks)

    def ranks(self, queries: Triples, known: TripleIndex | None) -> Tensor:
        """The ranks among all entities of a fitting type that are not ``known`` answers."""
        graph, own = self.graph, self.scores(queries.rel, queries.tail)
        sizes = torch.tensor(graph.counts)
        first = self._first(queries.rel.unsqueeze(1), torch.arange(len(sizes)))
        start, above, end = (  # [queries, types] each
            self._before[torch.searchsorted(self._codes, first + offset)]
            for offset in (own.unsqueeze(1), own.unsqueeze(1) + 1, self._span)
        )
        ties = torch.where(own.unsqueeze(1) == 0, sizes - (end - above), above - start)
        halves = 2 * (end - above) + ties
        if (types := graph.type_constraint("cpu")) is not None:
            halves *= types.allowed_types(queries.head, queries.rel)
        halves = halves.sum(1)
        if known is None:
            return 1 + (halves - 1).double() / 2  # The answer ties with itself.
        # A query's known answers are listed once, however many of them are ranked.
        keys, row = (queries.rel * graph.num_nodes + queries.head).unique(return_inverse=True)
        query, answer = known.answers(keys % graph.num_nodes, rel := keys // graph.num_nodes)
        codes = sorted_values(query * self._span + self.scores(rel[query], answer))
        start, above, end = (
            torch.searchsorted(codes, row * self._span + offset)
            for offset in (own, own + 1, self._span)
        )
        halves -= 2 * (end - above) + (above - start)
        return 1 + halves.double() / 2
