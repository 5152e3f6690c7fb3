"""Chooses how to mix two models, on validation triples."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg._utils.progress import begin
from pyg_relkg.evaluation.fitting import minimize
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.evaluation.prediction import Limits, top_tails
from pyg_relkg.evaluation.scoring import Blends, as_tail_queries
from pyg_relkg.nn import Mixture
from pyg_relkg.nn.models.mixture.gate import (
    NUM_FOLDS,
    NUM_TERMS,
    MixGate,
    describe_anchors,
    describe_candidates,
    fold_of,
    gate_factors,
)
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.nn.models.paths.propagation import EXCLUDED
from pyg_relkg.triples import TripleIndex, Triples

WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
WEIGHT_TRIPLES = 4000
MIN_FIT_TRIPLES, MIN_GATE_TRIPLES, MAX_GATE_TRIPLES = 200, 1000, 20_000
CANDIDATES, RIDGE = 64, 4.0


def choose_mix(model: Mixture, held_out: HeldOut) -> None:
    """Sets the weight, and then the gate if that ranks better."""
    begin("Choosing the mix")
    held_out = held_out.without_test()
    rows = held_out.validation_sample(WEIGHT_TRIPLES)
    model.set_weight(best_of(_mrr(model, held_out, rows, [(0, 1 - w, w) for w in WEIGHTS])))
    rows, gate = held_out.validation_sample(MAX_GATE_TRIPLES), model.gate
    # Official negatives are there because ranking all entities costs too much.
    if model.share in (0, 1) or len(rows) < MIN_FIT_TRIPLES or held_out.graph.negatives:
        return
    contests, fold = _contests(model, held_out, rows)
    weight = held_out.world.broadcast(lambda: _fit_weight(contests, model.share))
    model.set_weight(weight)
    if gate is None or len(rows) < MIN_GATE_TRIPLES:
        return
    plain = contests.terms[:, :, 0].lerp(contests.terms[:, :, 1], weight)
    contests = contests._replace(score=plain)
    fitted = [_fit_gate(contests, fold != each, gate) for each in range(NUM_FOLDS)]
    by_relation, by_anchor = map(torch.stack, zip(*fitted, strict=True))
    factors = gate_factors(by_relation, by_anchor, fold, contests.rel, contests.anchor)
    gated = plain + (contests.terms @ factors[:, :-1, None])[:, :, 0]
    if held_out.world.broadcast(lambda: contests.merit(gated) > contests.merit(plain)):
        tables = {"by_relation": by_relation, "by_anchor": by_anchor}
        gate.load_state_dict(held_out.world.broadcast_tensors(tables))


def best_of(mrr: list[float]) -> float:
    """Returns the best of ``WEIGHTS``, given the MRR of each."""
    # On few triples the curve is rough, so a mix is judged together with its neighbours.
    mixed = 1 + int(np.convolve(mrr, [1, 2, 1], "valid").argmax())
    alone = 0 if mrr[0] >= mrr[-1] else -1
    return WEIGHTS[mixed if mrr[mixed] > mrr[alone] else alone]


def _mrr(model: Mixture, held_out: HeldOut, rows: Tensor, weights: list[tuple]) -> list[float]:
    blends = Blends(held_out.bind(model), weights)
    ranks = held_out.rank(blends, "val", rows=rows)
    return [float((1 / ranks[column]).mean()) for column in blends.columns]


class Contests(NamedTuple):
    """Validation queries, each with its best candidates that are not training facts."""

    rel: Tensor  # [queries]
    anchor: Tensor  # [queries, 3], as the gate sees it
    score: Tensor  # [queries, candidates], without the gate
    terms: Tensor  # [queries, candidates, terms], without the constant one
    is_answer: Tensor  # [queries, candidates]
    is_negative: Tensor  # [queries, candidates]

    def merit(self, score: Tensor) -> float:
        """The sum of the answers' reciprocal ranks under these scores."""
        query, column = self.is_answer.nonzero(as_tuple=True)
        is_above = (score[query] >= score[query, column, None]) & self.is_negative[query]
        return float((1 / (1 + is_above.sum(1))).sum())


