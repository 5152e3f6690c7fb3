"""Walking outward from each query's entity: which edges a hop follows, and what they reach.

Each function is defined in plain PyTorch, for any device. On the CPU its twin in
``walk_kernel`` runs instead, and gives the same tensors.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.basic import expand_ranges, find_keys, pointers
from pyg_relkg.ops.dispatch import with_kernel

NUM_BUCKETS = 12
"""Counts fall into the buckets 0, 1, 2, 3-4, 5-8, ..., 257-512 and more."""
NUM_ROLES = 3
"""An edge's relation is any other (0), the query's own (1), or the reverse of that (2)."""


class Adjacency(NamedTuple):
    """Edges sorted by source and relation. A *row* is the edges of one source and relation."""

    node_ptr: Tensor  # [entities + 1], into rows
    row_ptr: Tensor  # [rows + 1], into edges
    row_rel: Tensor  # [rows]
    row_count: Tensor  # [rows], without the hidden edges
    row_bucket: Tensor  # [rows], of that count
    target: Tensor  # [edges]
    reverse_row: Tensor  # [edges], the row of the edge's reverse
    hidden: Tensor  # [edges]


class Reach(NamedTuple):
    """What each query has reached, in the order of arrival. An entity keeps its *column*."""

    node: Tensor  # [queries, columns], padded with the number of entities
    bucket: Tensor  # [queries, columns], of how many such queries the entity already answers
    size: Tensor  # [queries]


class Senders(NamedTuple):
    """The states that may send, by query and then in the order in which they do."""

    ptr: Tensor  # [queries + 1]
    state: Tensor  # [states]
    node: Tensor  # [states]


class Edges(NamedTuple):
    """The edges that a hop follows, by query."""

    ptr: Tensor  # [queries + 1]
    state: Tensor  # [edges], that sends
    rel: Tensor  # [edges]
    kind: Tensor  # [edges], numbers (role, bucket at the source, bucket at the target)
    column: Tensor  # [edges], of the target


def bucket_of(count: Tensor) -> Tensor:
    bounds = F.pad(2 ** torch.arange(NUM_BUCKETS - 2, device=count.device), (1, 0))
    return torch.bucketize(count, bounds).to(torch.uint8)


def rows_of(graph: Adjacency, node: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of some entities, as (the entity's position in ``node``, the row)."""
    start = graph.node_ptr[node].long()
    return expand_ranges(start, graph.node_ptr[node + 1] - start)


