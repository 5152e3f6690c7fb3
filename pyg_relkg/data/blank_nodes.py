"""Finds the blank nodes of an old graph in a new file, where their labels mean nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

import torch

from pyg_relkg._utils.text import warn
from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.refinement import paired

BLANK = "_:"
MAX_ALIKE = 1000
"""A node is looked for by its rarest statement, unless more nodes than this share even that."""
LARGE_GROUP = 10

Link = tuple[str, int, bool]
"""A relation, the end of it at which a node stands, and whether the triple is true."""


class _Blanks:
    """What a graph says about its blank nodes."""

    def __init__(self, graph: KnowledgeGraph, symmetric: set[str]) -> None:
        self.said: dict[str, set[tuple[Link, str]]] = defaultdict(set)
        """Each node's links and their other ends, among which all blank nodes look the same."""
        self.links: dict[str, set[tuple[Link, str]]] = defaultdict(set)
        """Its links to blank nodes."""
        names = graph.names
        is_blank = torch.tensor([name.startswith(BLANK) for name in names])
        for triples in graph.facts, *graph.false.values():
            own = triples[is_blank[triples.head] | is_blank[triples.tail]]
            for head, rel, tail in own.stack().T.tolist():
                relation, ends = graph.relations[rel], (names[head], names[tail])
                for side, (node, other) in enumerate([ends, ends[::-1]]):
                    link = relation, 0 if relation in symmetric else side, triples is graph.facts
                    if node.startswith(BLANK):
                        self.said[node].add((link, BLANK if other.startswith(BLANK) else other))
                    if node.startswith(BLANK) and other.startswith(BLANK):
                        self.links[node].add((link, other))

    def groups(self, nodes: Iterable[str]) -> list[list[str]]:
        """The blank nodes that hang together, such as the cells of a list."""
        groups, seen = [], set()
        for first in sorted(nodes):
            if first not in seen:
                seen.add(first)
                groups.append(group := [first])
                for node in group:
                    group += (new := sorted({other for _, other in self.links[node]} - seen))
                    seen.update(new)
        return groups

    def holders(self, nodes: Iterable[str]) -> dict[tuple[Link, str], set[str]]:
        holders = defaultdict(set)
        for node in nodes:
            for statement in self.said[node]:
                holders[statement].add(node)
        return holders


def with_matched_blank_nodes(more: KnowledgeGraph, old: KnowledgeGraph) -> KnowledgeGraph:
    """Returns ``more`` with the names that its blank nodes have in ``old``, or with unused ones.

    Two groups of blank nodes are the same if the same is said about them, or if one graph says
    all that the other does and more, and that singles them out.

    Raises:
        ValueError: If it cannot be told which new blank node an old one is.
    """
    if not all(any(name.startswith(BLANK) for name in graph.names) for graph in (more, old)):
        return more
    symmetric = {old.relations[i] for i in old.symmetric}
    new, known = _Blanks(more, symmetric), _Blanks(old, symmetric)
    renamed = _equal(new, known)
    grown = _contained(known, new, set(renamed.values()), set(renamed), must_decide=True)
    renamed |= {node: name for name, node in grown.items()}
    renamed |= _contained(new, known, set(renamed), set(renamed.values()), must_decide=False)
    _note_changed_groups(new, known, renamed)

    used = {*old.names, *old.labels}
    taken = {*used, *more.names}
    for name in more.names:
        if name.startswith(BLANK) and name in used and name not in renamed:
            renamed[name] = next(fresh for n in count(2) if (fresh := f"{name}.{n}") not in taken)
    entities = {kind: [renamed.get(n, n) for n in names] for kind, names in more.entities.items()}
    return replace(more, entities=entities, labels=[renamed.get(n, n) for n in more.labels])


