"""Fits a run into the free memory, before anything large is allocated."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from pyg_relkg._utils.settings import Settings
from pyg_relkg.recipes.base import Need, Recipe


def fitting_settings(
    recipe: Recipe,
    given: Mapping[str, Any],
    free: int,
    device: torch.device,
    say: Callable[[str], None],
) -> Settings:
    """Returns settings that fit in ``free`` bytes. An encoder samples neighbours if it has to."""
    settings = recipe.choose(given)
    need = recipe.need(settings)
    sampled = None if need.bytes <= free else recipe.sampled(given)
    if sampled is None or sampled == settings:
        check_fits(need, free, device)
        return settings
    check_fits(recipe.need(sampled), free, device)
    changed = {name: value for name, value in sampled.items() if value != settings.get(name)}
    say(
        f"Training would need about {need.bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} are "
        "free: sampling neighbours, with "
        + " ".join(f"--{name.replace('_', '-')} {value}" for name, value in changed.items())
    )
    return sampled


def check_fits(need: Need, free: int, device: torch.device) -> None:
    if need.bytes > free:
        raise MemoryError(
            f"Training needs about {need.bytes / 1e9:,.1f} GB ({need.sizes}), but "
            f"{device} has {free / 1e9:,.1f} GB free. Lower {need.options}"
        )
