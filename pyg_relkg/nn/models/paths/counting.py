"""What a graph says about its own relations. Nothing here is learned."""

from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.paths.chains import search_chains
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.ops.basic import check_range, pointers
from pyg_relkg.ops.paths.chains import Examples
from pyg_relkg.ops.paths.votes import OWN_SLOT, REVERSE_SLOT
from pyg_relkg.ops.paths.walk import first_edges, rows_of

EXAMPLES, RELATED = 256, 64
"""A relation is counted on this many of its facts, and tells this many relations apart."""
WALKS, MAX_BRANCHES = (512, 96), (6, 2)
"""At each step, walks branch so as to make about this many of a chain, which few examples need."""
SCOUTS, SCOUTED_ROWS, SCOUT_WEIGHT = 16, 32, 0.1
"""From the ends of a few examples, one step also finds relations for the middle of a chain."""
AT_ONCE, MAX_KEPT = 128, 2048
"""How many relations are counted together, and how many a graph keeps the counts of."""
NUM_FAVORITES = 16
NUM_ENDS, NUM_SIZES, NUM_OWN = 6, 2, 8


class RelationCounts(NamedTuple):
    """The counts of some asked relations. Each has *slots* for the relations that matter to it.

    Slot 0 stands for all other relations, 1 is the asked one, and 2 is its reverse. The rest
    also come in pairs of a relation and its reverse.
    """

    relation: Tensor
    """``[asked, slots]``: the relation in each slot. It is -1 in slot 0 and in unused slots."""
    ends: Tensor
    """``[asked, slots, 6]``. For the asked relation's heads and then for its tails: the share of
    its facts whose end has the slot's relation too; its facts for each entity that has that
    relation; and the share of those entities that are such an end."""
    chains: Tensor
    """``[asked, slots, 24]``. For each place in a chain of one, two and three steps, the best
    that a chain with the slot's relation there has in four measures: its precision and recall,
    and both again with any one step more."""
    sizes: Tensor
    """``[asked, slots, 2]``: the edges of the slot's relation, and the entities that have one."""
    own: Tensor
    """``[asked, 8]``: the examples' number and their share of self-loops; and at their heads and
    at their tails, the mean logarithms of the rows and of the edges, and the share without any."""
    steps: Tensor
    """``[asked, tags, slots, 2]``: the grade and the tag of a chain, once a slot is added to it."""
    favorites: Tensor
    """``[asked, 16]``: the tails that most examples have, and two at least, or else -1."""
    of_favorites: Tensor
    """``[asked, 16, slots]``: how many of a favourite's examples have a head with the slot's
    relation. Slot 0 counts them all."""


def count_relations(graph: MessageGraph, rel: Tensor) -> RelationCounts:
    """Counts how well short chains of relations predict each relation of ``rel``.

    Up to 256 facts of a relation are taken out in turn, and walks of up to three steps from each
    one's head are checked against its tail. That is done when a relation is first asked, and its
    cost does not depend on the other relations. The same graph always gives the same counts.

    Args:
        graph: The graph.
        rel: ``[asked]``. Relation ``r + num_relations`` is ``r`` reversed.

    Returns:
        The counts, which are all that the pretrained path model knows of a relation.

    Example:
        >>> facts = Triples(head=tensor([0, 0]), rel=tensor([0, 1]), tail=tensor([1, 1]))
        >>> count_relations(MessageGraph(facts, 2, 2), tensor([0])).relation
        tensor([[-1,  0,  2,  1,  3]])
    """
    check_range("rel", rel, 2 * graph.num_relations)
    if rel.dim() != 1 or len(rel) == 0:
        raise ValueError(f"Expected 'rel' to list at least one relation (got {list(rel.shape)})")
    return Counter.of(graph)(rel.long())


