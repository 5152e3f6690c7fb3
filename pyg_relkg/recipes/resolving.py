"""The one place where a run's settings are resolved.

Each source overrides those before it: the defaults, the recipe's choice for the graph, the run
that is resumed or updated, the user's file, and the user's options.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from pyg_relkg._utils.devices import free_bytes
from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.progress import tell
from pyg_relkg._utils.settings import Settings, settings_of
from pyg_relkg._utils.text import warn
from pyg_relkg.config.settings import (
    NAMED_CONFIGS,
    PRESETS,
    RATIOS,
    UPDATE_SETTINGS,
    Updating,
    checked,
    read_toml,
)
from pyg_relkg.recipes.base import Recipe

Values = Mapping[str, Any]
REHEARSAL_TIME, LEAST_TIME = 0.75, 0.125
"""The share of ``minutes`` that a rehearsal may take, and that the training after it always has."""


def given_settings(task: str, config: str | Path | None, options: Values) -> dict[str, Any]:
    """Returns the settings that the user chose."""
    if config is not None and str(config).lower() in NAMED_CONFIGS and not Path(config).is_file():
        config = PRESETS / f"{str(config).lower()}.toml"
    from_file = {} if config is None else read_toml(config)
    from_options = {name: value for name, value in options.items() if value is not None}
    return checked(task, from_file) | checked(task, from_options)


def chosen_settings(
    recipe: Recipe, given: Values, ratios: Values, device: torch.device, world: World
) -> Settings:
    """Returns settings that suit the graph and the free memory. An encoder samples if it must.

    ``ratios`` are the shares of those splits that were drawn. Others are not read.
    """
    values, free = _without(given, *RATIOS) | dict(ratios), free_bytes(device, world)
    settings = recipe.choose(values)
    need = recipe.need(settings, device)
    if need.bytes <= free or (sampled := recipe.sampled(values)) in (None, settings):
        need.check_fits(free, device)
    else:
        recipe.need(sampled, device).check_fits(free, device)
        changed = {name: value for name, value in sampled.items() if value != settings.get(name)}
        tell(
            f"Training would need about {need.bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} are "
            "free: sampling neighbours, with "
            + " ".join(f"--{name.replace('_', '-')} {value}" for name, value in changed.items())
        )
        settings = sampled
    if unused := sorted(given.keys() - settings.keys()):
        warn(f"{recipe.name} does not use {', '.join(unused)} here")
    return settings


def update_settings(old: Settings, chosen: Values, given: Values) -> dict[str, Any]:
    """The old run's settings, with the ``chosen`` length and rates and those that are given."""
    changed = (name for name in given if given[name] != old.get(name))
    if fixed := sorted(set(changed).difference(UPDATE_SETTINGS)):
        free = ", ".join(UPDATE_SETTINGS)
        raise ValueError(f"An update keeps the run's {', '.join(fixed)}. It may change {free}")
    # `epochs` stays the length of a whole run, of which later updates take their share.
    own = {"update_epochs" if name == "epochs" else name: value for name, value in given.items()}
    if "num_states" in old:  # A path model without this setting started from nothing.
        own["from_pretrained"] = old.get("from_pretrained", False)
    return _without(old, "device", *settings_of(Updating)) | dict(chosen) | own


def rehearsal_settings(settings: Settings) -> Settings:
    """Even for an update, the rehearsal starts from nothing, and so is a whole run."""
    whole = _without(settings, *settings_of(Updating))
    return Settings(whole | {"minutes": REHEARSAL_TIME * settings.minutes})


def after_rehearsal(settings: Settings, seconds: float) -> Settings:
    limit = settings.minutes
    return settings.replace(minutes=max(limit - seconds / 60, limit * LEAST_TIME))


def on_other_graph(settings: Settings, relations: set[str]) -> Settings:
    """Only a run that drew its splits has their ratios. The graph has facts of ``relations``."""
    targets = tuple(name for name in settings.target_relation if name in relations)
    return Settings(_without(settings, *RATIOS)).replace(target_relation=targets)


def _without(values: Values, *names: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}
