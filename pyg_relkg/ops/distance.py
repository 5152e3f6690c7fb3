"""Distances from each query to shared candidates, without a ``[batch, candidates, d]`` tensor."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

TILE_ELEMENTS = 1 << 20


def euclidean_factors(query: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Two matrices whose rows' dot products are the squared distances."""
    left = F.pad(query.square().sum(1, keepdim=True), (0, 1), value=1.0)
    right = F.pad(candidates.square().sum(1, keepdim=True), (1, 0), value=1.0)
    return torch.cat([query, left], dim=1), torch.cat([-2 * candidates, right], dim=1)


def pairwise_distance(query: Tensor, candidates: Tensor, p: float) -> Tensor:
    """The ``p``-norm of ``query[b] - candidates[c]``."""
    if p == 2 and not query.is_mps:  # MPS has no float64.
        # In float32, a matrix product puts a vector 0.01 away from itself, and reorders ranks.
        left, right = euclidean_factors(query.double(), candidates.double())
        return (left @ right.T).to(query.dtype).clamp_(min=torch.finfo(query.dtype).tiny).sqrt_()
    if p == 1:
        return in_tiles(lambda difference: difference.abs().sum(-1), query, candidates)
    return in_tiles(lambda difference: difference.norm(p, dim=-1), query, candidates)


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
