"""The graph that a model sees, its subgraphs for mini-batches, and exact passes in chunks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg._utils.torch_internals import tensor_version
from pyg_relkg.ops.basic import check_range, expand_ranges, key_ranges, pointers, sorted_values
from pyg_relkg.triples import Triples, check_key_size

CHUNK_EDGES = 1 << 20
MIN_RELATIONS, RELATIONS_PER_NEIGHBOR = 32, 8
WATCHED = 1 << 13
"""About this many numbers of a tensor are compared with a copy, to see if it was edited."""

T = TypeVar("T")

Layer = Callable[[Tensor, Tensor | slice, Triples, Tensor | None], Tensor]
"""``layer(x, targets, edges, edge_weight)`` computes the rows ``targets``. An edge's head is a row
of ``x``, and its tail is a position among the targets."""


@dataclass(frozen=True, eq=False)
class MessageGraph:
    """The graph that a model may look at.

    Args:
        triples: The facts, without their reverses.
        num_nodes: The number of entities.
        num_relations: The number of relations, without reverses.
        node_type: ``[entities]``, if there are several types.
        features: Each type's ``[entities, channels]`` matrix, by the id of its first entity.
        first_sizes: If the graph has grown, its first number of relations and then of each type's
            entities. A path model then samples the edges of old hubs as it did before.
    """

    triples: Triples
    num_nodes: int
    num_relations: int
    node_type: Tensor | None = None
    features: Mapping[int, Tensor] = field(default_factory=dict)
    first_sizes: Sequence[int] = ()

    @property
    def sampler(self) -> "NeighborSampler":
        """The graph's sampler, which is built once, and again after an edit in place."""
        return self.cached(_sampler)

    def cached(self, build: Callable[["MessageGraph"], T]) -> T:
        """Returns ``build(self)``, which is kept until one of the graph's tensors is edited.

        :meta private:
        """
        ids = self.triples.head, self.triples.rel, self.triples.tail, self.node_type
        tensors = [x for x in (*ids, *self.features.values()) if x is not None]
        state = list(self.features), [tensor_version(x) for x in tensors]
        parts = [_watched(x) for x in tensors]
        results = vars(self).setdefault("_results", {})
        old_state, old_parts, result = results.get(build, (None, (), None))
        if state != old_state or not all(map(torch.equal, parts, old_parts)):
            result = build(self)
            results[build] = state, [part.clone() for part in parts], result
        return result


def _sampler(graph: MessageGraph) -> "NeighborSampler":
    return NeighborSampler(graph.triples, graph.num_nodes, graph.num_relations)


