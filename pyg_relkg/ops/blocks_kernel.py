"""The function of ``blocks`` for the CPU, where a product for each block beats padding."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_relkg.ops.basic import empty
from pyg_relkg.ops.blocks import Blocks, Kind
from pyg_relkg.ops.products import quick_product
from pyg_relkg.ops.threads import run_products


def block_products(query: Tensor, candidates: Tensor, blocks: Blocks, kind: Kind) -> Tensor:
    return _BlockProducts.apply(query, candidates, blocks, kind)


class _BlockProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, candidates: Tensor, blocks: Blocks, kind: Kind) -> Any:
        ctx.save_for_backward(query, candidates)
        ctx.blocks, ctx.kind = blocks, kind
        out = empty(query, len(query), max(blocks.columns))
        lefts, outs = query.split(blocks.rows), out.split(blocks.rows)
        rights = candidates.split(blocks.columns)

        def compare(i: int) -> None:
            left, right, scores = lefts[i], rights[i], outs[i][:, : blocks.columns[i]]
            outs[i][:, blocks.columns[i] :] = 0
            if kind == "distance":
                torch.add(_squared_norms(left), _squared_norms(right).T, out=scores)
                scores.addmm_(left, right.T, alpha=-2)
            else:
                quick_product(left, right.T, scores, kind == "dot")

        run_products(compare, _costs(blocks, query), query.device)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (query, candidates), (rows, columns) = ctx.saved_tensors, ctx.blocks
        d_query, d_candidates = empty(query, *query.shape), empty(query, *candidates.shape)
        grads, lefts, d_lefts = (each.split(rows) for each in (grad, query, d_query))
        rights, d_rights = (each.split(columns) for each in (candidates, d_candidates))

        def differentiate(i: int) -> None:
            d_scores = grads[i][:, : columns[i]]
            _gradient(d_scores, lefts[i], rights[i], d_lefts[i], ctx.kind)
            _gradient(d_scores.T, rights[i], lefts[i], d_rights[i], ctx.kind)

        run_products(differentiate, _costs(ctx.blocks, query), query.device)
        return d_query, d_candidates, None, None


def _costs(blocks: Blocks, query: Tensor) -> list[int]:
    return [rows * columns * query.size(1) for rows, columns in zip(*blocks, strict=True)]


def _squared_norms(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=1, keepdim=True).square_()


def _gradient(d_scores: Tensor, own: Tensor, other: Tensor, out: Tensor, kind: Kind) -> None:
    if kind == "distance":
        torch.mul(own, d_scores.sum(1, keepdim=True), out=out)
        out.addmm_(d_scores, other, beta=2, alpha=-2)
    else:
        quick_product(d_scores, other, out, kind == "dot")
