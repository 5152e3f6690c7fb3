"""The table of models. Each head and encoder is described here, once."""

from collections.abc import Mapping
from dataclasses import dataclass, field

CUSTOM = "custom"
"""The name that a run records for a model of the user's own."""


@dataclass(frozen=True)
class Head:
    cls: str
    """Its class in ``pyg_relkg.nn``, by name, since the command's help must not import torch."""
    options: tuple[str, ...] = ("learn_reverse",)
    """The settings that are arguments of the class."""
    width: int = 1
    """The numbers that an entity has for each hidden channel."""
    extra: int = 0
    """The numbers that it has besides."""
    matrices: tuple[str, ...] = ()
    """The modules that train at ``matrix_lr``."""
    cannot_express: tuple[str, ...] = ()
    """Relation patterns. ``docs/heads.md`` has the arguments."""

    def channels(self, hidden_channels: int) -> int:
        return self.width * hidden_channels + self.extra

    @property
    def settings(self) -> tuple[str, ...]:
        return (*self.options, "matrix_lr") if self.matrices else self.options


@dataclass(frozen=True)
class Encoder:
    cls: str
    options: Mapping[str, str] = field(default_factory=dict)
    """The setting for each argument of the class."""
    optional: tuple[str, ...] = ()
    """The arguments that take ``None`` where their setting is 0."""
    relation_weights: tuple[str, ...] = ("weight",)
    """The parameters, where a layer has them, that ``encoder_init_scale`` scales."""

    @property
    def settings(self) -> tuple[str, ...]:
        return ("num_layers", "encoder_init_scale", *self.options.values())


_NORMS = "input_norm", "query_norm"
HEADS = {
    "transe": Head(
        "TransE", ("learn_reverse", "p_norm", "normalize"), cannot_express=("symmetry", "1-to-N")
    ),
    "transr": Head(
        "TransR", ("learn_reverse", "p_norm", "relation_channels"), matrices=("proj_emb",)
    ),
    "distmult": Head("DistMult", cannot_express=("antisymmetry", "inversion", "composition")),
    "complex": Head("ComplEx", width=2, cannot_express=("composition",)),
    "rotate": Head("RotatE", ("learn_reverse", "moduli"), width=2, cannot_express=("1-to-N",)),
    "rescal": Head("RESCAL", matrices=("rel_emb",)),
    "tucker": Head("TuckER", ("relation_channels", "query_dropout"), matrices=("core", *_NORMS)),
    "conve": Head(
        "ConvE",
        ("num_filters", "query_dropout"),
        extra=1,
        matrices=("conv", "conv_norm", "lin", *_NORMS),
    ),
    "pairre": Head("PairRE", ("learn_reverse", "p_norm", "normalize"), matrices=("rel_emb",)),
}
_STACK = {"dropout": "encoder_dropout", "edge_dropout": "edge_dropout", "residual": "residual"}
_SHAPES = {"num_bases": "num_bases", "num_blocks": "num_blocks"}
ENCODERS = {
    "rgcn": Encoder("RGCN", _STACK | _SHAPES, optional=tuple(_SHAPES)),
    "rgat": Encoder(
        "RGAT", _STACK | _SHAPES | {"heads": "attention_heads"}, tuple(_SHAPES), ("weight", "basis")
    ),
    "compgcn": Encoder("CompGCN", _STACK | {"composition": "composition"}, (), ("weight", "root")),
}

EMBEDDING_MODELS: dict[str, tuple[str | None, str]] = {
    **{head: (None, head) for head in HEADS},
    **{f"{encoder}-{head}": (encoder, head) for encoder in ENCODERS for head in HEADS},
}
"""The encoder and the head that each name stands for."""

PATHS, PRETRAINED = "paths", "pretrained"
MIXTURES = {f"{PATHS}+{name}": name for name in EMBEDDING_MODELS}
"""The embedding model in each mixture."""

MODELS = (*EMBEDDING_MODELS, PATHS, PRETRAINED, *MIXTURES)


def default_model(has_features: bool) -> str:
    return "paths+rgcn-complex" if has_features else "paths+complex"