def _watched(x: Tensor) -> Tensor:
    """Rows that show the edits that torch does not count: by NumPy or ``.data``.

    It counts none at all of a tensor from inference mode, so that is compared as a whole.
    """
    rows = x.detach()[:: 1 if x.is_inference() else 1 + x.numel() // WATCHED]
    return rows.nan_to_num() if rows.is_floating_point() else rows  # NaN equals nothing.


class Subgraph(NamedTuple):
    """All that some layers need to compute the first of ``nodes``."""

    nodes: Tensor
    sizes: list[int]
    """How many of ``nodes`` go into each layer, and how many come out of the last."""
    edges: list[Triples]
    """Each layer's edges, by position in ``nodes``."""
    weights: list[Tensor | None]
    """Each layer's ``edge_weight``, which makes up for the relations left out at hubs."""

    def apply(self, layers: Sequence[Layer], x: Tensor) -> Tensor:
        """Returns the output of ``layers`` for the nodes that the subgraph was drawn for."""
        if len(layers) != len(self.edges) or len(x) != len(self.nodes):
            raise ValueError(
                f"Expected {len(self.edges)} layers, one for each hop, and {len(self.nodes)} rows "
                f"of 'x', one for each of 'nodes' (got {len(layers)} and {len(x)})"
            )
        for depth, layer in enumerate(layers):
            x = layer(x, slice(self.sizes[depth + 1]), self.edges[depth], self.weights[depth])
        return x


class NeighborSampler:
    """Draws each node's incoming edges, relation by relation. A hub costs only what is drawn.

    Args:
        triples: The graph. Each edge also runs backwards, under relation ``r + num_relations``.
        num_nodes: The number of entities.
        num_relations: The number of relations, without reverses.
    """

    def __init__(self, triples: Triples, num_nodes: int, num_relations: int) -> None:
        check_key_size(num_nodes, 2 * num_relations)
        self.num_nodes, self.num_relations = num_nodes, num_relations
        self._keys = sorted_values(self._keys_of(triples))
        pair, size = (self._keys // num_nodes).unique_consecutive(return_counts=True)
        self._first_edge = F.pad(size.cumsum(0), (1, 0))
        self._first_pair = pointers(pair // (2 * num_relations), num_nodes)

    def __call__(
        self, nodes: Tensor, num_neighbors: Sequence[int], hidden: Triples | None = None
    ) -> Subgraph:
        """Returns the subgraph that is reached by walking back from ``nodes``.

        Args:
            nodes: The distinct entities to compute.
            num_neighbors: For each hop, the edges to draw for a node and relation; -1 for all.
                They are distinct and equally likely, so their mean is right on average. A node
                draws from at most 8 times as many relations, or 32 if that is more.
            hidden: Triples that are never drawn, in either direction.
        """
        if not isinstance(num_neighbors, Sequence) or any(n == 0 or n < -1 for n in num_neighbors):
            raise ValueError(
                f"Expected 'num_neighbors' to list a positive number or -1 for each hop "
                f"(got {num_neighbors})"
            )
        check_range("nodes", nodes, self.num_nodes)
        if len(nodes.unique()) < len(nodes):
            raise ValueError("Expected distinct 'nodes'; take nodes.unique(return_inverse=True)")
        skipped = self._keys[:0] if hidden is None else self._positions(hidden)
        nodes, sizes, layers, weights = nodes.long(), [len(nodes)], [], []
        for limit in num_neighbors:
            key, target, weight = self._draw(nodes, limit, skipped)
            source, rel = self._source_and_relation(key)
            ids, place = torch.cat([nodes, source]).unique(return_inverse=True)
            old, place = place.split([len(nodes), len(source)])
            is_new = torch.ones_like(ids, dtype=torch.bool).index_fill_(0, old, False)
            position = is_new.cumsum(0) + (len(nodes) - 1)
            position[old] = torch.arange(len(nodes), device=nodes.device)
            nodes = torch.cat([nodes, ids[is_new]])
            sizes.append(len(nodes))
            layers.append(Triples(position[place], rel, target))
            weights.append(weight)
        return Subgraph(nodes, sizes[::-1], layers[::-1], weights[::-1])

    @torch.no_grad()
    def apply(
        self,
        layers: Sequence[Layer],
        x: Tensor,
        nodes: Tensor | None = None,
        chunk_edges: int | None = None,
    ) -> Tensor:
        """Returns the exact output for ``nodes``, or for all: a layer at a time, in chunks."""
        if len(x) != self.num_nodes:
            raise ValueError(f"Expected {self.num_nodes} rows of 'x', one a node (got {len(x)})")
        size = chunk_edges or CHUNK_EDGES
        needed = [torch.arange(self.num_nodes, device=x.device)] * len(layers)
        if nodes is not None:
            check_range("nodes", nodes, self.num_nodes)
            needed = [nodes]
            while len(needed) < len(layers):
                reached = x.new_zeros(self.num_nodes, dtype=torch.bool)
                for targets, edges in self._chunks(needed[0], size):
                    reached[targets] = reached[edges.head] = True
                needed.insert(0, reached.nonzero().view(-1))
        for depth, (layer, rows) in enumerate(zip(layers, needed, strict=True), start=1):
            out, done, is_last = None, 0, depth == len(layers)
            for targets, edges in self._chunks(rows, size):
                part = layer(x, targets, edges, None)
                if out is None:
                    out = part.new_empty(len(rows) if is_last else self.num_nodes, part.size(1))
                out[slice(done, done + len(part)) if is_last else targets] = part
                done += len(part)
            x = x if out is None else out
        return x

    def _chunks(self, nodes: Tensor, size: int) -> Iterator[tuple[Tensor, Triples]]:
        """Runs of ``nodes`` with all their edges: about ``size`` of both, and perhaps a hub."""
        start, stop = (self._first_edge[self._first_pair[nodes + i]] for i in (0, 1))
        work = stop - start + 1
        count = ((work.cumsum(0) - work) // size).unique_consecutive(return_counts=True)[1]
        parts = (each.split(count.tolist() or [0]) for each in (nodes, start, stop - start))
        for targets, first, degree in zip(*parts, strict=True):
            target, position = expand_ranges(first, degree)
            yield targets, Triples(*self._source_and_relation(self._keys[position]), target)

    def _draw(
        self, nodes: Tensor, limit: int, skipped: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The keys of some edges into ``nodes``, each one's target, and any weights."""
        first = self._first_pair[nodes]
        count = self._first_pair[nodes + 1] - first
        most = -1 if limit < 0 else max(MIN_RELATIONS, RELATIONS_PER_NEIGHBOR * limit)
        target, pair = _strides(first, count, most)
        # Number the edges that are not skipped, draw numbers, and map them back to positions.
        start, stop = (
            edge - torch.searchsorted(skipped, edge)
            for edge in (self._first_edge[pair], self._first_edge[pair + 1])
        )
        owner, number = _strides(start, stop - start, limit)
        kept_before = skipped - torch.arange(len(skipped), device=skipped.device)
        position = number + torch.searchsorted(kept_before, number, right=True)
        target, is_cut = target[owner], most > 0 and bool((count > most).any())
        return self._keys[position], target, (count / most).clamp(min=1)[target] if is_cut else None

    def _positions(self, triples: Triples) -> Tensor:
        return expand_ranges(*key_ranges(self._keys, self._keys_of(triples).unique(), 1))[1]

    def _keys_of(self, triples: Triples) -> Tensor:
        """An integer for each edge and reverse, which orders them by target, relation, source."""
        triples.check(self.num_nodes, self.num_relations)
        ways = triples, triples.flip(self.num_relations)
        pairs = (way.tail.long() * (2 * self.num_relations) + way.rel for way in ways)
        return torch.cat([p * self.num_nodes + w.head for p, w in zip(pairs, ways, strict=True)])

    def _source_and_relation(self, key: Tensor) -> tuple[Tensor, Tensor]:
        return key % self.num_nodes, key // self.num_nodes % (2 * self.num_relations)


def _strides(start: Tensor, size: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Up to ``limit`` distinct, equally likely members of each range, as ``expand_ranges`` gives.

    Even strides from a random start need no shuffle of a long range.
    """
    if limit < 0:
        return expand_ranges(start, size)
    taken, shift = size.clamp(max=limit), torch.randint_like(size, 2**62) % size.clamp(min=1)
    owner, turn = expand_ranges(torch.zeros_like(taken), taken)
    return owner, start[owner] + (turn * size[owner] + shift[owner]) // taken[owner]
