"""Finds the chains of relations that lead to an asked relation's answers, one step at a time."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.paths.chains import LOOKS, Examples, count_chains
from pyg_relkg.ops.paths.walk import Adjacency

BEAM, LENGTH = 31, len(LOOKS)
"""This many chains of each length are made longer, up to that length."""
ANCHOR_TAG = 1 + (LENGTH - 1) * BEAM
"""Tag 0 is for a chain that was not counted. Then come the shorter chains, the best of each length
last, so that the highest tag that reaches an entity says the most."""
NUM_MEASURES = 4 * LENGTH * (LENGTH + 1) // 2
PRECISIONS = 0.003, 0.011, 0.026, 0.052, 0.105, 0.205, 0.35, 0.51, 0.71
FEW_TRIES, MANY_TRIES = 0.45, 5.9
NEVER, SO_FAR_NEVER, UNTRIED, FIRST_PRECISION = range(4)
NUM_GRADES = FIRST_PRECISION + len(PRECISIONS) + 1
FREQUENCY_MERIT, MERIT_STEPS = 1e-4, 100
"""Where there is room, frequent chains are walked on though nothing speaks for them yet."""


class Chains(NamedTuple):
    best: Tensor  # [asked, slots, measures]
    steps: Tensor  # [asked, tags, slots, 2]


def search_chains(graph: Adjacency, examples: Examples, slot: Tensor, slots: int) -> Chains:
    """A beam search. See :class:`RelationCounts` for what it returns."""
    asked, facts = len(slot), examples.ptr.diff()[:, None, None] + 1
    longer = slot.new_full((asked, LENGTH - 1, BEAM, slots), -1, dtype=torch.int8)
    steps = slot.new_zeros(asked, ANCHOR_TAG + 1, slots, 2)
    steps[:, 0, :, 0] = UNTRIED
    best, earlier = [], list[Tensor]()  # The latter: each chain's slots so far, as [asked, chains].
    for step in range(LENGTH):
        tags = slice(1 + (step - 1) * BEAM, 1 + step * BEAM) if step else slice(ANCHOR_TAG, None)
        sums = count_chains(graph, examples, slot, longer, step + 1)[:, : BEAM if step else 1]
        tries, hits, passes, onward = sums.permute(3, 0, 1, 2).contiguous()
        measures = hits / (tries + 1), hits / facts, onward / (passes + 1), onward / facts
        steps[:, tags, :, 0] = _grade(measures[0], tries)
        best.append(torch.stack([measure.amax(1) for measure in measures], 2))
        by_chain = torch.stack([measure.amax(2) for measure in measures], 2)
        for place in earlier:
            place = place.unsqueeze(2).expand_as(by_chain)
            best.append(torch.zeros_like(best[0]).scatter_reduce_(1, place, by_chain, "amax"))
        if step == LENGTH - 1:
            break
        chosen, number = _beam(onward * measures[2].sqrt() + FREQUENCY_MERIT * passes)
        longer[:, step, : number.size(1)] = number
        steps[:, tags, :, 1] = (1 + step * BEAM + number).where(number >= 0, 0)
        earlier = [*(place.gather(1, chosen // slots) for place in earlier), chosen % slots]
    return Chains(torch.cat(best, 2), steps)


def _grade(precision: Tensor, tries: Tensor) -> Tensor:
    of_hits = FIRST_PRECISION + torch.bucketize(precision, precision.new_tensor(PRECISIONS))
    of_none = torch.where(tries > FEW_TRIES, SO_FAR_NEVER, UNTRIED)
    return of_hits.where(precision > 0, of_none.masked_fill(tries > MANY_TRIES, NEVER))


def _beam(merit: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers the best of ``[asked, chains, slots]``, with the very best last.

    Returns:
        Their ``[asked, beam]`` places in the flattened table, and the table of numbers or -1.
    """
    flat = F.pad(merit.flatten(1), (0, max(0, BEAM - merit[0].numel())))
    # Compared in steps of 1%, so that rounding errors do not decide a tie.
    key = (flat.clamp(min=1e-20).log() * MERIT_STEPS).round().long() * flat.size(1)
    chosen = (key - torch.arange(flat.size(1), device=flat.device)).topk(BEAM).indices.flip(1)
    number = torch.arange(BEAM, device=flat.device).where(flat.gather(1, chosen) > 0, -1)
    table = torch.full_like(key, -1).scatter_(1, chosen, number)[:, : merit[0].numel()]
    return chosen.where(number >= 0, 0), table.view_as(merit)
