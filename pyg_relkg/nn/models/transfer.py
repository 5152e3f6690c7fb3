"""Carries weights over to a model of a larger graph."""

import torch
from torch import Tensor


def relation_rows(old: int, new: int) -> Tensor:
    """Where each of ``old`` relations and its reverse lie once there are ``new`` relations."""
    return torch.cat([torch.arange(old), new + torch.arange(old)])


@torch.no_grad()
def carry_over(
    old: torch.nn.Module, new: torch.nn.Module, places: dict[tuple[int, int], Tensor]
) -> None:
    """Copies the weights of ``old`` into ``new``, whose other weights stay as they are.

    Args:
        old: The trained model.
        new: A model of the same kind, whose tables may be larger.
        places: For an old and a new length, where the old rows go. An axis that has changed in
            any other way keeps its first rows.
    """
    weights = old.state_dict()
    for name, target in new.state_dict().items():
        if (source := weights.get(name)) is None:
            continue
        sizes = list(zip(source.shape, target.shape, strict=True))
        moved = [axis for axis, size in enumerate(sizes) if size[0] != size[1] and size in places]
        kept = tuple(slice(None if axis in moved else min(size)) for axis, size in enumerate(sizes))
        source = source[kept].to(target.device)
        if moved:
            target[kept].index_copy_(moved[0], places[sizes[moved[0]]].to(target.device), source)
        else:
            target[kept] = source
