"""The order of the edges of one source and relation, a *row*."""

import torch
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph

GOLDEN_RATIO = (5**0.5 - 1) / 2
MIXERS = 0x2545F4914F6CDD1D, 0x3C79AC492BA7B653, 0x1C69B3F74AC4AE35


class EdgeOrder:
    """Gives each target a pseudo-random place in a row, from 0 to ``span``.

    So a row's first few edges are a fair sample, in which no other fact has a part. Each row has
    its own order, since paths through several hubs would otherwise all reach the same few entities.

    The order goes by the ids that the graph had at first. Old edges then keep theirs as it grows,
    and unrelated facts do not change which of a hub's edges a query follows.
    """

    def __init__(self, graph: MessageGraph) -> None:
        self._first_relations, *counts = graph.first_sizes or (graph.num_relations, graph.num_nodes)
        self._relations, self._size = graph.num_relations, 1 << (sum(counts) - 1).bit_length()
        self._stride = int(GOLDEN_RATIO * self._size) | 1  # Odd, so that it permutes the ids.
        self._ids: tuple[Tensor, Tensor] | None = None  # Each entity's first id, and the inverse.
        self._blocks = 1
        self.is_old: Tensor | None = None
        """If the graph has grown, marks the entities that it had at first."""
        if graph.first_sizes:
            first = _first_ids(graph, counts)
            self._blocks, node = 1 + int(first.max()) // self._size, torch.arange(len(first))
            inverse = first.new_zeros(self._size * self._blocks).index_put_((first,), node)
            self._ids = first.to(graph.triples.rel.device), inverse.to(graph.triples.rel.device)
            self.is_old = self._ids[0] < sum(counts)
        self.span = self._size * self._blocks

    def place(self, source: Tensor, rel: Tensor, target: Tensor) -> Tensor:
        mask, own = self._size - 1, target if self._ids is None else self._ids[0][target]
        place = (((self._seed(source, rel) + own) & mask) * self._stride) & mask
        return place if self._blocks == 1 else place * self._blocks + own // self._size

    def target(self, source: Tensor, rel: Tensor, place: Tensor) -> Tensor:
        """The inverse of :meth:`place`."""
        unmixed = place // self._blocks * pow(self._stride, -1, self._size)
        own = (unmixed - self._seed(source, rel)) & (self._size - 1)
        return own if self._ids is None else self._ids[1][own + place % self._blocks * self._size]

    def lots(self, source: Tensor, rel: Tensor, target: Tensor) -> Tensor:
        """A pseudo-random number below 2^41 for each edge. Edges of new entities come last."""
        own = target if self._ids is None else self._ids[0][target]
        lots = scrambled((self._seed(source, rel) << 32) + own) % (1 << 40)
        if self.is_old is None:
            return lots
        return lots.where(self.is_old[source] & self.is_old[target], lots + (1 << 40))

    def _seed(self, source: Tensor, rel: Tensor) -> Tensor:
        if self._ids is not None:
            source = self._ids[0][source]
            rel = rel.where(rel < self._relations, rel - self._relations + self._first_relations)
        return source.long() * (2 * self._first_relations) + rel


def scrambled(x: Tensor) -> Tensor:
    """Scatters integers over 64 bits, so that sums of different sets of them differ."""
    for mixer in MIXERS:
        x = (x + 1) * mixer
        x ^= (x >> 32) & 0xFFFFFFFF
    return x


def _first_ids(graph: MessageGraph, counts: list[int]) -> Tensor:
    """A type's first ``counts`` entities have their old ids, and all others come after those."""
    node = torch.arange(graph.num_nodes)
    kind = torch.zeros_like(node) if graph.node_type is None else graph.node_type.cpu()
    sizes = torch.tensor([*counts, 0])  # The last is for the types that came later.
    within, kind = node - torch.searchsorted(kind, kind), kind.clamp(max=len(counts))
    is_new = within >= sizes[kind]
    return ((sizes.cumsum(0) - sizes)[kind] + within).where(
        ~is_new, sum(counts) + is_new.cumsum(0) - 1
    )
