"""Which row each edge of a relational layer takes. ``pairs_kernel`` has the CPU's twin."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.ops.basic import bounds, check_bounds, narrow
from pyg_relkg.ops.dispatch import with_kernel_if_large


class Shape(NamedTuple):
    """What a plan depends on besides its edges."""

    num_sources: int
    num_targets: int
    num_relations: int
    featureless: bool


class EdgeRows(NamedTuple):
    """A row is a distinct pair of a relation and a node. The tensors have a value for each edge.

    A relation takes its sources or its targets, whichever makes fewer rows. A featureless layer
    looks its rows up, so it always takes the sources.
    """

    edge: Tensor
    """The edge's place in the caller's order."""
    row: Tensor
    """Rows are numbered relation by relation."""
    by_source: Tensor
    degree: Tensor
    """How many edges have this relation and target."""
    source: Tensor
    """The node. At the end that makes the row, all edges but one have the number of nodes."""
    target: Tensor
    sizes: list[int]
    """The rows of each relation."""
    entries: list[int]
    """How many of ``source``, and of ``target``, are nodes."""


def check_edges(src: Tensor, dst: Tensor, rel: Tensor, shape: Shape) -> None:
    _check_bounds(_bounds(src, dst, rel).tolist(), shape)


def _bounds(src: Tensor, dst: Tensor, rel: Tensor) -> Tensor:
    ends = bounds("edge_index", src), bounds("edge_index", dst)
    return torch.cat([*ends, bounds("edge_type", rel)])


def _check_bounds(found: list[int], shape: Shape) -> None:
    for i, name in enumerate(["edge_index", "edge_index", "edge_type"]):
        check_bounds(name, found[2 * i : 2 * i + 2], shape[i])


class _Pairs:
    """The distinct pairs of a relation and the node at one end, for edges sorted by relation."""

    def __init__(self, node: Tensor, rel: Tensor, num_nodes: int, num_relations: int) -> None:
        key = narrow(torch.add(node, rel, alpha=num_nodes), num_nodes * num_relations)
        key, order = key.sort(stable=True)
        is_first = key.diff(prepend=key[:1] - 1) != 0
        self.per_relation = rel.new_zeros(num_relations).scatter_add_(0, rel, is_first.long())
        self.of_edge = torch.empty_like(rel).scatter_(0, order, is_first.cumsum(0) - 1)
        self.is_first = torch.empty_like(is_first).scatter_(0, order, is_first)


@with_kernel_if_large
def edge_rows(src: Tensor, dst: Tensor, rel: Tensor, shape: Shape) -> EdgeRows:
    """Checks the edges and gives each its row, with a single read from the device."""
    num_sources, num_targets, num_relations, featureless = shape
    limits = _bounds(src, dst, rel)
    if num_relations == 0:
        _check_bounds(limits.tolist(), shape)
    rel, edge = rel.long().clamp(0, num_relations - 1).sort(stable=True)  # Safe until checked.
    src, dst = src.long().index_select(0, edge), dst.long().index_select(0, edge)
    sources = _Pairs(src, rel, num_sources, num_relations)
    targets = _Pairs(dst, rel, num_targets, num_relations)

    takes_sources = (sources.per_relation < targets.per_relation) | featureless
    sizes = sources.per_relation.where(takes_sources, targets.per_relation)
    by_source = takes_sources.index_select(0, rel)

    def row_of(pairs: _Pairs) -> Tensor:
        shift = F.pad((sizes - pairs.per_relation).cumsum(0), (1, 0))
        return pairs.of_edge + shift.index_select(0, rel)

    has_entry = torch.stack([sources.is_first | ~by_source, targets.is_first | by_source])
    degree = torch.zeros_like(rel).scatter_add_(0, targets.of_edge, torch.ones_like(rel))
    numbers = torch.cat([has_entry.sum(1), sizes, limits]).tolist()
    _check_bounds(numbers[2 + num_relations :], shape)
    return EdgeRows(
        edge=edge,
        row=row_of(sources).where(by_source, row_of(targets)),
        by_source=by_source,
        degree=degree.index_select(0, targets.of_edge),
        source=src.where(has_entry[0], num_sources),
        target=dst.where(has_entry[1], num_targets),
        sizes=numbers[2 : 2 + num_relations],
        entries=numbers[:2],
    )
