"""The functions of ``walk``, as Numba kernels for the CPU."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray as Array
from torch import Tensor

from pyg_relkg.ops.cpu.jit import inline, kernel, launch, num_threads
from pyg_relkg.ops.paths.walk import NUM_BUCKETS, Adjacency, Edges, Reach, Senders

FREE = -1
SCATTER = 2_654_435_761  # Odd, so that multiplying by it permutes a table's slots.


def fanout(graph: Adjacency, node: Tensor, cap: int) -> Tensor:
    out = node.new_empty(len(node))
    launch(_fanout, 1, graph.node_ptr, graph.row_count, node, cap, out)
    return out


def follow(
    graph: Adjacency,
    reach: Reach,
    senders: Senders,
    rel: Tensor,
    reverse: Tensor,
    num_edges: Tensor,
    cap: int,
) -> tuple[Edges, Reach]:
    num_nodes, ptr = len(graph.node_ptr) - 1, F.pad(num_edges.cumsum(0), (1, 0))
    edges = Edges(ptr, *(torch.empty(int(ptr[-1]), dtype=torch.int32) for _ in range(4)))
    most = min(num_nodes, int((reach.size + num_edges).max()))
    room = 0, most + 1 - reach.node.size(1)  # The kernel writes one column ahead.
    grown = Reach(
        F.pad(reach.node, room, value=num_nodes), F.pad(reach.bucket, room), reach.size.clone()
    )
    tables = _hash_tables(len(rel), min(num_nodes, 4 * most))
    launch(_follow, len(rel), graph, senders, rel, reverse, cap, tables, edges, grown)
    used = slice(int(grown.size.max()))
    return edges, Reach(
        grown.node[:, used].contiguous(), grown.bucket[:, used].contiguous(), grown.size
    )


def locate(reach: Reach, node: Tensor) -> Tensor:
    out = node.new_empty(node.shape)
    tables = _hash_tables(len(node), 4 * reach.node.size(1))
    launch(_locate, len(node), reach.node, reach.size, node, tables, out)
    return out


def contains(keys: Tensor, start: Tensor, count: Tensor, wanted: Tensor) -> Tensor:
    out = torch.empty(wanted.shape, dtype=torch.bool)
    launch(_contains, len(wanted), keys, start, count, wanted, out)
    return out


def _hash_tables(num_queries: int, slots: int) -> Array:
    """A table of (entity, column) for each thread. Its length is a power of two."""
    return np.empty((num_threads(num_queries), 1 << (slots - 1).bit_length(), 2), np.int32)


@inline
def _slot(table: Array, node: int) -> int:
    """Where ``node`` is or belongs. Nothing collides in a table as long as the entities' list."""
    mask = len(table) - 1
    slot = (node * SCATTER) & mask
    while (table[slot, 0] != node) & (table[slot, 0] != FREE):
        slot = (slot + 1) & mask
    return slot


@inline
def _fill(table: Array, node: Array, size: int) -> None:
    for slot in range(len(table)):
        table[slot, 0], table[slot, 1] = FREE, FREE
    for column in range(size):
        slot = _slot(table, node[column])
        table[slot, 0], table[slot, 1] = node[column], column


@inline
def _bisect(keys: Array, start: int, count: int, key: int) -> int:
    """Where ``key`` is in a sorted range, if it is there."""
    while count > 1:
        half = count >> 1
        start += half * (keys[start + half] <= key)
        count -= half
    return start


@kernel
def _fanout(
    thread: int, threads: int, node_ptr: Array, row_count: Array, node: Array, cap: int, out: Array
) -> None:
    for i in range(thread, len(node), threads):
        total = 0
        for row in range(np.uint32(node_ptr[node[i]]), np.uint32(node_ptr[node[i] + 1])):
            total += min(row_count[row], cap)
        out[i] = total


@kernel
def _follow(
    thread: int,
    threads: int,
    graph: tuple,
    senders: tuple,
    rel: Array,
    reverse: Array,
    cap: int,
    tables: Array,
    edges: tuple,
    reach: tuple,
) -> None:
    node_ptr, row_ptr, row_rel, row_count, row_bucket, target, reverse_row, hidden = graph
    sender_ptr, sender_state, sender_node = senders
    edge_ptr, edge_state, edge_rel, edge_kind, edge_column = edges
    reached, bucket, sizes = reach
    table = tables[thread]
    for query in range(thread, len(rel), threads):
        node, size = reached[query], sizes[query]
        _fill(table, node, size)
        at, end = edge_ptr[query], edge_ptr[query + 1]
        for sender in range(sender_ptr[query], sender_ptr[query + 1]):
            source, state = sender_node[sender], sender_state[sender]
            for row in range(node_ptr[source], node_ptr[source + 1]):
                if at == end:
                    break
                edge, stop = row_ptr[row], min(at + min(row_count[row], cap), end)
                role = (row_rel[row] == rel[query]) + 2 * (row_rel[row] == reverse[query])
                kind = (role * NUM_BUCKETS + row_bucket[row]) * NUM_BUCKETS
                while at < stop:
                    if not hidden[edge]:
                        # No branch on whether the target is new: it could not be predicted.
                        slot = _slot(table, target[edge])
                        is_new = table[slot, 0] == FREE
                        column = table[slot, 1] + is_new * (size - FREE)
                        table[slot, 0], table[slot, 1] = target[edge], column
                        node[size] = target[edge]
                        size += is_new
                        edge_state[at], edge_rel[at], edge_column[at] = state, row_rel[row], column
                        edge_kind[at] = kind + row_bucket[reverse_row[edge]]
                        at += 1
                    edge += 1
        node[size] = len(node_ptr) - 1

        for column in range(sizes[query], size):
            # The entity has one row at least: that of the reverse of the edge that reached it.
            first, last = node_ptr[node[column]], node_ptr[node[column] + 1]
            row = _bisect(row_rel, first, last - first, reverse[query])
            bucket[query, column] = row_bucket[row] * (row_rel[row] == reverse[query])
        sizes[query] = size


@kernel
def _locate(
    thread: int, threads: int, reached: Array, sizes: Array, node: Array, tables: Array, out: Array
) -> None:
    table = tables[thread]
    for query in range(thread, len(node), threads):
        _fill(table, reached[query], sizes[query])
        for i in range(node.shape[1]):
            out[query, i] = table[_slot(table, node[query, i]), 1]


@kernel
def _contains(
    thread: int, threads: int, keys: Array, start: Array, count: Array, wanted: Array, out: Array
) -> None:
    for query in range(thread, len(wanted), threads):
        for i in range(wanted.shape[1]):
            place = _bisect(keys, start[query], count[query], wanted[query, i])
            out[query, i] = count[query] > 0 and keys[place] == wanted[query, i]
