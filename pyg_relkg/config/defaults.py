"""Chooses the settings of an embedding model that the user left open."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from pyg_relkg.config.models import EMBEDDING_MODELS, HEADS
from pyg_relkg.config.settings import DEFAULTS, PRESETS, read_toml

BENCHMARKS = ("fb15k-237", "wn18rr")
LARGE_TABLE, HUGE_TABLE = 2**24, 2**27
USUAL_DENSITY, MIN_DENSITY, MAX_DENSITY, DENSITY_POWER = 20, 2.0, 60.0, 0.7
"""Sparse graphs overfit sooner. A penalty is given for the usual number of triples an entity."""
MIN_WIDTH, MIN_BATCH, MIN_BATCHES, MIN_EPOCHS, VALIDATIONS, MAX_UNVALIDATED = 64, 16, 4, 5, 20, 10


class Sizes(NamedTuple):
    entities: int
    relations: int
    triples: int
    """Those for training."""


@cache
def _preset(name: str) -> dict[str, Any]:
    return read_toml(PRESETS / f"{name}.toml")


def section(name: str | None) -> dict[str, Any]:
    """Returns a section of ``default.toml``, or nothing if there is none of that name."""
    return dict(_preset("default").get(name or "", {}))


def benchmark_preset(model: str, sizes: Sizes) -> tuple[str, dict[str, Any]] | None:
    """Returns the name of the benchmark that has these sizes, and its settings for ``model``."""
    for name in BENCHMARKS:
        preset = _preset(name)
        if preset["sizes"] == list(sizes) and model in preset:
            return name, preset["all"] | preset[model]
    return None


def embedding_defaults(
    model: str, given: Mapping[str, Any], sizes: Sizes, own_width: int | None = None
) -> dict[str, Any]:
    """Each source overrides the one before: the model, the graph's size, a benchmark, the user.

    A model of the user's own has its ``own_width``, and no section or preset.
    """
    encoder, head = EMBEDDING_MODELS.get(model, (None, model))
    values = DEFAULTS | section("embedding") | section(head)
    if encoder is not None:
        values |= section("encoder") | section(f"encoder-{head}")
        values |= section(encoder) | section(model)
    values |= _for_size(values, given, sizes)
    if (preset := benchmark_preset(model, sizes)) is not None:
        values |= preset[1]
    values |= _for_choices(values, given, head)
    values |= given

    width = own_width or HEADS[head].channels(values["hidden_channels"])
    if sizes.entities * width > HUGE_TABLE:
        values |= section("huge") | dict(given)
    if values["num_blocks"] and "num_blocks" not in given:
        values["num_blocks"] = math.gcd(values["num_blocks"], width)
    values.setdefault(
        "validate_every", min(MAX_UNVALIDATED, math.ceil(values["epochs"] / VALIDATIONS))
    )
    return values


def _for_size(values: dict[str, Any], given: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    """The rules at the top of ``default.toml``."""
    density = min(MAX_DENSITY, max(MIN_DENSITY, sizes.triples / sizes.entities))
    penalty_weight = values["penalty_weight"] * (USUAL_DENSITY / density) ** DENSITY_POWER
    width = values["hidden_channels"]
    while width >= 2 * MIN_WIDTH and sizes.entities * width > LARGE_TABLE:
        width //= 2
    small_batch = max(MIN_BATCH, sizes.triples // values["batches"])
    batch_size = min(values["batch_size"], small_batch, math.ceil(sizes.triples / MIN_BATCHES))
    steps_in_epoch = math.ceil(sizes.triples / (given.get("batch_size") or batch_size))
    return {
        "penalty_weight": float(f"{penalty_weight:.2g}"),
        "hidden_channels": width,
        "batch_size": batch_size,
        "epochs": min(values["epochs"], max(MIN_EPOCHS, values["steps"] // steps_in_epoch)),
    }


def _for_choices(values: dict[str, Any], given: Mapping[str, Any], head: str) -> dict[str, Any]:
    """What goes with another loss, penalty or form of weights than the model's usual one."""
    changes: dict[str, Any] = {}
    if (loss := given.get("loss", values["loss"])) != values["loss"]:
        changes |= section(loss) | section(f"{loss}-{head}")
    penalty, weight = ((values | changes)[name] for name in ("penalty", "penalty_weight"))
    if "penalty" in given and (given["penalty"] != penalty or not weight):
        changes |= section(given["penalty"])
    if given.get("num_bases"):
        changes["num_blocks"] = 0
    return changes