def first_edges(graph: Adjacency, row: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
    """The first ``taken`` visible edges of each row, as (the row's position, the edge)."""
    num_hidden = graph.row_ptr[row + 1] - graph.row_ptr[row] - graph.row_count[row]
    in_row, edge = expand_ranges(graph.row_ptr[row].long(), (taken + num_hidden) * (taken > 0))
    visible = ~graph.hidden[edge]
    followed = (visible & (_sum_before(visible.long(), in_row) < taken[in_row])).nonzero().view(-1)
    return in_row[followed], edge[followed]


def row_buckets(graph: Adjacency, node: Tensor, rel: Tensor) -> Tensor:
    """The bucket of how many edges of ``rel[i]`` leave ``node[i]``."""
    owner, row = rows_of(graph, node)
    found = (graph.row_rel[row] == rel[owner]).int() * graph.row_bucket[row]
    return found.new_zeros(len(node)).index_add_(0, owner, found).to(torch.uint8)


@with_kernel
def fanout(graph: Adjacency, node: Tensor, cap: int) -> Tensor:
    """How many edges each entity has, counting at most ``cap`` of a relation."""
    owner, row = rows_of(graph, node)
    return torch.zeros_like(node).index_add_(0, owner, graph.row_count[row].clamp(max=cap).long())


@with_kernel
def follow(
    graph: Adjacency,
    reach: Reach,
    senders: Senders,
    rel: Tensor,
    reverse: Tensor,
    num_edges: Tensor,
    cap: int,
) -> tuple[Edges, Reach]:
    """Follows the first ``cap`` visible edges of each row of the senders, up to a budget.

    Args:
        graph: The graph.
        reach: What earlier hops have reached.
        senders: Where this hop starts.
        rel: ``[queries]``, each query's relation.
        reverse: ``[queries]``, the reverse of that.
        num_edges: ``[queries]``, how many edges to follow: at most the senders' :func:`fanout`.
        cap: The most edges to follow in one row.

    Returns:
        The edges, and ``reach`` with their new targets added.
    """
    sender, row = rows_of(graph, senders.node)
    query = torch.repeat_interleave(senders.ptr.diff(), output_size=len(senders.node))[sender]
    capped = graph.row_count[row].clamp(max=cap).long()
    taken = capped.minimum(num_edges[query] - _sum_before(capped, query)).clamp(min=0)
    in_row, edge = first_edges(graph, row, taken)
    query = query[in_row]

    edge_rel = graph.row_rel[row[in_row]]
    role = (edge_rel == rel[query]) + 2 * (edge_rel == reverse[query])
    kind = role * NUM_BUCKETS + graph.row_bucket[row[in_row]]
    kind = kind * NUM_BUCKETS + graph.row_bucket[graph.reverse_row[edge]]
    column, reach = _arrive(graph, reach, query, graph.target[edge].long(), reverse)
    state = senders.state[sender[in_row]].int()
    return Edges(pointers(query, len(rel)), state, edge_rel, kind.int(), column.int()), reach


@with_kernel
def locate(reach: Reach, node: Tensor) -> Tensor:
    """The column of each of ``[queries, C]`` entities, or -1 if its query has not reached it."""
    reached, column = reach.node.long().sort(1)
    place = torch.searchsorted(reached, node.contiguous()).clamp(max=reached.size(1) - 1)
    return column.gather(1, place).where(reached.gather(1, place) == node, -1)


@with_kernel
def contains(keys: Tensor, start: Tensor, count: Tensor, wanted: Tensor) -> Tensor:
    """Whether each of ``[queries, C]`` is in its query's range of the distinct, sorted keys."""
    place, is_key = find_keys(keys, wanted)
    return is_key & (place >= start.unsqueeze(1)) & (place < (start + count).unsqueeze(1))


def _sum_before(values: Tensor, group: Tensor) -> Tensor:
    """The sum of the earlier values in the same run of the sorted ``group``."""
    before = values.cumsum(0) - values
    return before - before[torch.searchsorted(group, group)]


def _arrive(
    graph: Adjacency, reach: Reach, query: Tensor, target: Tensor, reverse: Tensor
) -> tuple[Tensor, Reach]:
    """Gives the next free columns to new targets. Returns each target's column too."""
    num_nodes = len(graph.node_ptr) - 1
    old = reach.node.where(reach.node < num_nodes, reach.node[:, :1])  # Repeats do no harm.
    first_key = torch.arange(len(old), device=old.device).unsqueeze(1) * num_nodes
    keys = torch.cat([(first_key + old).flatten(), query * num_nodes + target])
    pairs, pair = keys.unique(return_inverse=True)
    arrival = torch.arange(len(keys), device=keys.device)
    arrival = torch.full_like(pairs, len(keys)).scatter_reduce_(0, pair, arrival, "amin")

    query, node = pairs // num_nodes, pairs % num_nodes
    column = torch.empty_like(pairs)
    column[(query * len(keys) + arrival).argsort()] = _sum_before(torch.ones_like(query), query)
    size = pointers(query, len(old)).diff()
    shape = len(size), int(size.max())
    nodes = reach.node.new_full(shape, num_nodes).index_put_((query, column), node.int())
    buckets = reach.bucket.new_zeros(shape)
    buckets[query, column] = row_buckets(graph, node, reverse[query])
    return column[pair[old.numel() :]], Reach(nodes, buckets, size)
