"""Every setting, in small groups, with its meaning, range and default.

A model's section in ``presets/default.toml`` may override a default. The command's options and
``docs/settings.md`` are made from these groups.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyg_relkg._utils.settings import setting, settings_of
from pyg_relkg._utils.text import unknown
from pyg_relkg.config.models import MODELS

PRESETS = Path(__file__).parents[1] / "presets"
NAMED_CONFIGS = ("long", "textbook")
MAX_WIDTH = 100_000
RATIOS = ("val_ratio", "test_ratio")
FIXED = "supervision", ("fixed",)
SOFTMAX, BCE, PAIRWISE = (("loss", only) for only in [("softmax",), ("bce",), ("bce", "margin")])


@dataclass(frozen=True)
class General:
    """Model, seed and device"""

    model: str = setting(None, "the model", kind=str, choices=MODELS)
    seed: int = setting(0, "decides the split, the first weights and every draw", 0, 2**63 - 1)
    device: str = setting("auto", "such as cpu, cuda, cuda:1 or mps; auto takes CUDA if it works")


@dataclass(frozen=True)
class Data:
    """What is held out"""

    symmetric: tuple[str, ...] = setting((), "a relation that holds in both directions")
    target_relation: tuple[str, ...] = setting((), "a relation to hold out, stop on and report")
    val_ratio: float = setting(
        None, "share drawn for validation, if none is given", 0, 0.9, kind=float
    )
    test_ratio: float = setting(
        None, "share drawn for testing, if none is given", 0, 0.9, kind=float
    )
    all_facts: bool = setting(False, "train on everything, with nothing held out")


@dataclass(frozen=True)
class Schedule:
    """How long to train"""

    epochs: int = setting(60, "passes over the training data", 1)
    minutes: float = setting(0.0, "stop after this much training; 0 for no limit")
    validate_every: int = setting(None, "epochs between validations", 1, kind=int)
    patience: int = setting(6, "stop after this many validations without gain; 0 never does")
    decay: float = setting(0.0, "last share of training, over which the rate falls to 0", 0, 1)
    average: float = setting(0.2, "average the weights over this latest share of steps", 0, 1)


@dataclass(frozen=True)
class Steps:
    """A training step"""

    batch_size: int = setting(
        2000, "triples, queries (paths) or labels (classify; 0 for all) in a step"
    )
    optimizer: str = setting("adam", "the optimiser", choices=("adam", "adagrad"))
    lr: float = setting(0.025, "learning rate", 1e-12)
    weight_decay: float = setting(
        None, "decay of the path model's weights, or of a classifier's first layer", kind=float
    )


@dataclass(frozen=True)
class LinkLoss:
    """The loss of an embedding model"""

    loss: str = setting("softmax", "the loss", choices=("softmax", "bce", "margin"))
    negatives: int = setting(256, "negatives drawn for a query; with softmax, 0 takes all entities")
    rival_anchor: bool = setting(
        True, "a query's own entity is always a negative", only_with=SOFTMAX
    )
    margin: float = setting(
        1.0, "of the margin loss; with bce, it is added to minus a distance", only_with=PAIRWISE
    )
    adversarial: float = setting(0.0, "temperature of self-adversarial weights", only_with=BCE)
    negative_weight: float = setting(
        1.0, "weight of all of a query's negatives", 1e-6, only_with=BCE
    )
    penalty: str = setting("n3", "the penalty on embeddings", choices=("n3", "l2", "dura"))
    penalty_weight: float = setting(0.0, "weight of the penalty")
    relation_weight: float = setting(0.1, "weight of the loss that predicts relations")
    relation_rows: int = setting(256, "triples of a batch in that loss; 0 for all")
    dropout: float = setting(0.1, "dropout on the scored entity vectors", 0, 0.99)

    def __post_init__(self) -> None:
        if self.loss != "softmax" and self.negatives == 0:
            raise ValueError(f"Expected at least 1 for 'negatives' with the {self.loss} loss")
        if self.loss != "bce" and self.adversarial > 0:
            raise ValueError(f"'adversarial' needs loss 'bce' (got '{self.loss}')")
        if self.loss != "bce" and self.negative_weight != 1:
            raise ValueError(f"'negative_weight' needs loss 'bce' (got '{self.loss}')")


@dataclass(frozen=True)
class Embedding:
    """The vectors of entities and relations"""

    hidden_channels: int = setting(128, "width; the rank for complex and rotate", 1, MAX_WIDTH)
    init_scale: float = setting(0.1, "deviation of the first entity vectors; 0 for the head's own")
    relation_init_scale: float = setting(0.0, "the same for relation vectors")


@dataclass(frozen=True)
class HeadOptions:
    """Options of particular heads"""

    learn_reverse: bool = setting(True, "give reversed relations their own parameters")
    p_norm: int = setting(2, "L1 or L2 distance", 1, 2)
    normalize: bool = setting(False, "scale entities to unit norm")
    moduli: bool = setting(False, "sum of moduli in place of the L2 norm")
    relation_channels: int = setting(0, "width of the relation space; 0 as entities", 0, MAX_WIDTH)
    num_filters: int = setting(32, "filters of the convolution", 1, 1024)
    query_dropout: float = setting(0.2, "dropout within the head", 0, 0.99)
    matrix_lr: float = setting(
        0.0, "learning rate of its matrices and layers; 0 for the same as lr"
    )


@dataclass(frozen=True)
class Encoding:
    """Training with any encoder"""

    encoder_lr: float = setting(0.0, "learning rate of the encoder; 0 for the same as lr")
    num_neighbors: int = setting(
        0, "edges sampled for a node and relation; -1 for all, 0 for the whole graph", -1
    )
    supervision: str = setting(
        "fresh",
        "whether each step or a fixed share picks the edges to predict",
        choices=("fresh", "fixed"),
    )
    disjoint_train_ratio: float = setting(
        0.2, "share of the edges that is predicted", 0.01, 0.99, only_with=FIXED
    )


@dataclass(frozen=True)
class EncoderOptions:
    """The layers of an encoder"""

    num_layers: int = setting(1, "layers", 1, 100)
    num_bases: int = setting(0, "bases; 0 for none", 0, MAX_WIDTH)
    num_blocks: int = setting(0, "diagonal blocks; 0 for none")
    attention_heads: int = setting(1, "attention heads, which share the width", 1, 1024)
    composition: str = setting(
        "mult", "how a node and a relation make a message", choices=("mult", "sub", "corr")
    )
    residual: bool = setting(True, "add each layer's input to its output")
    encoder_dropout: float = setting(0.2, "dropout on each layer's input", 0, 0.99)
    edge_dropout: float = setting(0.0, "share of message edges dropped in a step", 0, 0.99)
    encoder_init_scale: float = setting(0.1, "factor on the layers' first relation weights")


@dataclass(frozen=True)
class Paths:
    """The path model"""

    from_pretrained: bool = setting(
        None, "start from the pretrained weights, which have a width of 32 and 6 hops", kind=bool
    )
    num_states: tuple[int, ...] = setting(
        None, "for each hop, the entities that get a state", 1, MAX_WIDTH, kind=list
    )
    edge_budget: int = setting(
        None, "the most edges that a query follows in a hop", 1, 10**7, kind=int
    )
    step_budget: int = setting(
        None, "the same in a training step; by default a given edge_budget", 1, 10**7, kind=int
    )
    eval_factor: int = setting(
        None, "multiplies states and edges outside training", 1, 100, kind=int
    )
    epoch_size: int = setting(None, "queries in an epoch", 1, kind=int)
    hide_pairs: bool = setting(
        None, "hide every edge between a query's entity and its answer", kind=bool
    )
    val_triples: int = setting(None, "the most triples to rank in a validation", kind=int)
    long: bool = setting(False, "choose the other settings for a much longer run")


@dataclass(frozen=True)
class Mixing:
    """The path model in a mixture, where the usual names are the embedding's"""

    mix_weight: float = setting(None, "the embedding's share of each score", 0, 1, kind=float)
    path_channels: int = setting(None, "its hidden_channels", 1, MAX_WIDTH, kind=int)
    path_epochs: int = setting(
        None, "its epochs; by default no more than a given epochs", 1, kind=int
    )
    path_batch_size: int = setting(None, "its batch_size", 1, kind=int)
    path_lr: float = setting(None, "its lr", 1e-12, kind=float)
    path_decay: float = setting(None, "its decay", 0, 1, kind=float)
    path_average: float = setting(None, "its average", 0, 1, kind=float)


