"""Finds the most probable of many links, without judging each from both ends.

A link's own query sets a ceiling on its probability. So links are judged in the order of their
ceilings, until none that is left could beat those that were found.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.answers.predictor import Judged, Predictor
from pyg_relkg.evaluation.prediction import Limits, top_tails
from pyg_relkg.triples import Triples

MIN_CANDIDATES = 256
MIN_POOL, POOL_ENTITIES = 12, 1 << 16
"""The rows after the first are the best of a pool, which is larger where queries are cheap."""


class Candidates(NamedTuple):
    """Equally many links for each of some questions, row by row."""

    links: Triples
    scores: Tensor  # [parts, questions * links], of the links' own queries
    ceiling: Tensor  # [questions, links], minus infinity in the empty places


def tail_candidates(
    predictor: Predictor, anchor: Tensor, rel: Tensor, count: int, limits: Limits
) -> Candidates:
    """Returns the ``count`` answers of each query that have the best scores."""
    model = predictor.model
    queries = anchor.to(model.device), rel.to(model.device)
    top = top_tails(model.binding, *queries, count, limits).cpu()
    return candidates(predictor, top.links(anchor, rel), top.scores[:2], top.node >= 0)


def candidates(predictor: Predictor, links: Triples, scores: Tensor, is_real: Tensor) -> Candidates:
    """``scores`` are ``[parts, questions, links]``."""
    scores = scores.where(is_real, 0).flatten(1)
    ceiling = predictor.ceiling(links, scores).view_as(is_real)
    return Candidates(links, scores, ceiling.where(is_real, -torch.inf))


def crowding_notes(predictor: Predictor, num_known: Tensor, width: int) -> list[str]:
    """Says so if a question has more known facts than there is room for among its candidates."""
    if predictor.model.paths is None or int(num_known.max()) <= width:
        return []
    return [
        f"Of up to {int(num_known.max()):,} known facts, only {width:,} were judged, and they "
        "leave no room for new links. For all of them, raise -k or score them as a table"
    ]


def most_probable(
    predictor: Predictor, among: Candidates, k: int, pool: int = MIN_POOL
) -> tuple[Tensor, Judged]:
    """Returns up to ``k`` links of each question in their order, and the question of each."""
    ceiling, column = among.ceiling.sort(dim=1, descending=True, stable=True)
    (count, width), step = ceiling.shape, max(MIN_POOL, k + k // 5)
    pool = max(step, pool, POOL_ENTITIES // predictor.graph.num_nodes)
    in_pool = ceiling.isfinite().cumsum(1) <= pool
    merit, found = torch.full_like(ceiling, -torch.inf), list[Judged]()
    position = torch.full_like(column, -1)  # Among those that were judged.
    while True:
        best, place = merit.sort(dim=1, descending=True, stable=True)
        may_gain = (ceiling > best[:, :1]) | (in_pool & (ceiling > best[:, :k][:, -1:]))
        if not (is_open := may_gain & (position < 0)).any():
            break
        question, at = (is_open & (is_open.cumsum(1) <= step)).nonzero(as_tuple=True)
        position[question, at] = sum(len(part.links) for part in found) + torch.arange(len(at))
        rows = question * width + column[question, at]
        found.append(predictor.judge(among.links[rows], among.scores[:, rows]))
        merit[question, at], step = found[-1].merit, 2 * step
    position = position.gather(1, place[:, :k])
    question = torch.arange(count).unsqueeze(1).expand_as(position)
    return question[position >= 0], Judged.cat(found).at(position[position >= 0])
