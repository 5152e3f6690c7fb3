"""How the states of a path model change after a hop. ``update_kernel`` has the CPU's twin."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.dispatch import with_kernel

EPSILON = 1e-5


@with_kernel
def update(
    h: Tensor,
    aggregate: Tensor,
    weight: Tensor,
    norm: Tensor,
    context: Tensor,
    bias: Tensor,
    read: Tensor,
    index: Tensor,
) -> tuple[Tensor, Tensor]:
    """``h + relu(LayerNorm([aggregate, h] @ weight + context + bias))``, and its read-out.

    Args:
        h: ``[earlier states, width]``. The states after these are new, and start from zero.
        aggregate: ``[states, width]``.
        weight: ``[2 * width, width]``.
        norm: ``[2, width]``, the scale and the shift of the normalisation.
        context: ``[states, width]``.
        bias: A table of rows.
        read: Another, to multiply the new state with.
        index: ``[2, states]``, each state's row in those two.

    Returns:
        The ``[states, width]`` states, and their ``[states]`` products with ``read``.
    """
    h = F.pad(h, (0, 0, 0, len(aggregate) - len(h)))
    bias, read = map(F.embedding, index, (bias, read))
    total = torch.cat([aggregate, h], 1) @ weight + context + bias
    h = h + F.layer_norm(total, total.shape[1:], norm[0], norm[1], EPSILON).relu()
    return h, (h * read).sum(1)
