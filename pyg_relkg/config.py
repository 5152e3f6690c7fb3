"""Every setting, with its meaning and its range. The command line's options are made from these."""

import math
import numbers
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from pyg_relkg.text import clean, unknown

HEADS = ("transe", "transr", "distmult", "complex", "rotate", "rescal")
MODELS = (*HEADS, *(f"rgcn-{head}" for head in HEADS))
CUSTOM = "custom"
ONLY_FOR = {
    "p_norm": ("transe", "transr"),
    "normalize": ("transe",),
    "moduli": ("rotate",),
    "relation_channels": ("transr",),
    "matrix_lr": ("transr", "rescal"),
}
ENCODER = {
    *("num_layers", "num_bases", "num_blocks", "residual", "edge_dropout", "supervision"),
    "num_neighbors",
    *("encoder_dropout", "encoder_lr", "encoder_init_scale", "disjoint_train_ratio"),
}
T = TypeVar("T")


def setting(
    default: Any, text: str, low: float = 0, high: float = math.inf, choices: tuple[str, ...] = ()
) -> Any:
    return field(default=default, metadata={"help": text, "range": (low, high), "choices": choices})


@dataclass(frozen=True)
class Settings:
    """What link prediction and classification share."""

    seed: int = setting(0, "decides the split, the first weights and every draw", high=2**63 - 1)
    epochs: int = setting(50, "passes over the training data", low=1)
    minutes: float = setting(0.0, "stop after this much training; 0 for no limit")
    device: str = setting("auto", "cpu, cuda, cuda:1, mps...; auto takes CUDA if there is one")
    hidden_channels: int = setting(16, "width; the rank for complex and rotate", 1, 100_000)
    lr: float = setting(0.01, "learning rate", low=1e-12)
    num_layers: int = setting(2, "R-GCN layers", 1, 100)
    num_bases: int = setting(0, "R-GCN bases; 0 for none", high=100_000)
    num_neighbors: int = setting(
        0, "edges that R-GCN samples for a node and relation; -1 for all, 0 for the whole graph", -1
    )
    test_ratio: float = setting(0.2, "share held out for testing, if none is given", high=0.9)
    all_facts: bool = setting(False, "train on everything, with nothing held out")

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """``values`` in their proper types, or an error for the first that is wrong."""
        known = {entry.name: entry for entry in fields(cls)}
        result = {}
        for key, value in values.items():
            if (name := key.replace("-", "_")) not in known:
                raise unknown("setting", key, known)
            result[name] = _checked(name, value, known[name].default, known[name].metadata)
        return result

    def subset(self, cls: type[T]) -> T:
        """Another dataclass, filled from the settings of the same names."""
        return cls(**{entry.name: getattr(self, entry.name) for entry in fields(cls)})  # type: ignore[arg-type]


@dataclass(frozen=True)
class ClassifySettings(Settings):
    weight_decay: float = setting(0.0, "L2 penalty on the first layer")
    batch_size: int = setting(0, "labels in a step; 0 for all")
    embedding_channels: int = setting(
        0, "width of a learned vector for each entity; 0 for one-hot input", high=100_000
    )


