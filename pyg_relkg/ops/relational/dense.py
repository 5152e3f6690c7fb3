"""The fused layer for a small graph of few relations, where a plan costs more than it saves."""

import torch
from torch import Tensor

from pyg_relkg.ops.relational.pairs import Shape, check_edges

MAX_MESSAGE_ELEMENTS = 1 << 20


def suits_dense(shape: Shape, num_edges: int, width: int) -> bool:
    rows = shape.num_targets * shape.num_relations
    is_small = num_edges * width <= MAX_MESSAGE_ELEMENTS
    return is_small and 0 < rows <= 4 * num_edges and not shape.featureless


class DensePlan:
    """Sums into a row for every (target, relation), and applies all relations in one product."""

    def __init__(self, src: Tensor, dst: Tensor, rel: Tensor, shape: Shape) -> None:
        check_edges(src, dst, rel, shape)
        self.shape, self.num_rows = shape, shape.num_targets * shape.num_relations
        self._src, dst = src.to(torch.long, copy=True), dst.long()
        self._row = torch.add(rel, dst, alpha=shape.num_relations)

    def convolve(self, x: Tensor, weight: Tensor, edge_weight: Tensor | None, mean: bool) -> Tensor:
        """As :meth:`Plan.convolve`."""
        exact = torch.promote_types(x.dtype, torch.float32)  # Half sums stall at hubs.
        messages = x.to(exact).index_select(0, self._src)
        if mean:
            degree = messages.new_zeros(self.num_rows)
            degree = degree.index_add_(0, self._row, degree.new_ones(len(messages)))[self._row]
            edge_weight = (1 if edge_weight is None else edge_weight) / degree
        if edge_weight is not None:
            messages = messages * edge_weight.to(exact).unsqueeze(1)
        rows = messages.new_zeros(self.num_rows, x.size(1)).index_add_(0, self._row, messages)
        rows = rows.to(x.dtype).view(self.shape.num_targets, -1)
        if weight.dim() == 3:
            return rows @ weight.flatten(0, 1)
        blocks = rows.unflatten(1, weight.shape[:3])
        return torch.einsum("nrbi,rbio->nbo", blocks, weight).flatten(1)
