"""Pairs the nodes of two graphs that look the same from as far as their links reach."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

Links = Sequence[Sequence[tuple[Hashable, int]]]
"""For each node, the kind and the other end of each of its links."""


def paired(
    looks: Sequence[Hashable], links: Links, wishes: Mapping[int, int | None]
) -> dict[int, int]:
    """Returns a node of the first graph for each of the second that has a lookalike left there.

    Args:
        looks: What each node of both graphs is like by itself.
        links: Their links, each listed at both of its ends.
        wishes: The nodes of the second graph, each with the one that it would take among equals.
    """
    classes, pairs = _Classes(looks, links, len(looks) - len(wishes)), {}
    for node, wish in wishes.items():
        own = classes.of[node]
        if firsts := classes.members[own][0]:
            pairs[node] = wish if wish is not None and wish in firsts else firsts.pop()
            firsts.add(pairs[node])
            classes.split(own, [[pairs[node], node]])  # Their neighbours then have to pair up too.
            classes.refine()
    return pairs


class _Classes:
    """Colour refinement. As in Hopcroft's algorithm, a node is looked at O(log n) times."""

    def __init__(self, looks: Sequence[Hashable], links: Links, num_first: int) -> None:
        self.links, self.num_first = links, num_first
        ids: dict[Hashable, int] = {}
        self.of = [ids.setdefault(look, len(ids)) for look in looks]
        self.members = [(set[int](), set[int]()) for _ in ids]
        """Each class's nodes in the first graph, and in the second."""
        for node, own in enumerate(self.of):
            self.members[own][node >= num_first].add(node)
        self.waiting = set(ids.values())
        self.refine()

    def refine(self) -> None:
        """Splits classes until the nodes of each have the same links into every class."""
        while self.waiting:
            kinds: dict[int, Counter] = defaultdict(Counter)
            for side in self.members[self.waiting.pop()]:
                for node in side:
                    for kind, other in self.links[node]:
                        kinds[other][kind] += 1
            parts: dict[int, dict] = defaultdict(lambda: defaultdict(list))
            for node, counts in kinds.items():
                parts[self.of[node]][frozenset(counts.items())].append(node)
            for own, by_links in parts.items():
                self.split(own, by_links.values())

    def split(self, own: int, parts: Iterable[list[int]]) -> None:
        """Moves each part of a class to a new one."""
        pieces = [own]
        for part in parts:
            if len(part) < self._size(own):
                pieces.append(len(self.members))
                self.members.append((set(), set()))
                for node in part:
                    self.members[own][node >= self.num_first].remove(node)
                    self.members[-1][node >= self.num_first].add(node)
                    self.of[node] = pieces[-1]
        if own not in self.waiting:  # The links into the largest piece follow from the others.
            pieces.remove(max(pieces, key=self._size))
        self.waiting.update(pieces)

    def _size(self, own: int) -> int:
        return sum(map(len, self.members[own]))