class Counter:
    """Counts a graph's relations when they are first asked. Hidden edges do not count."""

    def __init__(self, graph: PathGraph, examples: int = EXAMPLES) -> None:
        self.graph, self.examples = graph, examples
        self._kept: dict[int, tuple[Tensor, ...]] = {}

    @staticmethod
    def of(graph: MessageGraph) -> "Counter":
        return graph.cached(_counter)

    @torch.inference_mode(False)
    def __call__(self, rel: Tensor) -> RelationCounts:
        wanted, kept = rel.tolist(), self._kept
        if missing := sorted(set(wanted).difference(kept)):
            # A new dictionary, since another thread may be reading the old one.
            is_full = len(kept) + len(missing) > MAX_KEPT
            kept = {each: kept[each] for each in (wanted if is_full else kept) if each in kept}
            for some in rel.new_tensor(missing).split(AT_ONCE):
                counts = zip(*self._count(some), strict=True)
                kept.update(zip(some.tolist(), counts, strict=True))
            self._kept = kept
        return RelationCounts(*map(torch.stack, zip(*map(kept.__getitem__, wanted), strict=True)))

    @cached_property
    def _sizes(self) -> Tensor:
        """``[relations + 1, 2]``, with zeros last for slots that have no relation.

        Where the first entities of a grown graph have enough examples, later ones do not count.
        """
        graph, is_old = self.graph.adjacency, self.graph.is_old

        def sizes(count: Tensor) -> Tensor:
            totals = count.new_zeros(2, 2 * self.graph.num_relations + 1)
            for total, each in zip(totals, (count, count.clamp(max=1)), strict=True):
                total.index_add_(0, graph.row_rel, each)
            return totals.T.float()

        if is_old is None:
            return sizes(graph.row_count)
        of_old = sizes(graph.row_count * is_old.repeat_interleave(graph.node_ptr.diff()))
        return of_old.where(of_old[:, :1] >= self.examples, sizes(graph.row_count))

    def _count(self, rel: Tensor) -> RelationCounts:
        examples = self._examples(rel)
        heads, tails = (_End(self.graph, examples, end) for end in (examples.head, examples.tail))
        relation = _choose_slots(self.graph, rel, [heads, tails])
        slot = slots_by_relation(relation, self.graph.num_relations)
        sizes, number = self._sizes[relation], examples.ptr.diff().float().unsqueeze(1)
        loops = heads.mean((examples.head == examples.tail).float().unsqueeze(1))
        head_shares, head_means, has = heads.describe(slot, OWN_SLOT, sizes)
        tail_shares, tail_means, _ = tails.describe(slot, REVERSE_SLOT, sizes)
        chains = search_chains(self.graph.adjacency, examples, slot, relation.size(1))
        favorites, place = _favorites(heads.asked, examples.tail, len(rel), self.graph.num_nodes)
        of_favorites = has.new_zeros(favorites.numel() + 1, has.size(1)).index_add_(0, place, has)
        return RelationCounts(
            relation=relation,
            ends=torch.cat([head_shares, tail_shares], 2),
            chains=chains.best,
            sizes=sizes,
            own=torch.cat([number, loops, head_means, tail_means], 1),
            steps=chains.steps,
            favorites=favorites,
            of_favorites=of_favorites[:-1].unflatten(0, favorites.shape),
        )

    def _examples(self, rel: Tensor) -> Examples:
        """The facts that draw the lowest lots, so that no other fact changes a fact's luck."""
        graph = self.graph.adjacency
        asked, row, head = self.graph.rows_of_relations(rel)
        at, edge = first_edges(graph, row, graph.row_count[row])
        asked, head, tail = asked[at], head[at], graph.target[edge].long()
        kept = _first_of_each(asked, self.graph.lots(head, rel[asked], tail), self.examples)
        ptr = pointers(asked[kept], len(rel))
        branches = rel.new_tensor(WALKS) // ptr.diff().clamp(min=1).unsqueeze(1)
        branches = branches.minimum(rel.new_tensor(MAX_BRANCHES)).clamp(min=1)
        return Examples(rel, ptr, head[kept], tail[kept], branches)


def _counter(graph: MessageGraph) -> Counter:
    return Counter(PathGraph.of(graph))


def slots_by_relation(relation: Tensor, num_relations: int) -> Tensor:
    """From each slot's relation to each relation's slot: ``[asked, relations]``, uint8."""
    size, number = 2 * num_relations, torch.arange(relation.size(1), device=relation.device)
    slot = relation.new_zeros(len(relation), size + 1, dtype=torch.uint8)
    slot.scatter_(1, relation.where(relation >= 0, size), number.byte().expand_as(relation))
    return slot[:, :size].contiguous()


