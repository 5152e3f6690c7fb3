"""Facts as ids, and the one index that says which are known."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_relkg.ops.basic import check_range, expand_ranges, find_keys, key_ranges, sorted_distinct

SIDES = ("tail", "head")
"""The ends that a query can ask for, in the order in which they are ranked."""
KEYS_AT_ONCE = 1 << 21


def check_key_size(num_nodes: int, num_relations: int) -> None:
    """Raises unless every triple fits in one 64-bit key. Reverses count as relations."""
    if num_relations * num_nodes**2 >= 2**63:
        raise ValueError(
            f"Expected relations x entities^2 below 2^63 (got {num_nodes:,} entities and "
            f"{num_relations:,} relations, reverses included)"
        )


def reverse_relation(rel: Tensor, num_relations: int) -> Tensor:
    """Returns each relation's reverse: ``r + num_relations`` for ``r``, and the other way."""
    return (rel + num_relations) % (2 * num_relations)


@dataclass(frozen=True, eq=False)
class Triples:
    """Three id tensors of shape ``[triples]``."""

    head: Tensor
    rel: Tensor
    tail: Tensor

    def __post_init__(self) -> None:
        shapes = [list(ids.shape) for ids in (self.head, self.rel, self.tail)]
        if self.head.dim() != 1 or shapes != shapes[:1] * 3:
            raise ValueError(f"Expected three id vectors of one length (got shapes {shapes})")

    @staticmethod
    def from_edges(edge_index: Tensor, edge_type: Tensor) -> "Triples":
        """Returns the triples of PyG's ``edge_index`` and ``edge_type``."""
        return Triples(edge_index[0].long(), edge_type.long(), edge_index[1].long())

    @staticmethod
    def of_queries(anchor: Tensor, rel: Tensor, node: Tensor) -> "Triples":
        """Returns each query with each of its ``[queries, C]`` entities, row by row."""
        head, rel = (ids.repeat_interleave(node.size(1)) for ids in (anchor, rel))
        return Triples(head, rel, node.flatten())

    @staticmethod
    def cat(parts: Iterable["Triples"]) -> "Triples":
        """Returns the triples of all parts, in their order."""
        ids = [(p.head, p.rel, p.tail) for p in parts] or [tuple(torch.empty(3, 0).long())]
        return Triples(*map(torch.cat, zip(*ids, strict=True)))

    def __len__(self) -> int:
        return self.head.numel()

    def __getitem__(self, index: Tensor | slice) -> "Triples":
        if isinstance(index, Tensor) and index.dtype == torch.bool:
            index = index.nonzero().view(-1)
        return Triples(self.head[index], self.rel[index], self.tail[index])

    @property
    def edge_index(self) -> Tensor:
        """The heads and tails, as ``[2, triples]``."""
        return torch.stack([self.head, self.tail])

    def stack(self) -> Tensor:
        """Returns ``[3, triples]`` ids."""
        return torch.stack([self.head, self.rel, self.tail])

    def to(self, device: torch.device | str) -> "Triples":
        """Returns the triples on ``device``."""
        return Triples(self.head.to(device), self.rel.to(device), self.tail.to(device))

    def flip(self, offset: int = 0) -> "Triples":
        """Returns the triples with their ends swapped, and ``offset`` added to the relations."""
        return Triples(self.tail, self.rel + offset, self.head)

    def renumbered(self, node: Tensor) -> "Triples":
        """Returns the triples with ``node[i]`` for entity ``i``, without those where that is -1."""
        head, tail = node[self.head], node[self.tail]
        return Triples(head, self.rel, tail)[(head >= 0) & (tail >= 0)]

    def with_reverse(self, num_relations: int) -> "Triples":
        """Returns these triples, then each ``(h, r, t)`` again as ``(t, r + num_relations, h)``."""
        return Triples.cat([self, self.flip(num_relations)])

    def check(self, num_nodes: int, num_relations: int) -> None:
        """Raises unless all ids are in range."""
        check_range("head", self.head, num_nodes)
        check_range("relation", self.rel, num_relations)
        check_range("tail", self.tail, num_nodes)

    def keys(self, num_nodes: int) -> Tensor:
        """Returns an integer for each triple, which orders them by relation, head and tail."""
        if len(self) > 0:
            check_key_size(num_nodes, int(self.rel.max()) + 1)
        return (self.rel.long() * num_nodes + self.head) * num_nodes + self.tail

    def pair_keys(self, num_nodes: int) -> Tensor:
        """Returns one integer for all triples between two entities, whichever way they point."""
        return self.head.minimum(self.tail) * num_nodes + self.head.maximum(self.tail)

    def unique(self, num_nodes: int) -> "Triples":
        """Returns each triple once, sorted."""
        keys = sorted_distinct(self.keys(num_nodes))
        query = keys // num_nodes
        return Triples(query % num_nodes, query // num_nodes, keys % num_nodes)

    def has_relation(self, relations: Sequence[int]) -> Tensor:
        """Returns whether each triple has one of these relations. With none listed, all count."""
        return torch.isin(self.rel, self.rel.new_tensor(relations)) | (len(relations) == 0)

    def isin(self, other: "Triples", num_nodes: int) -> Tensor:
        """Returns whether ``other`` holds each triple."""
        return TripleIndex(other, num_nodes).contains(self)


class TripleIndex:
    """A set of triples that answers tail queries in bulk.

    With ``num_relations`` it holds their reverses too, and so serves head queries.
    """

    def __init__(self, triples: Triples, num_nodes: int, num_relations: int | None = None) -> None:
        self.num_nodes, keys = num_nodes, triples.keys(num_nodes)
        if num_relations is not None:
            keys = torch.cat([keys, triples.flip(num_relations).keys(num_nodes)])
        self.keys = sorted_distinct(keys)

    def contains(self, triples: Triples) -> Tensor:
        """Returns whether the set holds each triple."""
        return find_keys(self.keys, triples.keys(self.num_nodes))[1]

    def are_answers(self, anchor: Tensor, rel: Tensor, node: Tensor) -> Tensor:
        """Returns whether the set links each query to each of its ``[queries, C]`` entities."""
        return self.contains(Triples.of_queries(anchor, rel, node)).view_as(node)

    def without(self, other: "TripleIndex") -> "TripleIndex":
        """Returns the set without the triples of ``other``, all of which it must hold."""
        rest, is_kept = copy.copy(self), torch.ones_like(self.keys, dtype=torch.bool)
        is_kept[torch.searchsorted(self.keys, other.keys)] = False
        rest.keys = self.keys[is_kept]
        return rest

    def queries(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Returns the anchor, relation and number of answers of each query, in sorted parts."""
        size = self.num_nodes
        starts = torch.searchsorted(self.keys, self.keys[::KEYS_AT_ONCE] // size * size)
        for keys in self.keys.tensor_split(starts[1:].tolist()):
            query, count = (keys // size).unique_consecutive(return_counts=True)
            yield query % size, query // size, count

    def sample(self, rel: int, size: int) -> Triples:
        """Returns up to ``size`` triples of one relation, evenly spaced in their order."""
        nodes = self.num_nodes
        start, count = map(
            int, key_ranges(self.keys, self.keys.new_tensor(rel * nodes**2), nodes**2)
        )
        keys = self.keys[start : start + count : 1 + count // size]
        return Triples(keys // nodes % nodes, torch.full_like(keys, rel), keys % nodes)

    def first_key(self, anchor: Tensor, rel: Tensor) -> Tensor:
        """Returns the key of ``(anchor, rel, 0)``; that of tail ``t`` is ``t`` more."""
        return (rel.long() * self.num_nodes + anchor) * self.num_nodes

    def counts(self, anchor: Tensor, rel: Tensor) -> Tensor:
        """Returns how many answers each query has."""
        return key_ranges(self.keys, self.first_key(anchor, rel), self.num_nodes)[1]

    def answers(
        self, anchor: Tensor, rel: Tensor, among: slice = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """Returns the known answers, as (the query's position, the answer's position ``among``)."""
        low, high, _ = among.indices(self.num_nodes)
        first = self.first_key(anchor, rel) + low
        query, position = expand_ranges(*key_ranges(self.keys, first, high - low))
        return query, self.keys[position] - first[query]


class TypeConstraint:
    """Which node types may answer a query: those that its relation joins to its anchor's type.

    Args:
        counts: The number of entities of each type. Each type's ids are consecutive.
        triples: The facts to learn the joins from, with their reverses.
    """

    def __init__(self, counts: list[int], triples: Triples) -> None:
        self.counts = torch.tensor(counts, device=triples.head.device)
        self.starts = self.counts.cumsum(0) - self.counts
        self.node_type = torch.repeat_interleave(self.counts)
        self._joins = TripleIndex(self._types_of(triples), len(counts))

    def _types_of(self, triples: Triples) -> Triples:
        return Triples(self.node_type[triples.head], triples.rel, self.node_type[triples.tail])

    def fits(self, triples: Triples) -> Tensor:
        """Returns whether each triple joins node types that its relation joins."""
        return self._joins.contains(self._types_of(triples))

    def allowed(
        self, anchor: Tensor, rel: Tensor, candidates: Tensor | slice = slice(None)
    ) -> Tensor:
        """Returns which candidates fit each query, for all entities or for shared candidates."""
        return self.allowed_types(anchor, rel)[:, self.node_type[candidates]]

    def allowed_types(self, anchor: Tensor, rel: Tensor) -> Tensor:
        """Returns which node types fit each query, as ``[queries, types]``."""
        types = anchor.new_zeros(anchor.numel(), self.counts.numel(), dtype=torch.bool)
        types[self._joins.answers(self.node_type[anchor], rel)] = True
        return types
