"""Counting how often chains of relations lead to an answer, and grading edges by those counts.

Each asked relation numbers the relations that matter to it. Such a number is a *slot*, and slot 0
stands for all others. ``chains_kernel`` has the CPU's twins of these functions.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.ops.dispatch import with_kernel
from pyg_relkg.ops.paths.walk import NUM_BUCKETS, Adjacency, Edges, first_edges, rows_of

TRIES, HITS, PASSES, ONWARD = range(4)
"""What is summed for a chain: the walks that end at a candidate, and those that end at the answer;
the walks that can go on, and those that one more step takes to the answer."""
LOOKS = 256, 32, 8
"""How many of a row's edges are looked at, for the last step of chains of one, two and three."""
MAX_NEIGHBORS, MAX_KNOWN = 64, 1024
"""The most edges that count in each row of a fact's tail, and in the row of its other answers."""


class Examples(NamedTuple):
    """Some facts of each asked relation."""

    rel: Tensor  # [asked]
    ptr: Tensor  # [asked + 1]
    head: Tensor  # [facts]
    tail: Tensor  # [facts]
    branches: Tensor  # [asked, steps], how many of a row's edges a walk goes on along


class Slots(NamedTuple):
    """Finds the row of an (asked relation, relation) pair in a table of all asked ones' slots."""

    of_relation: Tensor  # [asked, relations], uint8
    first: Tensor  # [asked], the row of its slot 0

    def pairs(self, asked: Tensor, rel: Tensor) -> Tensor:
        return self.first[asked] + self.of_relation[asked, rel]


@with_kernel
def count_chains(
    graph: Adjacency, examples: Examples, slot: Tensor, longer: Tensor, length: int
) -> Tensor:
    """Walks from the head of each example as if the graph lacked it, and sums where walks end.

    A walk passes through neither end of its example. It divides its weight evenly among the edges
    of a row. A *candidate* is any entity but the head and the other answers of its query.

    Args:
        graph: The graph.
        examples: The facts.
        slot: ``[asked, relations]``.
        longer: ``[asked, steps, chains, slots]``. At each step, the chain that a chain and a slot
            make, or -1 if it is not walked. A walk starts as chain 0.
        length: The number of steps, of which the last takes every slot but 0.

    Returns:
        ``[asked, chains, slots, 4]``, by the chain before the last step and that step's slot.
    """
    num_nodes, head, tail = len(graph.node_ptr) - 1, examples.head, examples.tail
    asked = torch.repeat_interleave(examples.ptr.diff(), output_size=len(head))
    fact = torch.arange(len(head), device=head.device)
    node, chain, weight = head, torch.zeros_like(head), torch.ones_like(head).float()
    for step in range(length - 1):
        walk, row = rows_of(graph, node)
        own = asked[fact[walk]]
        chain = longer[own, step, chain[walk], slot[own, graph.row_rel[row]].long()].long()
        taken = graph.row_count[row].minimum(examples.branches[own, step]) * (chain >= 0)
        at, edge = first_edges(graph, row, taken)
        fact, node, weight = fact[walk[at]], graph.target[edge].long(), weight[walk[at]] / taken[at]
        goes_on = (node != head[fact]) & (node != tail[fact])
        fact, node, chain, weight = (x[goes_on] for x in (fact, node, chain[at], weight))

    walk, row = rows_of(graph, node)
    fact, rel = fact[walk], graph.row_rel[row]
    last = slot[asked[fact], rel].long()
    taken = graph.row_count[row].clamp(max=LOOKS[length - 1]) * (last > 0)
    at, edge = first_edges(graph, row, taken)
    its_fact, end = fact[at], graph.target[edge].long()
    is_own = (rel == examples.rel[asked[fact]]) & (length == 1)  # The example's edge is no hit.
    is_tail, is_head = end == tail[its_fact], end == head[its_fact]
    is_hit, passes = is_tail & ~is_head & ~is_own[at], ~is_tail & ~is_head
    keys = its_fact * num_nodes + end
    is_rival = passes & ~torch.isin(keys, _answers(graph, head, examples.rel[asked]))
    nearness = _nearness(graph, tail, keys) * passes

    by_edge = torch.stack([is_hit | is_rival, is_hit, passes, nearness], 1).float()
    candidates, hits, passing, onward = by_edge.new_zeros(len(row), 4).index_add_(0, at, by_edge).T
    count = taken.clamp(min=1)
    sums = candidates > 0, hits / candidates.clamp(min=1), passing / count, onward / count
    out = weight.new_zeros(len(longer), *longer.shape[2:], 4)
    place = asked[fact], chain[walk], last
    return out.index_put_(place, torch.stack(sums, 1) * weight[walk, None], accumulate=True)


def _answers(graph: Adjacency, head: Tensor, rel: Tensor) -> Tensor:
    """``fact * entities + answer`` for the known answers of each fact's query."""
    fact, row = rows_of(graph, head)
    taken = graph.row_count[row].clamp(max=MAX_KNOWN) * (graph.row_rel[row] == rel[fact])
    at, edge = first_edges(graph, row, taken)
    return fact[at] * (len(graph.node_ptr) - 1) + graph.target[edge]


def _nearness(graph: Adjacency, tail: Tensor, keys: Tensor) -> Tensor:
    """For ``fact * entities + node``: the sum over the node's rows of the tail's share in them."""
    fact, row = rows_of(graph, tail)
    count = graph.row_count[row]
    at, edge = first_edges(graph, row, taken := count.clamp(max=MAX_NEIGHBORS))
    share = count[at] / taken[at] / graph.row_count[graph.reverse_row[edge]]
    near = fact[at] * (len(graph.node_ptr) - 1) + graph.target[edge]
    distinct, place = torch.cat([near, keys]).unique(return_inverse=True)
    return share.new_zeros(len(distinct)).index_add_(0, place[: len(near)], share)[
        place[len(near) :]
    ]


@with_kernel
def grade_edges(
    edges: Edges, tag: Tensor, asked: Tensor, slot: Tensor, steps: Tensor, columns: int
) -> tuple[Tensor, Tensor]:
    """Tells each edge how good the chain is that it completes.

    Args:
        edges: The edges of a hop.
        tag: ``[states]``, uint8: the chain by which each sender was reached.
        asked: ``[queries]``, the number of each query's relation among the asked ones.
        slot: ``[asked, relations]``.
        steps: ``[asked, tags, slots, 2]``, uint8: the grade and the tag of the longer chain.
        columns: How many columns the targets have.

    Returns:
        The edges' kinds, with the grade in place of the role; and for ``[queries, columns]``, the
        highest tag that arrives.
    """
    query = torch.repeat_interleave(edges.ptr.diff(), output_size=len(edges.rel))
    own = asked[query]
    grade, longer = steps[own, tag[edges.state].long(), slot[own, edges.rel].long()].int().T
    arrived = longer.new_zeros(len(asked) * columns)
    arrived.scatter_reduce_(0, query * columns + edges.column, longer, "amax")
    kind = grade * NUM_BUCKETS**2 + edges.kind % NUM_BUCKETS**2
    return kind, arrived.view(-1, columns).to(torch.uint8)
