"""The functions of ``chains``, as Numba kernels for the CPU."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from pyg_relkg.ops.cpu.jit import inline, kernel, launch, num_threads
from pyg_relkg.ops.paths.chains import (
    HITS,
    LOOKS,
    MAX_KNOWN,
    MAX_NEIGHBORS,
    ONWARD,
    PASSES,
    TRIES,
    Examples,
)
from pyg_relkg.ops.paths.walk import NUM_BUCKETS, Adjacency, Edges

NEARNESS, KNOWN = 0, 1


def count_chains(
    graph: Adjacency, examples: Examples, slot: Tensor, longer: Tensor, length: int
) -> Tensor:
    asked, _, chains, slots = longer.shape
    threads, most = num_threads(asked), chains * int(examples.branches.prod(1).max())
    # NumPy's zeros cost only the pages that are touched, which are few in a large graph.
    marks = np.zeros((threads, len(graph.node_ptr), 2), np.float32)
    walks = np.empty((threads, 2, most, 2), np.int32), np.empty((threads, 2, most), np.float32)
    out = torch.zeros(asked, chains, slots, 4)
    launch(_count, asked, graph, examples, slot, longer, length, marks, walks, out)
    return out


def grade_edges(
    edges: Edges, tag: Tensor, asked: Tensor, slot: Tensor, steps: Tensor, columns: int
) -> tuple[Tensor, Tensor]:
    kind, arrived = torch.empty_like(edges.kind), tag.new_zeros(len(asked), columns)
    launch(_grade, len(asked), edges, tag, asked, slot, steps, kind, arrived)
    return kind, arrived


@inline
def _end(graph: tuple, row: int, most: int) -> int:
    """The edge after the first ``most`` visible ones of a row."""
    _, row_ptr, _, row_count, _, _, _, hidden = graph
    end, left = row_ptr[row], min(row_count[row], most)
    if row_ptr[row + 1] - end == row_count[row]:
        return end + left
    while left > 0:
        left -= not hidden[end]
        end += 1
    return end


@inline
def _mark(graph: tuple, head: int, rel: int, tail: int, marks: Array, on: bool) -> None:
    """Marks the other answers and the tail's neighbours, or takes those marks off again."""
    node_ptr, row_ptr, row_rel, row_count, _, target, reverse_row, hidden = graph
    for row in range(node_ptr[head], node_ptr[head + 1]):
        if row_rel[row] == rel:
            for edge in range(row_ptr[row], _end(graph, row, MAX_KNOWN)):
                marks[target[edge], KNOWN] = on and not hidden[edge]
    for row in range(node_ptr[tail], node_ptr[tail + 1]):
        stands_for = np.float32(max(1, row_count[row] / MAX_NEIGHBORS))
        for edge in range(np.uint32(row_ptr[row]), np.uint32(_end(graph, row, MAX_NEIGHBORS))):
            node = np.uint32(target[edge])
            if not on:
                marks[node, NEARNESS] = 0
            elif not hidden[edge]:
                count = row_count[np.uint32(reverse_row[edge])]
                marks[node, NEARNESS] += stands_for / np.float32(count)


@kernel
def _count(
    thread: int,
    threads: int,
    graph: tuple,
    examples: tuple,
    slots: Array,
    longer: Array,
    length: int,
    all_marks: Array,
    all_walks: tuple,
    out: Array,
) -> None:
    node_ptr, row_ptr, row_rel, row_count, _, target, _, hidden = graph
    rels, ptr, heads, tails, branches = examples
    # The entity and the chain of each walk, and its weight: before a step and after it.
    marks, walks, weights = all_marks[thread], all_walks[0][thread], all_walks[1][thread]
    looks = LOOKS[length - 1]
    for asked in range(thread, len(rels), threads):
        slot, rel, sums = slots[asked], rels[asked], out[asked]
        for fact in range(ptr[asked], ptr[asked + 1]):
            head, tail, now, size = heads[fact], tails[fact], 0, 1
            walks[0, 0, 0], walks[0, 0, 1], weights[0, 0] = head, 0, 1
            for step in range(length - 1):
                later, before, size = 1 - now, size, 0
                for i in range(before):
                    node = walks[now, i, 0]
                    for row in range(node_ptr[node], node_ptr[node + 1]):
                        chain = longer[asked, step, walks[now, i, 1], slot[row_rel[row]]]
                        taken = min(row_count[row], branches[asked, step]) * (chain >= 0)
                        for edge in range(row_ptr[row], _end(graph, row, taken)):
                            if not (hidden[edge] or target[edge] == head or target[edge] == tail):
                                walks[later, size, 0], walks[later, size, 1] = target[edge], chain
                                weights[later, size] = weights[now, i] / np.float32(taken)
                                size += 1
                now = later

            _mark(graph, head, rel, tail, marks, True)
            for i in range(size):
                node, chain, weight = walks[now, i, 0], walks[now, i, 1], weights[now, i]
                for row in range(np.uint32(node_ptr[node]), np.uint32(node_ptr[node + 1])):
                    last = slot[np.uint32(row_rel[row])]
                    if last == 0 or row_count[row] == 0:
                        continue
                    hits, rivals, passing, onward = 0, 0, 0, np.float32(0)
                    for edge in range(np.uint32(row_ptr[row]), np.uint32(_end(graph, row, looks))):
                        end = target[edge]
                        counts = (end != head) & (not hidden[edge])
                        passes = counts & (end != tail)
                        hits += counts & (end == tail)
                        passing += passes
                        rivals += passes & (marks[np.uint32(end), KNOWN] == 0)
                        onward += marks[np.uint32(end), NEARNESS] * np.float32(passes)
                    hits *= length > 1 or row_rel[row] != rel
                    each = weight / np.float32(min(row_count[row], looks))
                    sums[chain, last, TRIES] += weight * np.float32(hits + rivals > 0)
                    if hits > 0:
                        sums[chain, last, HITS] += weight / np.float32(1 + rivals)
                    sums[chain, last, PASSES] += each * np.float32(passing)
                    sums[chain, last, ONWARD] += each * onward
            _mark(graph, head, rel, tail, marks, False)


@kernel
def _grade(
    thread: int,
    threads: int,
    edges: tuple,
    tag: Array,
    asked: Array,
    slots: Array,
    all_steps: Array,
    kind: Array,
    all_arrived: Array,
) -> None:
    ptr, state, rel, old_kind, column = edges
    kinds = np.uint32(NUM_BUCKETS**2)
    for query in range(thread, len(asked), threads):
        slot, steps, arrived = slots[asked[query]], all_steps[asked[query]], all_arrived[query]
        for edge in range(np.uint32(ptr[query]), np.uint32(ptr[query + 1])):
            own, step = tag[np.uint32(state[edge])], slot[np.uint32(rel[edge])]
            kind[edge] = steps[own, step, 0] * kinds + np.uint32(old_kind[edge]) % kinds
            at = np.uint32(column[edge])
            arrived[at] = max(arrived[at], steps[own, step, 1])
