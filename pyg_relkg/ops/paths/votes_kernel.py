"""The functions of ``votes``, as Numba kernels for the CPU. One pair of kernels serves both."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_relkg.ops.cpu.jit import as_rows, inline, kernel, launch, sum_of_threads, zeros_by_thread
from pyg_relkg.ops.cpu.simd import Matrix, Row, Rows, channel_sum, maximum
from pyg_relkg.ops.paths.chains import Slots
from pyg_relkg.ops.paths.counts_kernel import log1p
from pyg_relkg.ops.paths.votes import NUM_TERMS, OWN_SLOT, REVERSE_SLOT, Entities
from pyg_relkg.ops.paths.walk import Adjacency

BLOCK = 256
"""Threads take turns at this many entities."""


def sum_votes(
    votes: Tensor, terms: Tensor, graph: Adjacency, slots: Slots, asked: Tensor, node: Tensor
) -> Tensor:
    each = Entities(asked, node.unsqueeze(1), torch.zeros_like(asked), torch.ones_like(asked))
    return _Votes.apply(votes, terms, votes[:0], graph, slots, each)


def score_votes(
    votes: Tensor, terms: Tensor, read: Tensor, graph: Adjacency, slots: Slots, entities: Entities
) -> Tensor:
    return _Votes.apply(votes, terms, read, graph, slots, entities)


class _Votes(torch.autograd.Function):
    """Gives scores if ``read`` has rows, and otherwise the vectors of a single column."""

    @staticmethod
    def forward(
        ctx: Any,
        votes: Tensor,
        terms: Tensor,
        read: Tensor,
        graph: Adjacency,
        slots: Slots,
        entities: Entities,
    ) -> Tensor:
        ctx.save_for_backward(votes, terms, read)
        # Edges may no longer be hidden in the backward pass.
        count = graph.row_count.clone() if any(ctx.needs_input_grad) else graph.row_count
        entities = entities._replace(node=entities.node.int())
        ctx.layout = (graph.node_ptr, graph.row_rel, count, *slots), entities, len(read) > 0
        node = entities.node
        out = (
            votes.new_zeros(node.shape) if len(read) else votes.new_empty(len(node), votes.size(1))
        )
        vectors = Rows(votes[:0] if len(read) else out)
        launch(_votes, node.numel(), *ctx.layout, as_rows(votes, terms, read), vectors, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        votes, _, read = inputs = ctx.saved_tensors
        size = ctx.layout[1].node.numel()
        grads = [zeros_by_thread(size, weight) for weight in inputs]
        rows = as_rows(*inputs), as_rows(*grads), Rows(votes[:0] if len(read) else d_out)
        launch(_votes_backward, size, *ctx.layout, len(votes), *rows, d_out)
        return *map(sum_of_threads, grads), None, None, None


@inline
def _columns(entities: tuple, query: int, thread: int, threads: int) -> range:
    """A thread's share: a part of each long row, or some of the short rows."""
    _, node, start, stop = entities
    first, size = start[query], stop[query] - start[query]
    if node.shape[1] < BLOCK:
        return range(first, first + size * ((query * node.shape[1] // BLOCK) % threads == thread))
    return range(first + size * thread // threads, first + size * (thread + 1) // threads)


@inline
def _sum(graph: tuple, votes: Matrix, terms: Matrix, asked: int, node: int) -> tuple:
    """The sum before the ReLU, the factor of the votes in it, and those of the terms."""
    node_ptr, row_rel, row_count, slots, first = graph
    total: Row = terms[asked * NUM_TERMS] * 0
    rows = edges = own = reverse = 0
    for row in range(np.uint32(node_ptr[node]), np.uint32(node_ptr[node + 1])):
        count = row_count[row]
        if count > 0:
            slot = slots[asked, np.uint32(row_rel[row])]
            total += votes[first[asked] + slot]
            rows, edges = rows + 1, edges + count
            own += count * (slot == OWN_SLOT)
            reverse += count * (slot == REVERSE_SLOT)
    factor = np.float32(1) / np.sqrt(np.float32(max(rows, 1)))
    has_own, has_reverse = np.float32(own > 0), np.float32(reverse > 0)
    logs = log1p(rows), log1p(edges), log1p(own), log1p(reverse)
    factors = (np.float32(1), *logs, has_own, has_reverse)
    total = total * factor
    for i in range(NUM_TERMS):
        total += terms[asked * NUM_TERMS + i] * factors[i]
    return total, factor, factors


@kernel
def _votes(
    thread: int,
    threads: int,
    graph: tuple,
    entities: tuple,
    reads: bool,
    inputs: tuple,
    vectors: Matrix,
    scores: Array,
) -> None:
    (votes, terms, read), (asked, node, _, _) = inputs, entities
    for query in range(len(asked)):
        for column in _columns(entities, query, thread, threads):
            x = maximum(_sum(graph, votes, terms, asked[query], node[query, column])[0], 0)
            if reads:
                scores[query, column] = channel_sum(x * read[asked[query]])
            else:
                vectors[query] = x


@kernel
def _votes_backward(
    thread: int,
    threads: int,
    graph: tuple,
    entities: tuple,
    reads: bool,
    num_pairs: int,
    inputs: tuple,
    grads: tuple,
    d_vectors: Matrix,
    d_scores: Array,
) -> None:
    node_ptr, row_rel, row_count, slots, first = graph
    (votes, terms, read), (d_votes, d_terms, d_read) = inputs, grads
    for query in range(len(entities[0])):
        asked = entities[0][query]
        own, own_votes = thread * len(first) + asked, thread * num_pairs + first[asked]
        for column in _columns(entities, query, thread, threads):
            if reads and d_scores[query, column] == 0:
                continue
            node = entities[1][query, column]
            total, factor, factors = _sum(graph, votes, terms, asked, node)
            if reads:
                d_read[own] += maximum(total, 0) * d_scores[query, column]
                grad = read[asked] * d_scores[query, column] * (total > 0)
            else:
                grad = d_vectors[query] * (total > 0)
            for i in range(NUM_TERMS):
                d_terms[own * NUM_TERMS + i] += grad * factors[i]
            grad = grad * factor
            for row in range(np.uint32(node_ptr[node]), np.uint32(node_ptr[node + 1])):
                if row_count[row] > 0:
                    d_votes[own_votes + slots[asked, np.uint32(row_rel[row])]] += grad
