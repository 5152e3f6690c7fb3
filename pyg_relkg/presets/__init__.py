"""Chooses the settings that the user left open."""

import math
from pathlib import Path
from typing import Any

from pyg_relkg.config import ClassifySettings, LinkSettings, read_toml

FOLDER = Path(__file__).parent
BENCHMARKS = ("fb15k-237", "wn18rr")
RECIPES = ("textbook",)
HUGE_TABLE = 2**27


def read_config(source: str | Path) -> dict[str, Any]:
    """A user's TOML file, or the recipe of that name."""
    is_recipe = str(source).lower() in RECIPES and not Path(source).is_file()
    return read_toml(FOLDER / f"{str(source).lower()}.toml" if is_recipe else source)


def resolve(
    given: dict[str, Any], entities: int, relations: int, triples: int, has_features: bool = False
) -> LinkSettings:
    """Each source overrides the one before: defaults, the graph's size, a benchmark, the user.

    ``triples`` counts those for training. A benchmark is recognised by its three sizes.
    """
    model = given.get("model", "rgcn-complex" if has_features else "complex")
    head, encoder = model.removeprefix("rgcn-"), model.startswith("rgcn-")
    defaults = read_toml(FOLDER / "default.toml")
    values: dict[str, Any] = {"model": model}
    for section in ["all", head, *(["rgcn", model] if encoder else [])]:
        values |= defaults.get(section, {})

    # Sparse graphs overfit sooner: the penalty is given for 20 triples an entity.
    density = min(60.0, max(2.0, triples / entities))
    values["penalty_weight"] = float(f"{values['penalty_weight'] * (20 / density) ** 0.7:.2g}")
    while values["hidden_channels"] >= 128 and entities * values["hidden_channels"] > 2**24:
        values["hidden_channels"] //= 2
    batches = values.pop("batches")
    values["batch_size"] = min(values["batch_size"], max(16, triples // batches), -(-triples // 4))
    steps = math.ceil(triples / given.get("batch_size", values["batch_size"]))
    values["epochs"] = min(values["epochs"], max(5, values.pop("steps") // steps))

    for name in BENCHMARKS:
        preset = read_toml(FOLDER / f"{name}.toml")
        if preset["sizes"] == [entities, relations, triples] and model in preset:
            values |= preset["all"] | preset[model]
    if given.get("loss", values["loss"]) != values["loss"]:
        for section in given["loss"], f"{given['loss']}-{head}":
            values |= defaults.get(section, {})
    if "penalty" in given and (
        given["penalty"] != values["penalty"] or not values["penalty_weight"]
    ):
        values |= defaults[given["penalty"]]
    if given.get("num_bases"):
        values["num_blocks"] = 0
    values |= given
    width = values["hidden_channels"] * (2 if head in ("complex", "rotate") else 1)
    if entities * width > HUGE_TABLE:
        values |= defaults["huge"] | given
    if values.get("num_blocks") and "num_blocks" not in given:
        values["num_blocks"] = math.gcd(values["num_blocks"], width)
    values.setdefault("validate_every", min(10, math.ceil(values["epochs"] / 20)))
    return LinkSettings(**LinkSettings.checked(values))


def with_sampling(given: dict[str, Any], task: str) -> dict[str, Any]:
    """The settings for a graph that does not fit whole, unless the user asked for it whole."""
    sampled = read_toml(FOLDER / "default.toml")[f"{task}-sampled"]
    return given if given.get("num_neighbors") == 0 else sampled | given


def resolve_classifier(given: dict[str, Any], relations: int) -> ClassifySettings:
    """The R-GCN paper's recipe, with bases only where they make the model smaller."""
    values = read_toml(FOLDER / "default.toml")["classify"]
    if 2 * relations <= values["num_bases"]:
        values["num_bases"] = 0
    return ClassifySettings(**ClassifySettings.checked(values | given))