def _equal(new: _Blanks, known: _Blanks) -> dict[str, str]:
    """The old name of each node of the groups about which both graphs say the same."""
    nodes, looks = [], []
    for side, blanks in enumerate([known, new]):
        for group in blanks.groups(blanks.said):
            nodes += [(side, node) for node in group]
            looks += [(len(group), frozenset(blanks.said[node])) for node in group]
    ids = {node: i for i, node in enumerate(nodes)}
    links = [
        [(link, ids[side, other]) for link, other in sorted((known, new)[side].links[node])]
        for side, node in nodes
    ]
    namesakes = {i: ids.get((0, node)) for (side, node), i in ids.items() if side}
    same = {nodes[i][1]: nodes[j][1] for i, j in paired(looks, links, namesakes).items()}
    for node, name in same.items():
        if {(link, same.get(other)) for link, other in new.links[node]} != known.links[name]:
            raise _undecided(f"{node} and those around it are linked only to lookalikes")
    return same


def _contained(
    small: _Blanks, large: _Blanks, done: set[str], taken: set[str], must_decide: bool
) -> dict[str, str]:
    """Finds the other groups of ``small`` in ``large``, which says more about them."""
    left = small.said.keys() - done
    own, theirs = small.holders(left), large.holders(large.said.keys() - taken)
    found: dict[str, str] = {}
    for group in small.groups(left):
        if not done.isdisjoint(group):
            continue
        if not all(statement in theirs for node in group for statement in small.said[node]):
            continue
        # Begin at a node that its statements single out.
        seeds = (node for node in group if _holding(own, small.said[node]) == {node})
        if (seed := next(seeds, None)) is None:
            continue
        places = sorted(_holding(theirs, small.said[seed]) - taken)
        fits = [fit for place in places if (fit := _fit(small, large, seed, place, taken))]
        if len(fits) == 1:
            found |= fits[0]
            taken.update(fits[0].values())
        elif fits and must_decide:
            rivals = " or ".join(fit[seed] for fit in fits[:2])
            raise _undecided(f"the run's {seed} could be {rivals}, which both say all that it does")
    return found


def _holding(holders: dict[tuple[Link, str], set[str]], said: set[tuple[Link, str]]) -> set[str]:
    rarest, *others = sorted((holders[statement] for statement in said), key=len)
    return rarest.intersection(*others) if len(rarest) <= MAX_ALIKE else set()


def _fit(small: _Blanks, large: _Blanks, seed: str, place: str, taken: set[str]) -> dict[str, str]:
    """Follows the links from ``seed``. Returns the place of its whole group, or nothing."""
    places, used, queue = {seed: place}, {place}, [seed]
    for node in queue:
        around = large.links[places[node]]
        free = {other for _, other in around if other not in used and other not in taken}
        holders = large.holders(free)
        # The node with the most statements chooses first, and takes the closest fit.
        for link, other in sorted(small.links[node], key=lambda p: (-len(small.said[p[1]]), p)):
            if other not in places:
                fitting = _holding(holders, small.said[other]) - used
                fitting = {each for each in fitting if (link, each) in around}
                if not fitting:
                    return {}
                places[other] = min(fitting, key=lambda each: (len(large.said[each]), each))
                used.add(places[other])
                queue.append(other)
            elif (link, places[other]) not in around:
                return {}
    return places


def _note_changed_groups(new: _Blanks, known: _Blanks, renamed: dict[str, str]) -> None:
    """One corrected statement makes a whole group new, which a user would not expect of many."""
    looks = Counter(frozenset(known.said[n]) for n in known.said.keys() - renamed.values())
    for group in new.groups(new.said.keys() - renamed.keys()):
        alike = sum(looks[frozenset(new.said[n])] == 1 for n in group if n not in renamed)
        if alike >= LARGE_GROUP and 2 * alike > len(group):
            warn(
                f"{group[0]} and {len(group) - 1:,} blank nodes around it count as new, since "
                "what is said about some has changed. Most look like old ones. If they are the "
                "old ones, their facts are now there twice: train anew on the whole graph"
            )
            return


def _undecided(reason: str) -> ValueError:
    return ValueError(
        f"Cannot tell which blank nodes of the new facts the run has already: {reason}. Their "
        "labels mean nothing outside their file. Give them IRIs, or train anew on the whole graph"
    )
