"""From what a link's two ends say to the chance that it is true."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.evaluation.evidence import NUM_NEWNESS, End
from pyg_relkg.nn.models.transfer import RowMap

MARGIN = 1.0
"""A link's log-odds are at most this far above either end's, so one end's best can be searched."""


class Curve(NamedTuple):
    """A small network of a score and its query's traits, which always rises with the score."""

    mean: Tensor  # [1 + traits], of the inputs
    spread: Tensor  # [1 + traits]
    lin: Tensor  # [1 + traits, 1 + units], to the logit and to the units
    bias: Tensor  # [1 + units]
    out: Tensor  # [units]
    by_relation: Tensor  # [relations, 2]: a shift, and the logarithm of a factor on the score

    def logit(self, score: Tensor, traits: Tensor, rel: Tensor) -> Tensor:
        """Takes ``[queries, answers]`` scores, with their queries' traits and relations."""
        shift, log_factor = self.by_relation.index_select(0, rel).split(1, 1)
        score = (score - self.mean[0]) / self.spread[0] * log_factor.exp()
        of_query = self.bias.addmm((traits - self.mean[1:]) / self.spread[1:], self.lin[1:])
        x = of_query.unsqueeze(1).addcmul(score.unsqueeze(2), F.softplus(self.lin[0]))
        return shift + x[:, :, 0] + x[:, :, 1:].tanh() @ F.softplus(self.out)


class Balance(NamedTuple):
    """How far each end of a link is trusted, by its relation."""

    common: Tensor  # [2]: a shift, and the logarithm of a factor on the end's log-odds
    by_relation: Tensor  # [relations, 2], which add to those

    @staticmethod
    def even(num_relations: int) -> "Balance":
        return Balance(torch.zeros(2), torch.zeros(num_relations, 2))

    def weigh(self, logit: Tensor, rel: Tensor) -> Tensor:
        shift, log_factor = (self.common + F.embedding(rel, self.by_relation)).unbind(-1)
        return shift + logit * log_factor.exp()


def joint_logit(one: Tensor, other: Tensor) -> Tensor:
    """Returns a link's log-odds from those of its ends. Their order does not matter."""
    return ((one + other) / 2).minimum(one.minimum(other) + MARGIN)


class Scale(NamedTuple):
    """The calibration of one kind of score."""

    curve: Curve
    balance: Balance


@dataclass(frozen=True)
class Calibration:
    """Turns a model's scores into probabilities."""

    scales: list[Scale]
    """The model's. A mixture has a second, for when its path model answers alone."""
    newcomers: Tensor
    """What each term of a link's newness adds to an end's log-odds."""
    bins: list[dict[str, float]]
    """For ranges of probability: its mean, the share of held-out facts, and the answers' number."""

    def end_logit(self, end: End) -> Tensor:
        """Returns the log-odds that one end gives each link."""
        logit = end.newness @ self.newcomers
        for (curve, balance), rows in self._by_scale(end):
            score, _, rel, traits, _ = end.at(rows)
            logit[rows] += balance.weigh(curve.logit(score.unsqueeze(1), traits, rel)[:, 0], rel)
        return logit

    def logit(self, one: End, other: End) -> Tensor:
        """Returns the links' log-odds."""
        return joint_logit(self.end_logit(one), self.end_logit(other))

    def _by_scale(self, end: End) -> list[tuple[Scale, Tensor | slice]]:
        if len(self.scales) == 1 or not end.by_paths.any():
            return [(self.scales[0], slice(None))]
        return list(zip(self.scales, [~end.by_paths, end.by_paths], strict=True))

    def of_paths(self) -> "Calibration":
        return replace(self, scales=self.scales[-1:], bins=[] if self.scales[1:] else self.bins)

    def with_relations(self, count: int) -> "Calibration":
        """Returns the calibration for more relations. The new ones get no term of their own."""

        def longer(part: Any) -> Any:
            source = RowMap.appending(len(part.by_relation) // 2, count).with_reverses().source
            return part._replace(by_relation=part.by_relation[source] * (source >= 0).unsqueeze(1))

        return replace(self, scales=[Scale(*map(longer, scale)) for scale in self.scales])

    def as_json(self) -> dict[str, Any]:
        curves, balances = (
            [{name: table.tolist() for name, table in part._asdict().items()} for part in parts]
            for parts in zip(*self.scales, strict=True)
        )
        newcomers = self.newcomers.tolist()
        return {"curves": curves, "balances": balances, "newcomers": newcomers, "bins": self.bins}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Calibration":
        """Format 3 has only the curves. Its ends then count alike."""

        def tensors(part: dict[str, Any]) -> dict[str, Tensor]:
            return {name: torch.tensor(table) for name, table in part.items()}

        curves = [Curve(**tensors(curve)) for curve in saved["curves"]]
        balances = [Balance(**tensors(balance)) for balance in saved.get("balances", [])]
        balances = balances or [Balance.even(len(curve.by_relation)) for curve in curves]
        newcomers = torch.tensor(saved.get("newcomers", [0.0] * NUM_NEWNESS))
        return Calibration(list(map(Scale, curves, balances)), newcomers, saved["bins"])