def _contests(model: Mixture, held_out: HeldOut, rows: Tensor) -> tuple[Contests, Tensor]:
    """Also returns the fold of each query."""
    graph, device = held_out.graph, held_out.device
    sizes, index = (graph.num_nodes, graph.num_relations), PathGraph.of(graph.messages_on(device))
    asked = graph.val[rows].with_reverse(graph.num_relations).to(device)
    rel = as_tail_queries(asked.rel, graph.symmetric, graph.num_relations)
    anchor, rel, _ = Triples(asked.head, rel, 0 * rel).unique(graph.num_nodes).stack()
    limits = Limits.for_fitting(graph, device)
    top = top_tails(held_out.bind(model), anchor, rel, CANDIDATES, limits)

    is_real, node = top.node >= 0, top.node.clamp(min=0)
    val = TripleIndex(graph.mirrored(graph.val).to(device), *sizes)
    is_answer = val.are_answers(anchor, rel, node) & is_real
    score, *terms = top.scores.where(is_real, 0)
    terms += describe_candidates(index, rel, node)
    about, is_negative = describe_anchors(index, anchor, rel), is_real & ~is_answer
    contests = rel, about, score, torch.stack(terms, 2), is_answer, is_negative
    return Contests(*(part.cpu() for part in contests)), fold_of(index, anchor).cpu()


def _misses(logits: Tensor, is_answer: Tensor, is_negative: Tensor) -> Tensor:
    """The cross-entropy of picking each answer from among it and its query's negatives."""
    negatives = logits.where(is_negative, EXCLUDED).logsumexp(1, keepdim=True)
    return F.softplus((negatives - logits)[is_answer]).sum()


def _fit_weight(contests: Contests, weight: float) -> float:
    """Refines the weight by likelihood, which true answers among the negatives disturb less."""
    scores, start = contests.terms[:, :, :2], torch.tensor([1 - weight, weight]).log()

    def loss(log_factors: Tensor) -> Tensor:
        misses = _misses(scores @ log_factors.exp(), contests.is_answer, contests.is_negative)
        return (misses + RIDGE * (log_factors - start).square().sum()) / len(scores)

    return round(float(minimize(loss, [start])[0].softmax(0)[1].clamp(0.01, 0.99)), 2)


def _fit_gate(contests: Contests, among: Tensor, gate: MixGate) -> tuple[Tensor, Tensor]:
    """Returns one fold's tables, which maximise the softmax of the answers ``among`` the queries.

    Each relation's factors are held near the common ones.
    """
    has_answer = contests.is_answer.any(1) & among
    rel, anchor, score, terms, is_answer, is_negative = (part[has_answer] for part in contests)
    if (count := len(rel)) == 0:
        return torch.zeros(gate.by_relation.shape[1:]), torch.zeros(gate.by_anchor.shape[1:])
    mean = F.pad(anchor[:, :2].mean(0), (0, 1))  # Centred inputs make the search quick.
    anchor, level = anchor - mean, terms[:, :4].mean(1, keepdim=True)
    score, terms = score - score[:, :1], terms - level

    def factors(by_relation: Tensor, by_anchor: Tensor) -> Tensor:
        return by_relation.index_select(0, rel) + anchor @ by_anchor

    def penalty(by_relation: Tensor, by_anchor: Tensor) -> Tensor:
        return RIDGE * (by_relation.square().sum() + by_anchor.square().sum())

    def misses(log_scale: Tensor, *tables: Tensor) -> Tensor:
        logits = log_scale.exp() * score + (terms @ factors(*tables).unsqueeze(2))[:, :, 0]
        return (_misses(logits, is_answer, is_negative) + penalty(*tables)) / count

    start = [torch.zeros(table.size(1), NUM_TERMS - 1) for table in gate.buffers()]
    log_scale, *tables = minimize(misses, [torch.zeros(()), *start])
    tables = [table / log_scale.exp() for table in tables]

    # The constant term leaves a query's best scores where they were, so relations still compare.
    moved = (level[:, 0] * factors(*tables)).sum(1, keepdim=True)
    shifts = minimize(
        lambda *shift: (moved + factors(*shift)).square().mean() + penalty(*shift) / RIDGE / count,
        [table[:, :1] for table in start],
    )
    by_relation, by_anchor = (torch.cat(pair, 1) for pair in zip(tables, shifts, strict=True))
    by_anchor[2] -= mean @ by_anchor
    return by_relation, by_anchor
