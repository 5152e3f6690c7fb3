"""What an entity's relations say about it, for one asked relation.

``votes_kernel`` has the CPU's twins of these functions.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.dispatch import with_kernel
from pyg_relkg.ops.paths.chains import Slots
from pyg_relkg.ops.paths.walk import Adjacency, rows_of

OWN_SLOT, REVERSE_SLOT = 1, 2
"""Those of the asked relation itself."""
NUM_TERMS = 7
"""1; the logarithms of 1 more than an entity's rows and its edges; and for the asked relation and
its reverse, whether the entity has an edge of it and the logarithm of 1 more than their number."""


class Entities(NamedTuple):
    """A row of entities for each of some queries. Only the columns in a row's range count."""

    asked: Tensor  # [queries], the number of the query's relation among the asked ones
    node: Tensor  # [queries, columns]
    start: Tensor  # [queries]
    stop: Tensor  # [queries]


@with_kernel
def sum_votes(
    votes: Tensor, terms: Tensor, graph: Adjacency, slots: Slots, asked: Tensor, node: Tensor
) -> Tensor:
    """``relu(sum of the votes of an entity's rows / sqrt(rows) + its terms)``.

    Args:
        votes: ``[pairs, channels]``, for each slot of each asked relation.
        terms: ``[asked, terms, channels]``: see :data:`NUM_TERMS`.
        graph: The graph.
        slots: The rows of ``votes``.
        asked: ``[entities]``, the asked relation for each entity.
        node: ``[entities]``.

    Returns:
        ``[entities, channels]``
    """
    owner, row = rows_of(graph, node)
    count, rel = graph.row_count[row].to(votes.dtype), graph.row_rel[row]
    slot, has = slots.of_relation[asked[owner], rel], count.clamp(max=1)
    by_row = torch.stack(
        [has, count, count * (slot == OWN_SLOT), count * (slot == REVERSE_SLOT)], 1
    )
    sizes = by_row.new_zeros(len(node), 4).index_add_(0, owner, by_row)
    cast = votes.index_select(0, slots.pairs(asked[owner], rel)) * has.unsqueeze(1)
    total = votes.new_zeros(len(node), votes.size(1)).index_add(0, owner, cast)
    factors = F.pad(torch.cat([sizes.log1p(), sizes[:, 2:].clamp(max=1)], 1), (1, 0), value=1)
    own = (factors.unsqueeze(1) @ terms.index_select(0, asked)).squeeze(1)
    return (total * sizes[:, :1].clamp(min=1).rsqrt() + own).relu()


@with_kernel
def score_votes(
    votes: Tensor, terms: Tensor, read: Tensor, graph: Adjacency, slots: Slots, entities: Entities
) -> Tensor:
    """``[queries, columns]``: :func:`sum_votes` times ``read``, a row for each asked relation.

    It is zero outside each query's range.
    """
    asked, node, start, stop = entities
    columns = torch.arange(node.size(1), device=node.device)
    query, column = ((columns >= start[:, None]) & (columns < stop[:, None])).nonzero().unbind(1)
    x = sum_votes(votes, terms, graph, slots, asked[query], node[query, column].long())
    score = (x * read.index_select(0, asked[query])).sum(1)
    return score.new_zeros(node.shape).index_put((query, column), score)
