"""Made-up graphs with types, hidden groups, hubs, planted rules and noise, at every density."""

import numpy as np
import scipy.sparse as sp
import torch

from pyg_relkg.triples import Triples

MIN_FACTS, MAX_FACTS, DENSE = 500, 50_000, 0.45


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


class World:
    """Entities with hidden traits. Each method draws the heads and tails of one more relation."""

    def __init__(self, rng):
        self.rng, self.is_dense = rng, rng.random() < DENSE
        self.size = int(log_uniform(rng, *((60, 400) if self.is_dense else (200, 5000))))
        types = rng.integers(1, 8)
        self.kind = rng.choice(types, self.size, p=rng.dirichlet(np.ones(types)))
        self.groups = int(log_uniform(rng, 3, 3 + self.size / 6))
        self.group = rng.integers(self.groups, size=self.size)
        self.fame = 0.1 + rng.pareto(rng.uniform(1, 4), self.size).clip(max=100)
        self.fan = log_uniform(rng, *((2, 16) if self.is_dense else (1, 4)))
        self.relations = []

    def of_a_type(self):
        is_in = self.kind == self.rng.choice(self.kind)
        while self.rng.random() < 0.2:
            is_in |= self.kind == self.rng.choice(self.kind)
        return np.flatnonzero(is_in)

    def heads(self):
        """Each has one fact, or as many as its fame brings."""
        rng, heads = self.rng, self.of_a_type()
        heads = rng.permutation(heads)[: 1 + int(len(heads) * log_uniform(rng, 0.05, 1))]
        mean = self.fan * self.fame[heads] ** rng.uniform(0, 1)
        return heads if rng.random() < 0.4 else heads.repeat(1 + rng.poisson(mean.clip(max=40)))

    def preference(self):
        """A head's group likes a few groups of tails, often its own. Few tails make hubs."""
        rng, heads, tails = self.rng, self.heads(), self.of_a_type()
        if rng.random() < 0.3:
            tails = rng.choice(tails, int(log_uniform(rng, 2, 40)))
        tails = tails[self.group[tails].argsort()]
        liked = rng.integers(self.groups, size=(self.groups, rng.integers(1, 4)))
        if rng.random() < 0.5:
            liked[:, 0] = np.arange(self.groups)
        group = liked[self.group[heads], rng.integers(liked.shape[1], size=len(heads))]
        low, high = (self.group[tails].searchsorted(group, side) for side in ("left", "right"))
        is_free = (low == high) | (rng.random(len(heads)) < rng.random() ** 2)
        low, high = np.where(is_free, 0, low), np.where(is_free, len(tails), high)
        mass = np.r_[0, (self.fame[tails] ** rng.uniform(0, 2)).cumsum()]
        return heads, tails[mass.searchsorted(rng.uniform(mass[low], mass[high]), "right") - 1]

    def hierarchy(self):
        """A forest, in which an entity's parent comes earlier in an order by group."""
        nodes = self.of_a_type()
        nodes = nodes[np.lexsort((-self.fame[nodes], self.group[nodes]))]
        place = np.arange(len(nodes))
        first = self.group[nodes].searchsorted(self.group[nodes])
        first = np.where(first == place, 0, first)
        share = self.rng.random(len(nodes)) ** self.rng.uniform(1, 4)
        above = [first + (share * (place - first)).astype(int)]
        for _ in range(self.rng.choice([0, 0, 6])):  # Or all ancestors.
            above.append(above[0][above[-1]])
        return np.tile(nodes, len(above)), nodes[np.concatenate(above)]

    def category(self):
        """The tail follows from which relations the head has."""
        rng, heads, code = self.rng, self.heads(), np.zeros(self.size, int)
        for i in rng.permutation(len(self.relations))[: rng.integers(1, 4)]:
            code = 2 * code + (self.relations[i].sum(int(rng.integers(2))) > 0)
        tails = rng.choice(self.of_a_type(), 8)[code[heads]]
        return heads, np.where(
            rng.random(len(heads)) < rng.random() ** 2, rng.permutation(tails), tails
        )

    def blocks(self):
        """All members of some groups are linked to all members of others, as classes are."""
        rng, is_linked = self.rng, np.zeros((min(self.size, 400),) * 2, bool)
        order = np.lexsort((self.group, self.kind))[rng.integers(1 + self.size - len(is_linked)) :]
        cuts = np.flatnonzero(np.diff(self.group[order[: len(is_linked)]], prepend=-1, append=-1))
        for _ in range(int(log_uniform(rng, 1, 12))):
            first = rng.integers(len(cuts) - 1, size=2)
            last = (first + rng.geometric(rng.uniform(0.3, 1), 2)).clip(max=len(cuts) - 1)
            rows, columns = (slice(cuts[a], cuts[b]) for a, b in zip(first, last, strict=True))
            is_linked[rows, rows if rng.random() < 0.15 else columns] = True
        head, tail = is_linked.nonzero()
        return order[head], order[tail]

    def chain(self):
        rng, pairs = self.rng, None
        steps = [*self.relations, *(matrix.T.tocsr() for matrix in self.relations)]
        for _ in range(rng.choice([1, 2, 3, 4], p=[0.25, 0.45, 0.25, 0.05])):
            for i in rng.permutation(len(steps)):
                walks = np.inf if pairs is None else pairs.sum(0) @ steps[i].sum(1)
                if pairs is None or 10 < walks < 100 * self.size:
                    pairs = steps[i] if pairs is None else (pairs @ steps[i]).sign()
                    break
        return pairs

    def rule(self):
        """Follows from one chain, from either of two, or from both, with gaps and wrong tails."""
        rng, pairs = self.rng, self.chain()
        if (luck := rng.random()) < 0.3:
            pairs = pairs + self.chain()
        elif luck < 0.45:
            pairs = pairs * self.chain()
        elif luck < 0.55:
            pairs = pairs * (self.kind == rng.choice(self.kind))
        head, tail = pairs.nonzero()
        share = min(rng.choice([1, rng.random()]), 5 * self.fan * self.size / max(1, len(head)))
        luck = rng.random(self.size)[head] if rng.random() < 0.3 else rng.random(len(head))
        head, tail = head[luck < share], tail[luck < share]
        is_noise = rng.random(len(head)) < rng.random() ** 4
        return head, np.where(is_noise, rng.permutation(tail), tail)

    def add(self, head, tail):
        if self.rng.random() < 0.12:
            head, tail = np.r_[head, tail], np.r_[tail, head]
        is_kept = (head != tail) | (self.rng.random() < 0.05)
        if is_kept.sum() > 3:
            entries = np.ones(is_kept.sum()), (head[is_kept], tail[is_kept])
            self.relations.append(sp.csr_array(entries, (self.size, self.size)).sign())


def generate(rng):
    world = World(rng)
    makers = world.preference, world.hierarchy, world.blocks, world.category
    chances = rng.dirichlet([4, 0.7, 6 if world.is_dense else 0.2, 1])
    for _ in range(int(log_uniform(rng, 2, 30))):
        world.add(*makers[rng.choice(len(makers), p=chances)]())
    for _ in range(int(log_uniform(rng, 1, 30)) if world.relations else 0):
        world.add(*world.rule())
    if sum(matrix.nnz for matrix in world.relations) < MIN_FACTS:
        return generate(rng)
    rows = [np.insert(np.stack(m.nonzero()), 1, rel, 0) for rel, m in enumerate(world.relations)]
    facts = Triples(*torch.from_numpy(np.concatenate(rows, 1)).long())
    known = min(1 - 0.5 * rng.random() ** 2, MAX_FACTS / len(facts))
    return facts[torch.from_numpy(rng.random(len(facts)) < known)]
