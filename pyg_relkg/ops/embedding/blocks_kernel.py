"""The function of ``blocks`` for the CPU, where a product for each block beats padding."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_relkg.ops.basic import empty
from pyg_relkg.ops.embedding.blocks import Blocks, Kind, padded
from pyg_relkg.ops.matmul.matrices import Runs, listed
from pyg_relkg.ops.matmul.products import multiply


def block_products(query: Tensor, candidates: Tensor, blocks: Blocks, kind: Kind) -> Tensor:
    return _BlockProducts.apply(query, candidates, blocks, kind)


class _BlockProducts(torch.autograd.Function):
    """A squared distance is ``|q|^2 + |c|^2 - 2 q . c``."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, candidates: Tensor, blocks: Blocks, kind: Kind) -> Any:
        ctx.save_for_backward(query, candidates)
        ctx.blocks, ctx.kind = blocks, kind
        rows, columns = blocks
        out = empty(query, len(query), max(columns))
        operands = Runs(query, rows), Runs(candidates, columns).mT, Runs(out, rows, columns)
        if kind == "distance":
            of_candidates = padded(_squared_norms(candidates), columns)
            torch.index_select(of_candidates, 0, blocks.of_row(), out=out)
            out += _squared_norms(query).unsqueeze(1)
            multiply(*operands, factor=-2, adds=True)
        else:
            out[:, min(columns) :] = 0
            multiply(*operands, may_round=kind == "dot")
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (query, candidates), (rows, columns) = ctx.saved_tensors, ctx.blocks
        d_query, d_candidates = empty(query, *query.shape), empty(query, *candidates.shape)
        d_scores, is_distance = Runs(grad.contiguous(), rows, columns), ctx.kind == "distance"
        if is_distance:
            parts = listed(d_scores)
            by_row, by_column = (torch.cat([part.sum(dim) for part in parts]) for dim in (1, 0))
            torch.mul(query, 2 * by_row.unsqueeze(1), out=d_query)
            torch.mul(candidates, 2 * by_column.unsqueeze(1), out=d_candidates)
        factor, may_round = -2 if is_distance else 1, ctx.kind == "dot"
        product = partial(multiply, factor=factor, adds=is_distance, may_round=may_round)
        product(d_scores, Runs(candidates, columns), Runs(d_query, rows))
        product(d_scores.mT, Runs(query, rows), Runs(d_candidates, columns))
        return d_query, d_candidates, None, None


def _squared_norms(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=1).square_()
