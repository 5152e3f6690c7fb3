"""A relation's most frequent answers, and which of them suits an anchor though no path leads there.

The rank of a taxon, for one, follows from which relations it has.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.nn.models.paths.counting import RelationCounts
from pyg_relkg.ops.paths.walk import Adjacency, rows_of

NUM_SIGNS, PRIOR_EXAMPLES = 9, 2
"""A favourite's own examples count against this many of the usual ones."""


class Favorites(NamedTuple):
    """For each query, at the front of its row. The anchor is never among them."""

    node: Tensor  # [queries, favorites], -1 in the places left
    signs: Tensor  # [queries, favorites, signs]


def favorites_of(
    graph: Adjacency, counts: RelationCounts, slot: Tensor, asked: Tensor, anchor: Tensor
) -> Favorites:
    """Compares each anchor's relations with those of the heads of each favourite."""
    query, row = rows_of(graph, anchor)
    has = counts.ends.new_zeros(len(anchor), counts.relation.size(1))
    place = query, slot[asked[query], graph.row_rel[row]].long()
    has = has.index_put_(place, graph.row_count[row].clamp(max=1).to(has), accumulate=True)[:, 1:]

    number, both = counts.of_favorites[:, :, :1], counts.of_favorites[:, :, 1:]
    examples = counts.own[:, :1, None]
    heads = counts.ends[:, None, 1:, 0] * (examples + 1)
    usual = ((heads + 0.5) / (examples + 1)).clamp(max=0.999)
    chance = (both + PRIOR_EXAMPLES * usual) / (number + PRIOR_EXAMPLES)
    is_used = (counts.relation[:, None, 1:] >= 0).to(has)
    if_has, if_not = (chance / usual).log(), ((1 - chance) / (1 - usual)).log() * is_used
    share = (number / (examples + 1))[asked, :, 0]

    has = has.unsqueeze(1)
    found, lacking = (if_has[asked] * has).sum(2), (if_not[asked] * (1 - has)).sum(2)
    precision, size = (both / (heads + 1))[asked] * has, has.sum(2).expand_as(share)
    others = (1 - share.sum(1, keepdim=True)).clamp(min=1e-3).log()
    bayes = torch.cat([(share + 1e-9).log() + found + lacking, others], 1).softmax(1)[:, :-1]
    signs = [found.asinh(), lacking.asinh(), size.log1p(), number[asked, :, 0].log1p() / 2]
    signs += [bayes, (bayes + 1e-3).log() / 3, share]
    signs += [precision.amax(2), precision.sum(2) / size.clamp(min=1)]

    node = counts.favorites[asked]
    node = node.where(node != anchor.unsqueeze(1), -1)
    order = (node < 0).int().argsort(dim=1, stable=True)
    by_order = order.unsqueeze(2).expand(-1, -1, NUM_SIGNS)
    return Favorites(node.gather(1, order), torch.stack(signs, 2).gather(1, by_order))
