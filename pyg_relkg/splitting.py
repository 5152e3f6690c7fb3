"""Divides triples four ways."""

import torch
from torch import Tensor

from pyg_relkg.triples import Triples

MESSAGE, SUPERVISION, VAL, TEST = range(4)


def split_triples(
    triples: Triples,
    group: Tensor,
    num_val: float,
    num_test: float,
    supervision_ratio: float,
    seed: int,
    held_out: list[int] | None = None,
) -> Tensor:
    """The part of each triple. A ``group`` stays together, and training keeps every name.

    A relation with at least four groups is in every part whose share is not 0, as far as its
    entities have other edges. ``held_out`` limits validation and test to some relations.
    """
    if len(triples) == 0:
        return torch.zeros_like(group)
    count, relations = int(group.max()) + 1, int(triples.rel.max()) + 1
    turn = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    # A group counts towards its rarest relation, which has the most need of it.
    size = triples.rel.bincount()
    free = torch.ones_like(size, dtype=torch.bool)
    if held_out:
        free = torch.isin(torch.arange(relations), torch.tensor(held_out))
    rarity = size.where(free, len(triples) + 1) * relations + torch.arange(relations)
    owner = _reduce(rarity[triples.rel], group, "amin") % relations
    total = owner.bincount(minlength=relations)

    # Groups are held out in turn, so each name keeps the one of its groups that comes last.
    turn = torch.where(free[owner], turn, turn + count)
    edge_turn = turn[group]
    last = [
        _reduce(edge_turn.repeat(2), torch.cat([triples.head, triples.tail]), "amax"),
        _reduce(edge_turn, triples.rel, "amax"),
    ]
    available = free[owner] & ~torch.isin(turn, torch.cat(last))
    room = owner[available].bincount(minlength=relations).minimum((total - 2).clamp(min=0))
    val, test = _quota(total, num_val, total >= 4), _quota(total, num_test, total >= 4)
    short = val + test > room  # Then both shrink in proportion.
    fair = (room * test / (val + test).clamp(min=1)).round().long()
    fair = fair.clamp((test > 0).long().minimum(room), (room - ((val > 0) & (room > 1)).long()))
    test = torch.where(short, fair, test)
    val = val.minimum(room - test)

    part = torch.full((count,), MESSAGE)
    place = _place(owner, turn, available)
    part[place < (test + val)[owner]] = VAL
    part[place < test[owner]] = TEST
    left = total - val - test
    supervised = _quota(left, supervision_ratio, left >= 2).minimum(left - 1)
    part[_place(owner, turn, part == MESSAGE) < supervised[owner]] = SUPERVISION
    return part[group]


def _reduce(values: Tensor, index: Tensor, how: str) -> Tensor:
    out = values.new_full((int(index.max()) + 1,), -1)
    return out.scatter_reduce_(0, index, values, how, include_self=False)


def _quota(total: Tensor, share: float, enough: Tensor) -> Tensor:
    return (total.double() * share).round().long().maximum((enough & (share > 0)).long())


def _place(owner: Tensor, turn: Tensor, among: Tensor) -> Tensor:
    """Each group's place in its relation's queue; beyond any quota if it is not ``among``."""
    members = among.nonzero().view(-1)
    members = members[(owner[members] * 2 * len(turn) + turn[members]).argsort()]
    queue = owner[members]
    place = torch.full_like(turn, len(turn))
    place[members] = torch.arange(len(members)) - torch.searchsorted(queue, queue)
    return place
