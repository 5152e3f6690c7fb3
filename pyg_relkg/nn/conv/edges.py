"""The layers' check of their edges."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index


def checked_edges(
    edge_index: Any, edge_type: Any, edge_weight: Any, edge_norm: Any
) -> tuple[Tensor, Tensor]:
    """``edge_index`` and ``edge_type`` as plain tensors, if all four have fitting shapes."""
    if isinstance(edge_index, torch.fx.Proxy):
        raise ValueError(
            "RGCN cannot be traced, as to_hetero does: it needs the edges of all relations in one "
            "call. Use HeteroRGCNConv, or flatten the graph with to_relational"
        )
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise ValueError(
            "Expected 'edge_index' as a [2, edges] tensor (got a sparse matrix or "
            f"{type(edge_index).__name__}); convert it with torch_geometric.utils.to_edge_index"
        )
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(
            f"Expected 'edge_index' of shape [2, edges] (got {list(edge_index.shape)})"
        )
    if edge_type is None:
        raise ValueError("Expected 'edge_type', the relation of each edge (got None)")
    names = "edge_type", "edge_weight", "edge_norm"
    for name, value in zip(names, (edge_type, edge_weight, edge_norm), strict=True):
        if value is not None and value.shape != edge_index.shape[1:]:
            raise ValueError(
                f"Expected '{name}' of shape [{edge_index.size(1)}], one value for each edge "
                f"(got {list(value.shape)})"
            )
    return (
        edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index,
        edge_type.as_tensor() if isinstance(edge_type, Index) else edge_type,
    )
