"""The lengths of candidates after a projection, as TransR needs them in training."""

from typing import Any

import torch
from torch import Tensor

from pyg_relkg.ops.blocks import Blocks
from pyg_relkg.ops.threads import run_products


def projected_lengths(matrices: Tensor, x: Tensor, blocks: Blocks) -> Tensor:
    """``|x[c] @ matrices[m]|^2`` within each block, as ``[matrices, most columns]``."""
    return _Lengths.apply((matrices @ matrices.mT).to(x.dtype), x, blocks)


class _Lengths(torch.autograd.Function):
    """``x G x^T`` for symmetric ``G``. Keeping ``x G`` spares the gradient a product."""

    @staticmethod
    def forward(ctx: Any, grams: Tensor, x: Tensor, blocks: Blocks) -> Tensor:
        out, ctx.blocks = x.new_zeros(len(grams), max(blocks.columns)), blocks
        ctx.costs = [m * c * x.size(1) ** 2 for m, c in zip(*blocks, strict=True)]
        ctx.images = [x.new_empty(c, m, x.size(1)) for m, c in zip(*blocks, strict=True)]
        matrices, parts, outs = (
            grams.split(blocks.rows),
            x.split(blocks.columns),
            out.split(blocks.rows),
        )

        def measure(i: int) -> None:
            vectors, image = parts[i], ctx.images[i]
            torch.mm(vectors, matrices[i].flatten(0, 1).T, out=image.flatten(1))
            outs[i][:, : len(vectors)] = (vectors.unsqueeze(1) @ image.mT).squeeze(1).T

        run_products(measure, ctx.costs, x.device)
        ctx.save_for_backward(x)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (rows, columns) = ctx.saved_tensors, ctx.blocks
        d_grams, d_x = x.new_empty(len(grad), x.size(1), x.size(1)), x.new_empty(x.shape)
        grads, d_matrices = grad.split(rows), d_grams.split(rows)
        parts, d_parts = x.split(columns), d_x.split(columns)

        def differentiate(i: int) -> None:
            vectors, d_lengths = parts[i], grads[i][:, : columns[i]].T.contiguous()  # [C, m]
            d_parts[i].copy_((2 * d_lengths.unsqueeze(1) @ ctx.images[i]).squeeze(1))
            weighted = (d_lengths.unsqueeze(2) * vectors.unsqueeze(1)).flatten(1)
            torch.mm(weighted.T, vectors, out=d_matrices[i].flatten(0, 1))

        run_products(differentiate, ctx.costs, x.device)
        return d_grams, d_x, None
