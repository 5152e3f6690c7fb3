"""From a score to the chance that a link is true."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.evaluation.fitting import minimize
from pyg_relkg.evaluation.held_out import VALIDATION_SCORES, HeldOut
from pyg_relkg.evaluation.prediction import Limits, top_tails
from pyg_relkg.evaluation.queries import NUM_TRAITS, QueryTraits, weighted_sample
from pyg_relkg.nn import Binding
from pyg_relkg.nn.models.transfer import relation_rows
from pyg_relkg.triples import TripleIndex

MAX_DRAWS, MIN_QUERIES, MAX_QUERIES = 1 << 21, 250, 2000
ANSWERS, UNITS = 10, 6
RIDGE, RELATION_RIDGE = 0.3, 4.0
BIN_EDGES = 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9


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


@dataclass(frozen=True)
class Calibration:
    """Turns a model's scores into probabilities."""

    curves: list[Curve]
    """The model's. A mixture has a second, for when its path model answers alone."""
    bins: list[dict[str, float]]
    """For ranges of probability: its mean, the share of held-out facts, and the answers' number."""

    def probability(self, score: Tensor, traits: Tensor, rel: Tensor, curve: int = 0) -> Tensor:
        """Takes ``[queries, answers]`` scores, with their queries' traits and relations."""
        exact = Curve(*(part.double() for part in self.curves[curve]))
        return exact.logit(score.double(), traits.double(), rel).sigmoid()

    def of_paths(self) -> "Calibration":
        return Calibration(self.curves[-1:], self.bins if len(self.curves) == 1 else [])

    def with_relations(self, count: int) -> "Calibration":
        """Returns the calibration for more relations. The new ones get no term of their own."""
        rows = relation_rows(len(self.curves[0].by_relation) // 2, count)
        tables = (torch.zeros(2 * count, 2).index_copy(0, rows, c.by_relation) for c in self.curves)
        curves = [c._replace(by_relation=t) for c, t in zip(self.curves, tables, strict=True)]
        return replace(self, curves=curves)

    def as_json(self) -> dict[str, Any]:
        curves = [{name: part.tolist() for name, part in c._asdict().items()} for c in self.curves]
        return {"curves": curves, "bins": self.bins}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Calibration":
        curves = [
            Curve(**{n: torch.tensor(part) for n, part in c.items()}) for c in saved["curves"]
        ]
        return Calibration(curves, saved["bins"])


@torch.inference_mode(False)
def calibrate(scorer: Binding, held_out: HeldOut, traits: QueryTraits) -> Calibration | None:
    """Fits on the top answers to random queries. Without validation facts, returns ``None``.

    A true answer is a validation fact as often as validation has held-out facts. So the fit needs
    only the number of test facts, and not which they are.
    """
    graph, device = held_out.graph, held_out.device
    if (num_val := len(held_out.rows("val"))) == 0:
        return None
    sizes = graph.num_nodes, graph.num_relations
    val, test = (TripleIndex(graph.mirrored(facts), *sizes) for facts in (graph.val, graph.test))
    anchor, rel, weight = _sample(held_out, traits, val)
    if len(rel) == 0:
        return None
    limits = Limits.of(graph, device, graph.seen_on(device))
    top = top_tails(scorer, anchor.to(device), rel.to(device), ANSWERS, limits, with_parts=True)
    is_real, node = top.node.cpu() >= 0, top.node.cpu().clamp(min=0)
    if not is_real.any():
        return None
    scores, weight = top.scores[:2].cpu().float().where(is_real, 0), weight.unsqueeze(1) * is_real

    is_val, about = val.are_answers(anchor, rel, node) & is_real, traits(anchor, rel)
    share = num_val / (num_val + len(held_out.rows("test")))
    curves = [_fit(Examples(s, about, rel, is_val, weight), share, 2 * sizes[1]) for s in scores]
    probability = curves[0].logit(scores[0], about, rel).sigmoid()
    is_held_out = is_val | test.are_answers(anchor, rel, node)
    return Calibration(curves, _bins(probability[is_real], is_held_out[is_real], weight[is_real]))


def _sample(
    held_out: HeldOut, traits: QueryTraits, val: TripleIndex
) -> tuple[Tensor, Tensor, Tensor]:
    """Random queries, and their weights. The few with a validation answer get most places."""
    graph = held_out.graph
    anchor, rel, count = traits.draw(MAX_DRAWS, held_out.targets)
    size = min(MAX_QUERIES, max(MIN_QUERIES, VALIDATION_SCORES // graph.num_nodes // 2))
    has_answer, rows, weights = val.counts(anchor, rel) > 0, [], []
    for group, places in (has_answer, size), (~has_answer, size // 2):
        picked, weight = weighted_sample(count[group], places)
        rows.append(group.nonzero()[picked, 0])
        weights.append(weight)
    picked, order = torch.cat(rows).sort()
    return anchor[picked], rel[picked], torch.cat(weights)[order]


class Examples(NamedTuple):
    score: Tensor  # [queries, answers]
    traits: Tensor  # [queries, traits]
    rel: Tensor  # [queries]
    is_val: Tensor  # [queries, answers]
    weight: Tensor  # [queries, answers], 0 where a query has too few answers


def _fit(examples: Examples, share: float, num_relations: int) -> Curve:
    """Maximises the likelihood that an answer is a validation fact, ``share * probability``."""
    score, traits, rel, is_val, weight = examples
    inputs = [score[weight > 0], *traits.T]
    mean = torch.stack([x.mean() for x in inputs])
    spread = torch.stack([x.std(correction=0) for x in inputs])
    spread = spread.where(spread > 1e-4, 1)
    # Scaled so that the ridge yields to the evidence that there is, and not to the draws' number.
    hits = weight[is_val] if is_val.any() else weight[weight > 0]
    weight = weight * hits.sum() / hits.square().sum()

    start = [
        F.pad(torch.ones(1, 1 + UNITS), (0, 0, 0, NUM_TRAITS)),
        F.pad(torch.linspace(-4, 2, UNITS), (1, 0), value=-3),
        torch.full((UNITS,), -1.5),
        torch.zeros(num_relations, 2),
    ]
    ridges = RIDGE, RIDGE / 4, RIDGE, RELATION_RIDGE
    total, sign = weight.sum(), torch.where(is_val, 1.0, -1.0)

    def loss(*weights: Tensor) -> Tensor:
        chance = share * Curve(mean, spread, *weights).logit(score, traits, rel).sigmoid()
        likelihood = (~is_val + sign * chance + 1e-7).log()
        moves = zip(ridges, weights, start, strict=True)
        penalty = sum(ridge * (now - first).square().sum() for ridge, now, first in moves)
        return (penalty - (weight * likelihood).sum()) / total

    return Curve(mean, spread, *minimize(loss, start))


def _bins(probability: Tensor, is_true: Tensor, weight: Tensor) -> list[dict[str, float]]:
    place, bins = torch.bucketize(probability, torch.tensor(BIN_EDGES)), []
    for inside in (place == each for each in place.unique()):
        share = weight[inside] / weight[inside].sum()
        means = (float(share @ values[inside].float()) for values in (probability, is_true))
        bins.append({"probability": next(means), "held_out": next(means), "answers": len(share)})
    return bins
