"""Distances from each query to shared candidates, without a ``[batch, candidates, d]`` tensor."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

TILE_ELEMENTS = 1 << 20


def pairwise_distance(query: Tensor, candidates: Tensor, p: float) -> Tensor:
    """The ``p``-norm of ``query[b] - candidates[c]``."""
    if p == 2 and not query.is_mps:  # MPS has no float64.
        return _euclidean(query, candidates)
    if p == 1:
        return in_tiles(lambda difference: difference.abs().sum(-1), query, candidates)
    return in_tiles(lambda difference: difference.norm(p, dim=-1), query, candidates)


def _euclidean(query: Tensor, candidates: Tensor) -> Tensor:
    """In float32, a matrix product would put a vector 0.01 away from itself, and reorder ranks."""
    left, parts = query.double(), []
    left_squares = left.square().sum(1, keepdim=True)
    step = max(1, TILE_ELEMENTS * (1 if query.is_cpu else 128) // 4 // max(query.shape))
    for right in map(Tensor.double, candidates.split(step)):
        squares = left_squares + torch.linalg.vecdot(right, right)
        parts.append(squares.addmm_(left, right.T, alpha=-2).to(query.dtype))
    return torch.cat(parts, 1).clamp_(min=torch.finfo(query.dtype).tiny).sqrt_()


def projected_distance(
    query: Tensor,
    candidates: Tensor,
    group: Tensor,
    project: Callable[[Tensor, Tensor], Tensor],
    weights: Tensor,
    p: float,
) -> Tensor:
    """The ``p``-norm of ``query[b] - project(candidates, weights[group[b]])[c]``."""
    if len(query) == 0:
        return query.new_empty(0, len(candidates))

    def distances(query: Tensor, candidates: Tensor, weight: Tensor) -> Tensor:
        return pairwise_distance(query, project(candidates, weight), p)

    # One group's projection of the candidates exists at a time.
    order = group.argsort(stable=True)
    queries = query.index_select(0, order).split(group.bincount().tolist())
    parts = [recomputed(distances, q, candidates, w) for q, w in zip(queries, weights, strict=True)]
    return torch.cat(parts).index_select(0, order.argsort())


def sum_of_moduli(difference: Tensor) -> Tensor:
    """Of complex vectors stored as their real parts, then their imaginary parts."""
    real, imaginary = difference.chunk(2, dim=-1)
    squares = torch.addcmul(real * real, imaginary, imaginary)
    return squares.clamp_(min=torch.finfo(squares.dtype).tiny).sqrt_().sum(-1)


def in_tiles(norm: Callable[[Tensor], Tensor], query: Tensor, candidates: Tensor) -> Tensor:
    """``norm(query[b] - candidates[c])`` by tiles, which the backward pass computes again."""

    def tile(query: Tensor, candidates: Tensor) -> Tensor:
        return norm(query.unsqueeze(1) - candidates)

    pairs = max(1, TILE_ELEMENTS * (1 if query.is_cpu else 32) // query.size(1))
    rows = max(1, min(query.size(0), int(pairs**0.5)))
    rows = max(rows, pairs // max(1, candidates.size(0)))
    columns = candidates.split(max(1, pairs // rows))
    return torch.cat(
        [torch.cat([recomputed(tile, q, c) for c in columns], dim=1) for q in query.split(rows)]
    )


def recomputed(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Calls ``function`` and keeps none of its intermediate results for the backward pass."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)
    return function(*inputs)
