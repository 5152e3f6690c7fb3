"""A graph, indexed for walking outward from any entity."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.paths.edge_order import EdgeOrder, scrambled
from pyg_relkg.ops.basic import expand_ranges, find_keys, key_ranges, pointers, sorted_distinct
from pyg_relkg.ops.paths.walk import Adjacency, bucket_of, contains, row_buckets, rows_of
from pyg_relkg.triples import Triples, check_key_size, reverse_relation

FIXED_SAMPLE_SIZE = 512
"""This many entities, always the same, help to normalise each query's scores."""


class Sample(NamedTuple):
    """Entities that stand in for all in a softmax."""

    node: Tensor  # [C], sorted
    log_weight: Tensor  # [C], of how many entities each stands for


class TypeFeatures:
    """The features of one node type, whose ids begin at ``start``."""

    def __init__(self, x: Tensor, start: int, node_type: int) -> None:
        self.x, self.start, self.node_type = x.detach().float(), start, node_type

    def covers(self, node: Tensor) -> Tensor:
        return (node >= self.start) & (node < self.start + len(self.x))

    def rows(self, node: Tensor) -> Tensor:
        return self.x[node - self.start]


class PathGraph:
    """Each fact as two edges, sorted by source and relation. A repeated fact counts once.

    The edges of one source and relation, a *row*, lie in an :class:`EdgeOrder`.
    """

    def __init__(self, graph: MessageGraph) -> None:
        graph.triples.check(graph.num_nodes, graph.num_relations)
        self.num_nodes, self.num_relations = graph.num_nodes, graph.num_relations
        self.node_type, self.device = graph.node_type, graph.triples.head.device
        self.features = [
            TypeFeatures(x, start, 0 if graph.node_type is None else int(graph.node_type[start]))
            for start, x in graph.features.items()
        ]

        # A key is a row, and then the target's place in that row's order: see `_key`.
        self._order = EdgeOrder(graph)
        self._span, self.lots, self.is_old = self._order.span, self._order.lots, self._order.is_old
        check_key_size(max(graph.num_nodes, self._span // 2), 4 * graph.num_relations)
        both = graph.triples, graph.triples.flip(self.num_relations)
        self._keys = sorted_distinct(torch.cat([self._key(p.head, p.rel, p.tail) for p in both]))
        edges = self.edges(slice(None))
        rows, count = self._row(edges.head, edges.rel).unique_consecutive(return_counts=True)
        reverse_row = self._row(edges.tail, self.reverse(edges.rel))
        self.adjacency = Adjacency(
            node_ptr=pointers(rows // (2 * self.num_relations), self.num_nodes).int(),
            row_ptr=F.pad(count.cumsum(0), (1, 0)).int(),
            row_rel=(rows % (2 * self.num_relations)).int(),
            row_count=count.int(),
            row_bucket=bucket_of(count),
            target=edges.tail.int(),
            reverse_row=torch.searchsorted(rows, reverse_row, out_int32=True),
            hidden=torch.zeros_like(self._keys, dtype=torch.bool),
        )
        self._hidden_at = rows.new_empty(0)  # The entity of each hidden edge, sorted.
        self.changed = self._hidden_at
        """The entities that have a hidden edge."""
        self.lacks_hidden = False

    @staticmethod
    @torch.inference_mode(False)
    def of(graph: MessageGraph) -> "PathGraph":
        """The index of ``graph``, built once, and again after the graph is edited in place."""
        return graph.cached(PathGraph)

    @property
    def num_edges(self) -> int:
        return len(self._keys)

    @cached_property
    @torch.inference_mode(False)
    def lookalikes(self) -> tuple[Tensor, Tensor]:
        """Sorts the entities into kinds with the same counts, type and features.

        Most entities of a sparse graph look like many others. Hidden edges count here.

        Returns:
            One entity of each kind, and each entity's kind, with one entry more for padding.
        """
        graph, nodes = self.adjacency, torch.arange(self.num_nodes, device=self.device)
        own = torch.zeros_like(nodes) if self.node_type is None else self.node_type.long()
        for features in self.features:
            own = (nodes + (1 << 32)).where(features.covers(nodes), own)
        rows = scrambled(graph.row_rel.long() << 32 | graph.row_ptr.diff())
        code = scrambled(-1 - own).index_add_(
            0, torch.repeat_interleave(graph.node_ptr.diff()), rows
        )
        codes, kind = code.unique(return_inverse=True)
        first = torch.full_like(codes, self.num_nodes).scatter_reduce_(0, kind, nodes, "amin")
        return first, F.pad(kind.int(), (0, 1))

    def reverse(self, rel: Tensor) -> Tensor:
        return reverse_relation(rel, self.num_relations)

    def edge_ids(self, edges: Triples) -> Tensor:
        """Where the graph has these edges. It must have them."""
        return torch.searchsorted(self._keys, self._key(edges.head, edges.rel, edges.tail))

    def edges(self, ids: Tensor | slice) -> Triples:
        keys, relations = self._keys[ids], 2 * self.num_relations
        row = keys // self._span
        source, rel = row // relations, row % relations
        return Triples(source, rel, self._order.target(source, rel, keys % self._span))

    def answer_ids(self, anchor: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        """The first of the edges that answer each query, and their number, hidden or not."""
        return key_ranges(self._keys, self._row(anchor, rel) * self._span, self._span)

    def is_answer(self, anchor: Tensor, rel: Tensor, node: Tensor) -> Tensor:
        """Whether an edge links each query to its ``[queries, C]`` entities.

        One that is :meth:`hiding` counts, and one that the graph is :meth:`without` does not.
        """
        if self.lacks_hidden:
            return self.has(Triples.of_queries(anchor, rel, node)).view(node.shape)
        wanted = self._key(anchor.unsqueeze(1), rel.unsqueeze(1), node)
        return contains(self._keys, *self.answer_ids(anchor, rel), wanted)

    def buckets(self, rel: Tensor, node: Tensor) -> Tensor:
        """``[queries, C]``: how many edges of ``rel`` leave ``[C]`` or ``[queries, C]`` ids."""
        if node.dim() == 2:
            rel = rel.repeat_interleave(node.size(1))
            return row_buckets(self.adjacency, node.flatten(), rel).view(node.shape)
        distinct, place = rel.unique(return_inverse=True)
        if 2 * len(node) > self.num_nodes:  # These relations have fewer rows than these entities.
            slot, row, owner = self.rows_of_relations(distinct)
            table = self.adjacency.row_bucket.new_zeros(len(distinct), self.num_nodes)
            table[slot, owner] = self.adjacency.row_bucket[row]
            return table[:, node].index_select(0, place)
        slot = rel.new_full((2 * self.num_relations,), len(distinct))  # A spare one for the rest.
        slot[distinct] = torch.arange(len(distinct), device=self.device)
        owner, row = rows_of(self.adjacency, node)
        table = self.adjacency.row_bucket.new_zeros(len(distinct) + 1, len(node))
        table[slot[self.adjacency.row_rel[row]], owner] = self.adjacency.row_bucket[row]
        return table.index_select(0, place)

    def rows_of_relations(self, rel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The rows of some relations, as (the position in ``rel``, the row, its entity)."""
        ptr, rows, owners = self.by_relation
        position, at = expand_ranges(ptr[rel], ptr[rel + 1] - ptr[rel])
        return position, rows[at], owners[at].long()

    @cached_property
    @torch.inference_mode(False)
    def by_relation(self) -> tuple[Tensor, Tensor, Tensor]:
        """Where each relation's rows start; the rows; and their entities."""
        rel, rows = self.adjacency.row_rel.long().sort(stable=True)
        owners = torch.repeat_interleave(self.adjacency.node_ptr.diff())[rows]
        return pointers(rel, 2 * self.num_relations), rows, owners

    def degree(self, node: Tensor) -> Tensor:
        """How many visible edges leave each entity."""
        node_ptr, row_ptr = self.adjacency.node_ptr, self.adjacency.row_ptr
        degree = row_ptr[node_ptr[node + 1]] - row_ptr[node_ptr[node]]
        return degree - key_ranges(self._hidden_at, node, 1)[1] if len(self.changed) else degree

    def has(self, edges: Triples) -> Tensor:
        """Whether each is a visible edge."""
        ids, is_edge = find_keys(self._keys, self._key(edges.head, edges.rel, edges.tail))
        return is_edge & ~self.adjacency.hidden[ids] if self.num_edges else is_edge

    def sample(self, size: int, generator: torch.Generator | None = None) -> Sample:
        """About ``size`` entities, half drawn uniformly and half by degree, or all of a few."""
        return self._sample(size, generator, None, self.adjacency.target)

    @cached_property
    @torch.inference_mode(False)
    def fixed_sample(self) -> Sample:
        """A sample of the graph's first entities, which unrelated facts leave as it is."""
        generator, targets = torch.Generator().manual_seed(0), self.adjacency.target
        if (is_old := self.is_old) is None or not is_old.any():
            return self.sample(FIXED_SAMPLE_SIZE, generator)
        targets = targets[is_old[self.edges(slice(None)).edge_index].all(0)]
        return self._sample(FIXED_SAMPLE_SIZE, generator, is_old.nonzero().view(-1), targets)

    def _sample(
        self, size: int, generator: torch.Generator | None, among: Tensor | None, targets: Tensor
    ) -> Sample:
        """Draws from the entities ``among``, or from all, and from the ``targets`` of edges."""
        count = self.num_nodes if among is None else len(among)
        if count <= size or len(targets) == 0:
            node = torch.arange(min(size, count), device=self.device)
            return Sample(node if among is None else among[node], torch.zeros_like(node).float())
        draws = size // 2
        uniform = torch.randint(count, (draws,), generator=generator).to(self.device)
        edge = torch.randint(len(targets), (draws,), generator=generator).to(self.device)
        node = torch.cat([uniform if among is None else among[uniform], targets[edge]]).unique()
        expected = draws * (1 / count + self.degree(node) / len(targets))
        return Sample(node, -(-torch.expm1(-expected)).log())  # One over the chance of a draw.

    def without(self, facts: Triples) -> "PathGraph":
        """A copy in which these facts and their reverses hide, as far as the graph has them."""
        edges = Triples.cat([facts, Triples(facts.tail, self.reverse(facts.rel), facts.head)])
        return self.without_edges(self.edge_ids(edges[self.has(edges)]).unique())

    def without_edges(self, ids: Tensor) -> "PathGraph":
        """A copy in which these visible edges hide. List each once, and its reverse too."""
        own, graph = copy.copy(self), self.adjacency
        changing = "hidden", "row_count", "row_bucket"
        own.by_relation = self.by_relation  # Sorted once for all copies.
        own.adjacency = graph._replace(**{name: getattr(graph, name).clone() for name in changing})
        own.hide(ids)
        own.lacks_hidden = True
        return own

    @contextmanager
    def hiding(self, ids: Tensor) -> Iterator[None]:
        """Takes edges out for a while, in place. List each once, and its reverse too."""
        graph, row = self.adjacency, self._rows_of(ids)
        count, bucket = graph.row_count[row], graph.row_bucket[row]
        before = self._hidden_at, self.changed
        try:
            self.hide(ids)
            yield
        finally:
            graph.hidden[ids], (self._hidden_at, self.changed) = False, before
            graph.row_count[row], graph.row_bucket[row] = count, bucket

    def hide(self, ids: Tensor) -> None:
        """Takes visible edges out for good, in place."""
        graph, row = self.adjacency, self._rows_of(ids)
        graph.hidden[ids] = True
        graph.row_count.index_add_(0, row, torch.ones_like(row, dtype=torch.int32), alpha=-1)
        graph.row_bucket[row] = bucket_of(graph.row_count[row])
        self._hidden_at = torch.cat([self._hidden_at, graph.target[ids].long()]).sort().values
        self.changed = self._hidden_at.unique_consecutive()

    def _rows_of(self, ids: Tensor) -> Tensor:
        return torch.searchsorted(self.adjacency.row_ptr, ids.int(), right=True) - 1

    def _row(self, source: Tensor, rel: Tensor) -> Tensor:
        return source.long() * (2 * self.num_relations) + rel

    def _key(self, source: Tensor, rel: Tensor, target: Tensor) -> Tensor:
        return self._row(source, rel) * self._span + self._order.place(source, rel, target)
