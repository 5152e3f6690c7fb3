"""Finds the triples that give each other away."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from pyg_relkg.triples import Triples

TWIN_SHARE = 0.5
MIN_EDGES = 4
"""A relation with fewer edges overlaps others by chance, so it is no evidence of twins."""
MAX_ON_PAIR = 100
"""A pair with more triples is crowded. Comparing its relations would take quadratic time."""


class SharedPairs:
    """The triples that can have a twin: self-loops, and those whose two entities share another.

    Attributes:
        index: Their positions among all triples, sorted by pair. Crowded pairs are left out.
        pair: A number for the unordered pair of each.
        direction: 1 or -1 for the two directions of a pair, and 0 for a self-loop.
        crowded: The positions of the triples on crowded pairs, sorted by pair.
        crowded_pair: A number for the pair of each of those.
    """

    def __init__(self, triples: Triples, num_nodes: int) -> None:
        head, tail = triples.head.numpy(), triples.tail.numpy()
        keys = triples.pair_keys(num_nodes).numpy()
        # Most pairs have one triple. Sorting bare keys is the quickest way to be rid of them.
        ordered = np.sort(keys)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        index = np.flatnonzero(pd.Index(keys).isin(repeated) | (head == tail))
        index = index[keys[index].argsort()]

        pair = np.cumsum(np.diff(keys[index], prepend=-1) != 0) - 1
        is_crowded = np.bincount(pair)[pair] > MAX_ON_PAIR
        self.index, self.pair = index[~is_crowded], pair[~is_crowded]
        self.direction = np.sign(tail[self.index] - head[self.index])
        self.crowded, self.crowded_pair = index[is_crowded], pair[is_crowded]

    def couples(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields every two triples on one pair, in batches, as positions in ``index``."""
        left = np.arange(len(self.pair))
        for distance in range(1, MAX_ON_PAIR):
            left = left[left + distance < len(self.pair)]
            left = left[self.pair[left] == self.pair[left + distance]]
            if len(left) == 0:
                return
            yield left, left + distance


def find_twins(pairs: SharedPairs, rel: Tensor, min_edges: int = MIN_EDGES) -> pd.DataFrame:
    """A row for each relation ``first`` that gives ``second`` away more often than not.

    ``second`` has ``common`` of the edges of ``first``, which is their ``share``, in the opposite
    direction if ``reverse``. ``rel`` is the relation of each triple; they must be distinct.
    """
    relation = rel.numpy()
    size = np.bincount(relation, minlength=1)
    size -= np.bincount(relation[pairs.crowded], minlength=len(size))
    shape = len(size), 2 * pairs.pair.max(initial=0) + 2

    def incidence(direction: np.ndarray) -> "scipy.sparse.csr_array":
        """``[relations, ordered pairs]``, with a 1 for each edge."""
        cells = relation[pairs.index], 2 * pairs.pair + (direction > 0)
        return scipy.sparse.csr_array((np.ones(len(direction), np.int32), cells), shape=shape)

    edges = incidence(pairs.direction)
    candidates = np.flatnonzero(size >= min_edges)
    found = []
    for reverse, others in (False, edges), (True, incidence(-pairs.direction)):
        common = (edges[candidates] @ others.T).tocoo()
        first, second = candidates[common.row], common.col.astype(np.int64)
        share = common.data / size[first]
        is_twin = (share > TWIN_SHARE) & (reverse | (first != second))
        columns = {"first": first, "second": second, "common": common.data, "share": share}
        frame = pd.DataFrame({name: values[is_twin] for name, values in columns.items()})
        found.append(frame.assign(reverse=reverse))
    return pd.concat(found, ignore_index=True)


def twin_groups(triples: Triples, node_type: Tensor, symmetric: Sequence[int] = ()) -> Tensor:
    """A group number for each of these distinct triples. A split must keep a group together.

    A triple goes with its reverse, with the triples of twin relations on its pair of entities, and
    with everything on a crowded pair. Twins of twins join it only where that pair has them all.
    """
    mirror = triples[torch.isin(triples.rel, triples.rel.new_tensor(symmetric))].flip()
    if len(mirror) > 0:
        both = Triples.cat([triples, mirror[~mirror.isin(triples, len(node_type))]])
        return twin_groups(both, node_type)[: len(triples)]

    pairs = SharedPairs(triples, len(node_type))
    links = _twin_links(pairs, triples.rel)
    if node_type.any():  # A relation's edges between two node types can be twins by themselves.
        links += _twin_links(pairs, edge_types(triples, node_type))
    same_pair = pairs.crowded_pair[1:] == pairs.crowded_pair[:-1]
    links.append(np.stack([pairs.crowded[1:], pairs.crowded[:-1]])[:, same_pair])
    return components(np.concatenate(links, axis=1), len(triples))


def _twin_links(pairs: SharedPairs, rel: Tensor) -> list[np.ndarray]:
    """The positions of every two triples that give each other away, as ``[2, links]`` arrays."""
    twins, relation = find_twins(pairs, rel), rel.numpy()[pairs.index]
    count = int(rel.numpy().max(initial=0)) + 1

    def key(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.minimum(one, other) * count + np.maximum(one, other)

    keys = key(twins["first"].to_numpy(), twins["second"].to_numpy())
    inverses = pd.Index(keys[twins["reverse"]]).unique()
    duplicates = pd.Index(keys[~twins["reverse"]]).unique()
    links = []
    for left, right in pairs.couples():
        couple = key(relation[left], relation[right])
        alignment = pairs.direction[left] * pairs.direction[right]  # 0 for loops, which go any way.
        is_linked = relation[left] == relation[right]
        is_linked |= (alignment <= 0) & (inverses.get_indexer(couple) >= 0)
        is_linked |= (alignment >= 0) & (duplicates.get_indexer(couple) >= 0)
        links.append(pairs.index[np.stack([left[is_linked], right[is_linked]])])
    return links


def edge_types(triples: Triples, node_type: Tensor) -> Tensor:
    """A number for each triple's relation, head type and tail type, from 0 and in that order."""
    joins = Triples(node_type[triples.head], triples.rel, node_type[triples.tail])
    keys = joins.keys(int(node_type.max()) + 1)
    return torch.from_numpy(pd.factorize(keys.numpy(), sort=True)[0]).long()


def components(links: np.ndarray, size: int) -> Tensor:
    """The connected component of each of ``size`` items, given ``[2, links]`` between them."""
    from scipy.sparse.csgraph import connected_components  # Only a split needs it.

    graph = scipy.sparse.coo_array((np.ones(links.shape[1]), tuple(links)), shape=(size, size))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()


def given_away(train: Triples, test: Triples, num_nodes: int) -> dict[str, int]:
    """How many test triples join two entities that training joins too, by any relation.

    Training has them in the opposite direction (``by_reverse``), in the same (``by_duplicate``)
    or in either (``total``).
    """
    joined = pd.Index((train.head * num_nodes + train.tail).numpy())

    def is_joined(triples: Triples) -> np.ndarray:
        wanted = pd.Index((triples.head * num_nodes + triples.tail).numpy())
        return wanted.isin(joined[joined.isin(wanted)])  # Builds no table of all training pairs.

    reverse, duplicate = is_joined(test.flip()), is_joined(test)
    masks = {"by_reverse": reverse, "by_duplicate": duplicate, "total": reverse | duplicate}
    return {name: int(mask.sum()) for name, mask in masks.items()}
