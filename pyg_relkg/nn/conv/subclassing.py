"""What serves only subclasses that were written for PyG's ``RGCNConv``."""

import torch
from torch import Tensor

from pyg_relkg._utils.pyg_internals import MessagePassingMixin


def check_signatures(conv: MessagePassingMixin) -> None:
    """Raises for a subclass that was written for PyG's ``FastRGCNConv``."""
    takes_edge_type = conv.argument_names("aggregate")[1:2] == ["edge_type"]
    if takes_edge_type or "edge_index_j" in conv.argument_names("message"):
        raise ValueError(
            "This subclass has the signatures of PyG's FastRGCNConv, whose messages hold W_r. "
            "Here, as in PyG's RGCNConv, 'message' returns features, and W_r is applied later"
        )


def overrides(conv: MessagePassingMixin, base: type, method: str) -> bool:
    return getattr(getattr(conv, method), "__func__", None) is not getattr(base, method)


def needs_relation_loop(conv: MessagePassingMixin, base: type, featureless: bool) -> bool:
    """Whether a subclass of ``base`` counts on PyG's one ``propagate`` for each relation."""
    arguments = set(conv.argument_names("message"))
    return bool(
        overrides(conv, base, "aggregate")
        or overrides(conv, base, "update")
        or arguments & {"index", "edge_index_i", "edge_index"}
        or (featureless and "x_i" in arguments)
    )


def relation_loop(
    conv: MessagePassingMixin,
    matrices: Tensor,
    x: tuple[Tensor, Tensor],
    edges: tuple[Tensor, Tensor],
    edge_type: Tensor,
    edge_weight: Tensor | None,
) -> Tensor:
    """Returns the sum of one ``propagate`` for each relation. Pairs are (source, target)."""
    if conv.explain or edge_weight is not None:
        raise ValueError(
            "Edge weights and explanations are not served for a subclass that overrides "
            "'aggregate' or 'update', or whose 'message' looks at all of a target's edges"
        )
    (x_src, x_dst), step = x, 1 if conv.flow == "source_to_target" else -1
    edge_index, size = torch.stack(edges[::step]).long(), (len(x_src), len(x_dst))[::step]
    featureless = not x_src.is_floating_point()
    out = conv.weight.new_zeros(len(x_dst), conv.out_channels)
    for rel, matrix in enumerate(matrices):
        own = edge_type == rel
        h = conv.propagate(
            edge_index[:, own],
            size=size,
            x=matrix[x_src] if featureless else x[::step],
            edge_type=edge_type[own],
            edge_type_ptr=None,
            edge_weight=None,
        )
        if not featureless:
            h = h @ (torch.block_diag(*matrix) if conv.num_blocks else matrix)
        out = out + h
    return out