@dataclass(frozen=True)
class Updating:
    """An update"""

    update_share: float = setting(
        None, "the share of the epochs for which an update trains", 1e-3, 1, kind=float
    )
    update_rate: float = setting(
        None, "its factor on the learning rates, except for what is new", 1e-12, 1, kind=float
    )
    update_reach: float = setting(
        None, "a further factor for all but the entities whose facts changed", 1e-6, 1, kind=float
    )
    update_anew: bool = setting(
        None, "whether the embedding starts from nothing, to forget removed facts", kind=bool
    )
    update_epochs: int = setting(None, "the epochs that were given for it, if any", 1, kind=int)


@dataclass(frozen=True)
class Classifier:
    """A classifier"""

    embedding_channels: int = setting(
        0, "width of a learned vector for each entity; 0 for one-hot input", 0, MAX_WIDTH
    )
    with_full: bool = setting(False, "average with a second model, of full weights and no decay")


LINK_GROUPS = (
    *(General, Data, Schedule, Steps, LinkLoss, Embedding, HeadOptions, Encoding, EncoderOptions),
    *(Paths, Mixing, Updating),
)
GROUPS = (*LINK_GROUPS, Classifier)
SETTINGS = settings_of(*GROUPS)
DEFAULTS = {name: about.default for name, about in SETTINGS.items() if about.default is not None}

TASK_SETTINGS = {
    "link": tuple(settings_of(*LINK_GROUPS)),
    "classify": (
        *("seed", "device", "test_ratio", "all_facts", "epochs", "minutes", "batch_size", "lr"),
        *("hidden_channels", "num_neighbors", "num_layers", "num_bases", "weight_decay"),
        *settings_of(Classifier),
    ),
}


UPDATE_SETTINGS = (
    *("seed", "device", "all_facts", "mix_weight", "update_share", "update_rate", "update_reach"),
    *settings_of(Schedule),
)
"""What an update may change. The other settings decide what the old weights mean."""


def checked(task: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns ``values`` in their proper types, or raises for the first that is wrong."""
    result = {}
    for key, value in values.items():
        if (name := key.replace("-", "_")) not in TASK_SETTINGS[task]:
            raise unknown("setting", key, TASK_SETTINGS[task])
        result[name] = SETTINGS[name].checked(name, value)
    return result


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
