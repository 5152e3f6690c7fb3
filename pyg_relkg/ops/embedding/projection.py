"""The lengths of candidates after a projection, as TransR needs them in training."""

from typing import Any

import torch
from torch import Tensor

from pyg_relkg.ops.basic import empty
from pyg_relkg.ops.cpu.threads import run_products
from pyg_relkg.ops.embedding.blocks import Blocks
from pyg_relkg.ops.matmul.products import multiply


def projected_lengths(matrices: Tensor, x: Tensor, blocks: Blocks) -> Tensor:
    """``|x[c] @ matrices[m]|^2`` within each block, as ``[matrices, most columns]``."""
    return _Lengths.apply(matrices.to(x.dtype), x, blocks)


class _Lengths(torch.autograd.Function):
    """``x G x^T`` for ``G = M M^T``. Keeping ``x G`` spares the gradient a product."""

    @staticmethod
    def forward(ctx: Any, matrices: Tensor, x: Tensor, blocks: Blocks) -> Tensor:
        out, ctx.blocks = x.new_zeros(len(matrices), max(blocks.columns)), blocks
        ctx.costs = [m * c * x.size(1) ** 2 for m, c in zip(*blocks, strict=True)]
        ctx.images = [x.new_empty(c, m, x.size(1)) for m, c in zip(*blocks, strict=True)]
        every_gram = empty(x, len(matrices), x.size(1), x.size(1))
        multiply(matrices, matrices.mT, every_gram)
        grams, outs = every_gram.split(blocks.rows), out.split(blocks.rows)
        parts = x.split(blocks.columns)

        def measure(i: int) -> None:
            vectors, image = parts[i], ctx.images[i]
            multiply(vectors, grams[i].flatten(0, 1).T, image.flatten(1))
            outs[i][:, : len(vectors)] = (vectors.unsqueeze(1) @ image.mT).squeeze(1).T

        run_products(measure, ctx.costs, x.device)
        ctx.save_for_backward(matrices, x)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (matrices, x), (rows, columns) = ctx.saved_tensors, ctx.blocks
        d_matrices, d_x = empty(x, *matrices.shape), empty(x, *x.shape)
        every_d_gram = empty(x, len(matrices), x.size(1), x.size(1))
        grads, d_grams = grad.split(rows), every_d_gram.split(rows)
        parts, d_parts = x.split(columns), d_x.split(columns)

        def differentiate(i: int) -> None:
            vectors, d_lengths = parts[i], 2 * grads[i][:, : columns[i]].T.contiguous()  # [C, m]
            d_parts[i].copy_((d_lengths.unsqueeze(1) @ ctx.images[i]).squeeze(1))
            weighted = (d_lengths.unsqueeze(2) * vectors.unsqueeze(1)).flatten(1)
            multiply(weighted.T, vectors, d_grams[i].flatten(0, 1))

        run_products(differentiate, ctx.costs, x.device)
        multiply(every_d_gram, matrices, d_matrices)
        return d_matrices, d_x, None