@dataclass(frozen=True)
class LinkSettings(Settings):
    model: str = setting(
        "complex", "the scoring head, alone or on R-GCN", choices=(*MODELS, CUSTOM)
    )
    symmetric: tuple[str, ...] = setting((), "a relation that holds in both directions")
    target_relation: tuple[str, ...] = setting((), "a relation to hold out, stop on and report")
    val_ratio: float = setting(0.05, "share held out for validation, if none is given", high=0.9)

    batch_size: int = setting(1000, "triples in a step", low=1)
    optimizer: str = setting("adam", "the optimiser", choices=("adam", "adagrad"))
    matrix_lr: float = setting(0.0, "rate of rescal's and transr's matrices; 0 for the same as lr")
    decay: float = setting(0.0, "last share of training, over which the rate falls to 0", high=1)
    average: float = setting(0.0, "average the weights over this latest share of steps", high=1)
    validate_every: int = setting(1, "epochs between validations", low=1)
    patience: int = setting(0, "stop after this many validations without gain; 0 never does")

    loss: str = setting("softmax", "the loss", choices=("softmax", "bce", "margin"))
    negatives: int = setting(256, "negatives drawn for a query; 0 is all entities (softmax only)")
    rival_anchor: bool = setting(True, "a query's own entity is always a negative (softmax only)")
    margin: float = setting(1.0, "of the margin loss; with bce, added to minus a distance")
    adversarial: float = setting(0.0, "temperature of self-adversarial weights (bce only)")
    negative_weight: float = setting(1.0, "weight of all of a query's negatives (bce only)", 1e-6)
    penalty: str = setting("n3", "the penalty on embeddings", choices=("n3", "l2", "dura"))
    penalty_weight: float = setting(0.0, "weight of the penalty")
    relation_weight: float = setting(0.0, "weight of the loss that predicts relations")
    relation_rows: int = setting(0, "triples of a batch in that loss; 0 for all")
    dropout: float = setting(0.0, "dropout on the scored entity vectors", high=0.99)

    init_scale: float = setting(0.0, "deviation of the first entity vectors; 0 for the head's own")
    relation_init_scale: float = setting(0.0, "the same for relation vectors")
    learn_reverse: bool = setting(True, "give reversed relations their own parameters")
    p_norm: int = setting(2, "L1 or L2 distance, for transe and transr", 1, 2)
    normalize: bool = setting(False, "unit-norm entities, for transe")
    moduli: bool = setting(False, "sum of moduli in place of the L2 norm, for rotate")
    relation_channels: int = setting(
        0, "width of transr's relation space; 0 as entities", 0, 100_000
    )

    num_blocks: int = setting(0, "R-GCN diagonal blocks; 0 for none")
    residual: bool = setting(True, "add each R-GCN layer's input to its output")
    encoder_dropout: float = setting(0.0, "dropout on each R-GCN layer's input", high=0.99)
    edge_dropout: float = setting(0.0, "share of message edges dropped in a step", high=0.99)
    encoder_lr: float = setting(0.0, "learning rate of the encoder; 0 for the same as lr")
    encoder_init_scale: float = setting(1.0, "factor on R-GCN's first relation weights")
    supervision: str = setting("fresh", "how R-GCN's edges are divided", choices=("fresh", "fixed"))
    disjoint_train_ratio: float = setting(
        0.2, "share of edges that supervise, if fixed", 0.01, 0.99
    )

    def __post_init__(self) -> None:
        if self.loss != "softmax" and self.negatives == 0:
            raise ValueError(f"Expected at least 1 for 'negatives' with the {self.loss} loss")
        if self.loss != "bce" and self.adversarial > 0:
            raise ValueError(f"'adversarial' needs loss 'bce' (got '{self.loss}')")
        if self.loss != "bce" and self.negative_weight != 1:
            raise ValueError(f"'negative_weight' needs loss 'bce' (got '{self.loss}')")
        if self.val_ratio + self.test_ratio >= 1:
            raise ValueError("Expected 'val_ratio' and 'test_ratio' to leave something to train on")

    def unused(self) -> set[str]:
        """The settings that this model does not read."""
        head = self.model.removeprefix("rgcn-")
        unused = {name for name, heads in ONLY_FOR.items() if head not in heads}
        return unused if self.model.startswith("rgcn-") or head == CUSTOM else unused | ENCODER


def _checked(name: str, value: Any, default: Any, about: Mapping[str, Any]) -> Any:
    if isinstance(default, tuple):
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
            raise ValueError(f"Expected '{name}' to list relations by name (got {value!r})")
        return tuple(sorted(set(map(clean, names))))
    if name == "device":
        return str(value)
    kind = {int: numbers.Integral, float: numbers.Real}.get(type(default), type(default))
    if not isinstance(value, kind) or isinstance(value, bool) != isinstance(default, bool):
        raise ValueError(
            f"Expected '{name}' to be of type {type(default).__name__} (got {value!r})"
        )
    if isinstance(value, str):
        if value.lower() not in about["choices"]:
            raise unknown(name, value, (choice for choice in about["choices"] if choice != CUSTOM))
        return value.lower()
    low, high = about["range"]
    if not (low <= value <= high and value < 2**63):
        limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"Expected '{name}' to be {limits} (got {value})")
    return type(default)(value)


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
