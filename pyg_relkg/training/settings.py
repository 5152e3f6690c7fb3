"""The settings that training itself reads. The command's help needs them, so torch stays out."""

from dataclasses import dataclass

from pyg_relkg._utils.settings import setting

SOFTMAX, BCE, PAIRWISE = (("loss", only) for only in [("softmax",), ("bce",), ("bce", "margin")])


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
