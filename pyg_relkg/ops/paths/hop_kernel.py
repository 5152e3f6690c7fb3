"""The functions of ``hop``, as Numba kernels for the CPU.

A query's aggregates stay in the cache, and nothing is stored for a message. The backward pass
computes them again, but only for the entities that get a gradient.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray as Array
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_relkg.ops.cpu.jit import (
    as_rows,
    inline,
    kernel,
    launch,
    num_threads,
    sum_of_threads,
    zeros_by_thread,
)
from pyg_relkg.ops.cpu.simd import Matrix, Row, Rows, absolute, channel_sum, halves, maximum, sqrt
from pyg_relkg.ops.paths.hop import MAX_LEVEL, MERIT_STEPS, States, Weights
from pyg_relkg.ops.paths.walk import Edges, Reach

NO_STATE, CHOSEN = -1, -2
LOWEST = -(2**63)


def score_arrivals(*arguments: Any) -> Tensor:
    return _ScoreArrivals.apply(*arguments)


def hop(
    x: Tensor,
    weights: Weights,
    scale: Tensor,
    gate: Tensor,
    read: Tensor,
    score: Tensor,
    edges: Edges,
    size: Tensor,
    states: States,
    by_gate: int,
    by_score: int,
) -> tuple[Tensor, Tensor, Tensor, States]:
    state = torch.full(score.shape, NO_STATE, dtype=torch.int32)
    state[states] = torch.arange(len(x), dtype=torch.int32)
    added = (size - states.query.bincount(minlength=len(size))).clamp(max=by_gate + by_score)
    query = torch.cat([states.query, torch.repeat_interleave(added)])
    states = States(query, F.pad(states.column, (0, len(query) - len(x))))
    # The kernel enters the new states into `state` and `states.column`.
    choice = len(x) + added.cumsum(0) - added, by_gate, by_score, states.column
    basis, mix, by_slot, slots, asked = weights
    inputs, layout = (x, basis, mix, by_slot, scale, gate, read), (*edges, size, state)
    score, aggregate, logit = _Hop.apply(*inputs, score, layout, (*slots, asked), choice)
    return score, aggregate, logit, states


class _ScoreArrivals(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        score: Tensor,
        wanted: Tensor,
        prior: Tensor,
        profile: Tensor,
        index: Tensor,
        reach: Reach,
        first: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(wanted, prior, profile)
        ctx.columns, ctx.shape = (index, reach.bucket, first, reach.size), score.shape
        out = score.new_empty(index.shape)
        launch(_arrive, len(out), score, Rows(wanted), prior, Rows(profile), ctx.columns, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        wanted, prior, profile = ctx.saved_tensors
        d_score, d_wanted, d_prior = map(d_out.new_zeros, (ctx.shape, wanted.shape, prior.shape))
        d_profile = zeros_by_thread(len(wanted), profile)
        inputs = Rows(wanted), Rows(profile), len(profile), ctx.columns, d_out
        grads = d_score, Rows(d_wanted), d_prior, Rows(d_profile)
        launch(_arrive_backward, len(wanted), *inputs, *grads)
        return d_score, d_wanted, d_prior, sum_of_threads(d_profile), None, None, None


class _Hop(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        basis: Tensor,
        mix: Tensor,
        by_slot: Tensor,
        scale: Tensor,
        gate: Tensor,
        read: Tensor,
        score: Tensor,
        layout: tuple[Tensor, ...],
        slots: tuple[Tensor, ...],
        choice: tuple[Tensor, int, int, Tensor],
    ) -> tuple[Tensor, Tensor, Tensor]:
        ctx.save_for_backward(x, basis, mix, by_slot, scale, gate, read)
        ctx.layout, ctx.slots = layout, slots
        threads, num_states = num_threads(len(mix)), len(choice[-1])
        score = score.clone(memory_format=torch.contiguous_format)
        aggregate, logit = x.new_empty(num_states, x.size(1)), x.new_empty(num_states)
        launch(
            _hop,
            len(mix),
            as_rows(x, basis, by_slot, scale, gate, read),
            mix,
            slots,
            ctx.layout,
            choice,
            np.full((threads, len(basis)), -1),
            np.empty((threads, 3, score.size(1)), np.int64),
            Rows(x.new_empty(threads, len(basis), x.size(1))),
            Rows(x.new_empty(threads, score.size(1), x.size(1))),
            score,
            Rows(aggregate),
            logit,
        )
        return score, aggregate, logit

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, d_score: Tensor, d_aggregate: Tensor, d_logit: Tensor
    ) -> tuple[Tensor | None, ...]:
        x, basis, mix, by_slot, scale, gate, read = ctx.saved_tensors
        threads, edge_ptr = num_threads(len(mix)), ctx.layout[0]
        d_x, d_mix, d_gate, d_read = (x.new_zeros(each.shape) for each in (x, mix, gate, read))
        d_tables = [zeros_by_thread(len(mix), table) for table in (basis, by_slot, scale)]
        by_relation = x.new_empty(2, threads, len(basis), x.size(1))
        by_column = x.new_empty(2, threads, d_score.size(1), x.size(1))
        longest = max(d_score.size(1), int(edge_ptr.diff().max()))
        launch(
            _hop_backward,
            len(mix),
            as_rows(x, basis, by_slot, scale, gate, read),
            mix,
            ctx.slots,
            ctx.layout,
            (len(by_slot), len(scale)),
            np.full((threads, len(basis)), -1),
            np.empty((threads, 3, longest + 1), np.uint32),
            as_rows(*by_relation, *by_column),
            d_score,
            d_logit,
            as_rows(d_aggregate, d_x, *d_tables, d_gate, d_read),
            d_mix,
        )
        d_basis, d_by_slot, d_scale = map(sum_of_threads, d_tables)
        return d_x, d_basis, d_mix, d_by_slot, d_scale, d_gate, d_read, d_score, None, None, None


@kernel
def _arrive(
    thread: int,
    threads: int,
    score: Array,
    wanted: Matrix,
    prior: Array,
    profile: Matrix,
    columns: tuple,
    out: Array,
) -> None:
    index, bucket, first, size = columns
    for query in range(thread, len(size), threads):
        for column in range(first[query]):
            out[query, column] = score[query, column]
        for column in range(first[query], size[query]):
            match = channel_sum(wanted[query] * profile[index[query, column]])
            out[query, column] = match + prior[query, bucket[query, column]]
        for column in range(size[query], out.shape[1]):
            out[query, column] = 0


@kernel
def _arrive_backward(
    thread: int,
    threads: int,
    wanted: Matrix,
    profile: Matrix,
    num_profiles: int,
    columns: tuple,
    d_out: Array,
    d_score: Array,
    d_wanted: Matrix,
    d_prior: Array,
    d_profile: Matrix,
) -> None:
    index, bucket, first, size = columns
    for query in range(thread, len(size), threads):
        for column in range(first[query]):
            d_score[query, column] = d_out[query, column]
        for column in range(first[query], size[query]):
            grad, row = d_out[query, column], index[query, column]
            if grad != 0:
                d_wanted[query] += profile[row] * grad
                d_profile[thread * num_profiles + row] += wanted[query] * grad
                d_prior[query, bucket[query, column]] += grad


@inline
def _combine(total: Row, message: Row) -> Row:
    return halves(total + message, maximum(total, message))


@inline
def _pair(slots: tuple, query: int, rel: int) -> int:
    of_relation, first, asked = slots
    return first[asked[query]] + of_relation[asked[query], rel]


@inline
def _relation_weight(
    basis: Matrix, mix: Array, by_slot: Matrix, slots: tuple, query: int, rel: int
) -> Row:
    weight, rank = by_slot[_pair(slots, query, rel)], mix.shape[1]
    for i in range(rank):
        weight += basis[rel * rank + i] * mix[query, i]
    return weight


@inline
def _key(merit: float, column: int) -> int:
    """Orders columns by :func:`level`, and then the earlier first."""
    steps = merit * np.float32(MERIT_STEPS)
    return (int(steps if abs(steps) < MAX_LEVEL else 0) << 32) - column


@inline
def _choose(key: Array, state: Array, size: int, count: int, heap: Array) -> None:
    """Marks the ``count`` columns without a state that have the largest keys."""
    count = min(count, size)
    if count == 0:
        return
    for i in range(count):
        heap[i] = LOWEST
    for column in range(size):
        if key[column] > heap[0] and state[column] == NO_STATE:  # It replaces the smallest.
            parent, child = 0, 1
            while child < count:
                child += heap[min(child + 1, count - 1)] < heap[child]
                if heap[child] > key[column]:
                    break
                heap[parent] = heap[child]
                parent, child = child, 2 * child + 1
            heap[parent] = key[column]
    for i in range(count):
        if heap[i] != LOWEST:
            state[-heap[i] & 0xFFFFFFFF] = CHOSEN


@kernel
def _hop(
    thread: int,
    threads: int,
    inputs: tuple,
    mix: Array,
    slots: tuple,
    layout: tuple,
    choice: tuple,
    last_queries: Array,
    keys: Array,
    weight: Matrix,
    total: Matrix,
    score: Array,
    aggregate: Matrix,
    logit: Array,
) -> None:
    x, basis, by_slot, scale, gate, read = inputs
    edge_ptr, sender, rel, kind, target, sizes, states = layout
    first_new, by_gate, by_score, state_column = choice
    # This thread's first rows of `total` and `weight`, and the query that each weight is for.
    own, relations = thread * score.shape[1], thread * last_queries.shape[1]
    last_query = last_queries[thread]
    gate_key, score_key, heap = keys[thread, 0], keys[thread, 1], keys[thread, 2]
    for query in range(thread, len(sizes), threads):
        size, state = sizes[query], states[query]
        for column in range(size):
            total[own + column] = 0
        for edge in range(np.uint32(edge_ptr[query]), np.uint32(edge_ptr[query + 1])):
            if last_query[np.uint32(rel[edge])] != query:
                last_query[rel[edge]] = query
                weight[relations + rel[edge]] = _relation_weight(
                    basis, mix, by_slot, slots, query, rel[edge]
                )
            message = x[sender[edge]] * weight[relations + rel[edge]] * scale[kind[edge]]
            total[own + target[edge]] = _combine(total[own + target[edge]], message)

        for column in range(size):
            raw = total[own + column]
            total[own + column] = squashed = raw / sqrt(absolute(raw) + 1)
            score[query, column] += channel_sum(squashed * read[query])
            score_key[column] = _key(score[query, column], column)
            if by_gate > 0:
                gate_key[column] = _key(channel_sum(squashed * gate[query]), column)
        _choose(gate_key, state, size, by_gate, heap)
        _choose(score_key, state, size, by_score, heap)

        new = first_new[query]
        for column in range(size):
            if state[column] == CHOSEN:
                state[column], state_column[new] = new, column
                new += 1
            if state[column] != NO_STATE:
                aggregate[state[column]] = total[own + column]
                logit[state[column]] = channel_sum(total[own + column] * gate[query])


@kernel
def _hop_backward(
    thread: int,
    threads: int,
    inputs: tuple,
    mix: Array,
    slots: tuple,
    layout: tuple,
    lengths: tuple,
    last_queries: Array,
    lists: Array,
    scratch: tuple,
    d_scores: Array,
    d_logit: Array,
    grads: tuple,
    d_mix: Array,
) -> None:
    x, basis, by_slot, scale, gate, read = inputs
    edge_ptr, sender, rel, kind, target, sizes, states = layout
    weight, d_weight, total, d_total = scratch
    d_aggregate, d_x, d_basis, d_by_slot, d_scale, d_gate, d_read = grads
    num_pairs, num_kinds = lengths
    own, relations = thread * d_scores.shape[1], thread * last_queries.shape[1]
    last_query, rank = last_queries[thread], mix.shape[1]
    columns, edges, rels = lists[thread, 0], lists[thread, 1], lists[thread, 2]
    for query in range(thread, len(sizes), threads):
        state, d_score = states[query], d_scores[query]

        # Lists the columns that get a gradient, and the edges into them, without branches.
        num_columns = num_edges = num_rels = 0
        for column in range(sizes[query]):
            columns[num_columns] = column
            num_columns += (state[column] != NO_STATE) | (d_score[column] != 0)
        for edge in range(np.uint32(edge_ptr[query]), np.uint32(edge_ptr[query + 1])):
            edges[num_edges], end = edge, np.uint32(target[edge])
            num_edges += (state[end] != NO_STATE) | (d_score[end] != 0)

        for i in range(num_columns):
            total[own + columns[i]] = 0
        for i in range(num_edges):
            edge = edges[i]
            if last_query[np.uint32(rel[edge])] != query:
                last_query[rel[edge]], rels[num_rels] = query, rel[edge]
                num_rels += 1
                weight[relations + rel[edge]] = _relation_weight(
                    basis, mix, by_slot, slots, query, rel[edge]
                )
                d_weight[relations + rel[edge]] = 0
            message = x[sender[edge]] * weight[relations + rel[edge]] * scale[kind[edge]]
            total[own + target[edge]] = _combine(total[own + target[edge]], message)

        for i in range(num_columns):
            column = columns[i]
            raw, grad = total[own + column], read[query] * d_score[column]
            root = sqrt(absolute(raw) + 1)
            d_read[query] += raw / root * d_score[column]
            if state[column] != NO_STATE:
                grad += d_aggregate[state[column]] + gate[query] * d_logit[state[column]]
                d_gate[query] += raw / root * d_logit[state[column]]
            grad = grad * (absolute(raw) * 0.5 + 1) / (root * root * root)
            d_total[own + column] = halves(grad, grad * (raw > 0))

        for i in range(num_edges):
            edge = edges[i]
            sent, relation = x[sender[edge]], weight[relations + rel[edge]]
            factor, place = scale[kind[edge]], own + target[edge]
            # The first message that equals the maximum takes its gradient.
            left = d_total[place]
            grad = halves(left, left * (sent * relation * factor >= total[place]))
            d_total[place] = halves(left, left - grad)
            d_x[sender[edge]] += grad * factor * relation
            d_weight[relations + rel[edge]] += grad * factor * sent
            d_scale[thread * num_kinds + kind[edge]] += grad * (sent * relation)

        for i in range(num_rels):
            grad = d_weight[relations + rels[i]]
            d_by_slot[thread * num_pairs + _pair(slots, query, rels[i])] += grad
            for j in range(rank):
                d_basis[(relations + rels[i]) * rank + j] += grad * mix[query, j]
                d_mix[query, j] += channel_sum(grad * basis[rels[i] * rank + j])