class _End:
    """The heads or the tails of the examples, with their rows."""

    def __init__(self, graph: PathGraph, examples: Examples, node: Tensor) -> None:
        self.graph, self.ptr, self.number = graph, examples.ptr, examples.ptr.diff()
        self.asked = torch.repeat_interleave(self.number, output_size=len(node))
        fact, row = rows_of(graph.adjacency, node)
        is_visible = (graph.adjacency.row_count[row] > 0).nonzero().view(-1)
        self.fact, self.row = fact[is_visible], row[is_visible]
        self.rel, self.its_asked = graph.adjacency.row_rel[self.row].long(), self.asked[self.fact]

    def mean(self, by_fact: Tensor) -> Tensor:
        total = by_fact.new_zeros(len(self.number), by_fact.size(1))
        return total.index_add_(0, self.asked, by_fact) / self.number.clamp(min=1).unsqueeze(1)

    def one_step_away(self) -> tuple[Tensor, Tensor]:
        """The asked relation and the relation of each row of some of the ends' neighbours."""
        graph = self.graph.adjacency
        is_scout = self.fact - self.ptr[self.its_asked] < SCOUTS
        is_scout &= _place_in_group(self.fact) < SCOUTED_ROWS
        at, edge = first_edges(graph, self.row[is_scout], torch.ones_like(self.row[is_scout]))
        size = self.graph.num_nodes
        keys = (self.its_asked[is_scout][at] * size + graph.target[edge]).unique()
        owner, row = rows_of(graph, keys % size)
        is_visible = graph.row_count[row] > 0
        return (keys // size)[owner[is_visible]], graph.row_rel[row[is_visible]].long()

    def describe(self, slots: Tensor, own_slot: int, sizes: Tensor) -> tuple[Tensor, ...]:
        """This end's part of ``ends`` and of ``own``, and which slots each example's end has.

        An example's own edge is left out.
        """
        slot = slots.view(-1)[self.its_asked * slots.size(1) + self.rel].long()
        is_own = slot == own_slot
        count = self.graph.adjacency.row_count[self.row].float() - is_own.float()
        has = count.clamp(max=1)
        rows, edges, others = (
            has.new_zeros(len(self.asked)).index_add_(0, self.fact, each)
            for each in (has, count, count * is_own)
        )
        own = self.mean(torch.stack([rows.log1p(), edges.log1p(), (edges == 0).float()], 1))

        place, has = self.its_asked * sizes.size(1) + slot, has * (slot > 0)
        facts, entities = (
            has.new_zeros(sizes.shape[:2]).view(-1).index_add_(0, place, each).view(sizes.shape[:2])
            for each in (has, has / (1 + others[self.fact]))
        )
        number = self.number.unsqueeze(1)
        by_source = sizes[:, OWN_SLOT, :1] / number.clamp(min=1) / (sizes[:, :, 1] + 1)
        shares = torch.stack([facts / (number + 1), facts * by_source, entities * by_source], 2)
        by_example = has.new_zeros(len(self.asked), sizes.size(1)).index_put_(
            (self.fact, slot), has
        )
        return shares, own, by_example.index_fill_(1, slot.new_zeros(1), 1)


def _choose_slots(graph: PathGraph, rel: Tensor, ends: list[_End]) -> Tensor:
    """``[asked, slots]``: the relations that the examples' ends have most often."""
    size, asked = graph.num_relations, torch.arange(len(rel), device=rel.device)
    merit = rel.new_zeros(len(rel) * size)
    for end in ends:
        near = end.its_asked, end.rel, round(1 / SCOUT_WEIGHT)
        for owner, found, weight in near, (*end.one_step_away(), 1):
            merit.index_add_(0, owner * size + found % size, torch.full_like(owner, weight))
    merit[asked * size + rel % size] = 0
    ids = torch.arange(size, device=rel.device)  # Of equals, the earlier relation wins.
    best, others = (merit.view(-1, size) * size - ids).topk(min(RELATED, size) - 1)
    chosen = torch.cat([rel.unsqueeze(1), others.where(best > 0, -1)], 1)
    pairs = torch.stack([chosen, graph.reverse(chosen).where(chosen >= 0, -1)], 2)
    return F.pad(pairs.flatten(1), (1, 0), value=-1)


def _favorites(asked: Tensor, tail: Tensor, size: int, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Also returns each example's place in the flattened table, or else the table's length."""
    keys, key, count = (asked * num_nodes + tail).unique(return_inverse=True, return_counts=True)
    kept = _first_of_each(keys // num_nodes, len(tail) - count, NUM_FAVORITES)
    kept = kept[count[kept] > 1]
    owner = keys[kept] // num_nodes
    place = owner * NUM_FAVORITES + _place_in_group(owner)
    favorites = tail.new_full((size * NUM_FAVORITES,), -1).index_put_(
        (place,), keys[kept] % num_nodes
    )
    return favorites.view(size, -1), torch.full_like(keys, len(favorites)).index_put_(
        (kept,), place
    )[key]


def _place_in_group(group: Tensor) -> Tensor:
    """Numbers the members of each run of the sorted ``group``."""
    return torch.arange(len(group), device=group.device) - torch.searchsorted(group, group)


def _first_of_each(group: Tensor, order: Tensor, count: int) -> Tensor:
    """The positions of the ``count`` lowest of ``order``, below 2^41, in each sorted ``group``."""
    return (group << 41 | order).argsort(stable=True)[_place_in_group(group) < count]
