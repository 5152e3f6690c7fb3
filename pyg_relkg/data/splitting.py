"""Divides triples four ways, so that a few more triples move few of the others.

Each group of triples draws numbers from its names, and waits in the queue of one of its relations.
A part takes the groups with the lowest draws from each queue.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_relkg.data.hashing import NameHashes, mix
from pyg_relkg.triples import Triples

MESSAGE, SUPERVISION, VAL, TEST = range(4)
MIN_GROUPS = 4
"""A relation needs this many groups to have one in each part."""
LARGE = 200
"""A relation with this many triples reaches every part, whichever queues they wait in."""
DRAW_BITS = 40
"""Leaves room for a queue's number in the same integer."""


@dataclass(frozen=True)
class Shares:
    """``val`` and ``test`` are shares of all triples, and ``supervision`` of those that train."""

    val: float = 0.0
    test: float = 0.0
    supervision: float = 0.0


def split_triples(
    triples: Triples,
    group: Tensor,
    hashes: NameHashes,
    shares: Shares,
    targets: Sequence[int] = (),
    keep_names: bool = True,
) -> Tensor:
    """The part of each triple.

    A relation with at least four groups is in every part whose share is not 0, as far as its
    entities have other edges.

    Args:
        triples: The triples to divide.
        group: A number from 0 for each triple. A group goes to one part.
        hashes: The hashes of the names, which hold the seed.
        shares: How much each part gets.
        targets: If any, only groups with one of these relations are held out.
        keep_names: Whether training must keep every entity and relation.
    """
    if len(triples) == 0:
        return torch.zeros_like(group)
    is_target = np.isin(np.arange(len(hashes.relations)), targets) | (len(targets) == 0)
    queues = _Queues(triples, group.numpy(), hashes, is_target)
    is_free = is_target[queues.relation]
    if keep_names:
        is_free &= ~_keepers(triples, group.numpy(), queues.draws(TEST), is_free)
    val, test = _held_out_counts(queues, is_free, shares)

    part = np.full(len(is_free), MESSAGE)
    part[queues.lowest(TEST, test, among=is_free)] = TEST
    part[queues.lowest(VAL, val, among=is_free & (part == MESSAGE))] = VAL
    if shares.supervision > 0:
        left = queues.lengths(part == MESSAGE)
        wanted = queues.quota(SUPERVISION, left, shares.supervision)
        supervised = np.minimum(wanted, left - 1).clip(min=0)  # One group must pass messages.
        part[queues.lowest(SUPERVISION, supervised, among=part == MESSAGE)] = SUPERVISION
    return torch.from_numpy(part).long()[group]


class _Queues:
    """The groups, each in the queue of one ``relation``."""

    def __init__(
        self, triples: Triples, group: np.ndarray, hashes: NameHashes, is_target: np.ndarray
    ) -> None:
        rel, self._relation_hash = triples.rel.numpy(), hashes.relations
        # A group's rarest relation has the most need of it. Large ones count as equal, so that
        # groups do not change queues when one overtakes another.
        size = np.bincount(rel, minlength=len(is_target)).clip(max=LARGE)
        self.relation = _first_relation(
            rel, group, np.lexsort((hashes.relations, size, ~is_target))
        )
        # One member draws for the group. Its name alone picks it, as sizes change.
        drawing = _first_relation(rel, group, hashes.relations.argsort())
        is_drawing = rel == drawing[group]
        self._hash = np.empty(len(drawing), np.uint64)
        self._hash[group[is_drawing]] = hashes.undirected(triples)[is_drawing]

    def draws(self, part: int) -> np.ndarray:
        """Each group's draw for a part. Parts draw apart, so a change to one spares the others."""
        return _draw(self._hash, part)

    def lengths(self, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The number of groups in each queue."""
        return np.bincount(self.relation[among], minlength=len(self._relation_hash))

    def quota(self, part: int, total: np.ndarray, share: float) -> np.ndarray:
        """A share of each queue's ``total``, and at least 1 unless the share is 0."""
        # Each relation rounds at a point of its own, or all of one size would move at once.
        rounding = _draw(self._relation_hash, part) / 2**DRAW_BITS
        return (total * share + rounding).astype(np.int64).clip(min=int(share > 0))

    def lowest(self, part: int, counts: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Which groups ``among`` these have the ``counts`` lowest draws of their queues."""
        keys = (self.relation << DRAW_BITS) | self.draws(part)
        waiting = np.append(np.sort(keys[among]), np.iinfo(np.int64).max)
        lengths = self.lengths(among)
        first_left_out = waiting[lengths.cumsum() - lengths + counts]
        return among & (keys < first_left_out[self.relation])


def _draw(hashes: np.ndarray, part: int) -> np.ndarray:
    return (mix(hashes + np.uint64(part)) >> np.uint64(64 - DRAW_BITS)).astype(np.int64)


def _first_relation(rel: np.ndarray, group: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each group, the one of its relations that comes first in ``order``."""
    place = np.full(group.max() + 1, len(order) - 1)
    np.minimum.at(place, group, order.argsort()[rel])
    return order[place].astype(np.int64)


def _keepers(
    triples: Triples, group: np.ndarray, draws: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """Which groups must train: for each entity and relation, the one with its highest draw."""
    # A group that trains in any case keeps its names at no cost.
    priority = np.where(is_free, draws, 2**DRAW_BITS)[group]
    is_keeper = np.zeros_like(is_free)
    for columns in [triples.head.numpy(), triples.tail.numpy()], [triples.rel.numpy()]:
        highest = np.zeros(max(ids.max() for ids in columns) + 1, np.int64)
        for ids in columns:
            np.maximum.at(highest, ids, priority)
        for ids in columns:
            is_keeper[group[priority == highest[ids]]] = True
    return is_keeper


def _held_out_counts(
    queues: _Queues, is_free: np.ndarray, shares: Shares
) -> tuple[np.ndarray, np.ndarray]:
    """How many groups validation and test take from each queue."""
    total = queues.lengths()
    val, test = queues.quota(VAL, total, shares.val), queues.quota(TEST, total, shares.test)
    # Two groups stay, one to pass messages and one to supervise.
    room = np.where(total >= MIN_GROUPS, np.minimum(queues.lengths(is_free), total - 2), 0)

    # Where room is short, both shrink in proportion. Test gets the first place, and val the second.
    in_proportion = np.rint(room * test / np.maximum(val + test, 1)).astype(np.int64)
    fewest, most = (test > 0) & (room > 0), room - ((val > 0) & (room > 1))
    test = np.where(val + test > room, in_proportion.clip(fewest, most), test)
    return np.minimum(val, room - test), test
