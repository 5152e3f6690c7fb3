"""The index work of an R-GCN layer, done once for a set of edges."""

from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_relkg.ops.basic import check_range, narrow
from pyg_relkg.ops.grouped import Groups
from pyg_relkg.ops.sparse import Pattern, spmm


class _Pairs:
    """The distinct (node, relation) pairs at one end of the edges, sorted by node."""

    def __init__(self, node: Tensor, rel: Tensor, num_nodes: int, num_relations: int) -> None:
        key = narrow(torch.add(rel, node, alpha=num_relations), num_nodes * num_relations)
        key, self.order = key.sort(stable=True)
        key, self.of_edge, self.size = key.unique_consecutive(
            return_inverse=True, return_counts=True
        )
        self.node, self.rel = key // num_relations, key % num_relations
        self.per_relation = torch.bincount(self.rel, minlength=num_relations)

    def row_of_edges(self, is_row: Tensor, position: Tensor) -> Tensor:
        """For each edge in the caller's order, the row of its pair, or -1 if that is no row."""
        row = torch.full_like(self.size, -1).masked_scatter_(is_row, position)
        return self.per_edge(row)

    def per_edge(self, value: Tensor) -> Tensor:
        value = value.index_select(0, self.of_edge)
        return torch.empty_like(value).scatter_(0, self.order, value)


class _Incidence:
    """The sparse ``[nodes, rows]`` matrix at one end of the edges.

    A pair that is a row has a single entry, of 1. Any other pair has an entry for each of its
    edges, which carries that edge's coefficient.
    """

    def __init__(self, pairs: _Pairs, is_row: Tensor, row: Tensor, shape: tuple[int, int]) -> None:
        keep = (~is_row).index_select(0, pairs.of_edge)
        keep.index_fill_(0, pairs.size.cumsum(0) - pairs.size, True)
        entry = keep.nonzero().view(-1)
        pair = pairs.of_edge.index_select(0, entry)
        self.edge = pairs.order.index_select(0, entry)
        self.is_one = is_row.index_select(0, pair)
        self.pattern = Pattern(
            pairs.node.index_select(0, pair), row.index_select(0, self.edge), shape
        )

    def values(self, coefficient: Tensor) -> Tensor:
        return coefficient.index_select(0, self.edge).masked_fill_(self.is_one, 1)


class Shape(NamedTuple):
    """What a plan depends on besides its edges."""

    num_sources: int
    num_targets: int
    num_relations: int
    featureless: bool


def check_edges(src: Tensor, dst: Tensor, rel: Tensor, shape: Shape) -> None:
    check_range("edge_index", src, shape.num_sources)
    check_range("edge_index", dst, shape.num_targets)
    check_range("edge_type", rel, shape.num_relations)


class Plan:
    """Factors a relational convolution as ``B @ grouped_matmul(A @ x, W)``.

    Each relation either sums into its distinct targets and then transforms those rows, or
    transforms its distinct sources and then sums, whichever makes fewer rows. A featureless
    layer looks its rows up, so it always takes the sources.
    """

    def __init__(self, src: Tensor, dst: Tensor, rel: Tensor, shape: Shape) -> None:
        num_sources, num_targets, num_relations, featureless = self.shape = shape
        check_edges(src, dst, rel, shape)
        self._edges = src.clone(), dst.clone(), rel.clone()
        self._inference = torch.is_inference_mode_enabled()
        src, dst, rel = src.long(), dst.long(), rel.long()

        sources = _Pairs(src, rel, num_sources, num_relations)
        targets = _Pairs(dst, rel, num_targets, num_relations)
        by_source = (sources.per_relation < targets.per_relation) | featureless
        source_rows = by_source.index_select(0, sources.rel)
        target_rows = ~by_source.index_select(0, targets.rel)
        row_rel = sources.rel[source_rows], targets.rel[target_rows]
        if featureless:  # Rows stay in the order of their nodes, which is that of the table.
            self._row_node, self._row_rel = sources.node.long(), sources.rel.long()
            self.num_rows = sources.rel.numel()
            position = torch.arange(self.num_rows, device=src.device)
        else:
            self.groups = Groups(torch.cat(row_rel), num_relations)
            self.num_rows, position = self.groups.num_rows, self.groups.position
        first, second = position.split([row_rel[0].numel(), row_rel[1].numel()])
        row = torch.maximum(
            sources.row_of_edges(source_rows, first), targets.row_of_edges(target_rows, second)
        )
        self._in = _Incidence(sources, source_rows, row, (num_sources, self.num_rows))
        self._out = _Incidence(targets, target_rows, row, (num_targets, self.num_rows))
        self._degree = targets.per_edge(targets.size)
        self._means: dict[torch.dtype, tuple[Tensor, Tensor]] = {}
        self._lookups: dict[int, Pattern] = {}
        # This is what makes `MessagePassing.propagate` take its fused path.
        self.edge_index = EdgeIndex(
            torch.stack([end.index_select(0, targets.order) for end in (src, dst)]),
            sparse_size=(num_sources, num_targets),
            sort_order="col",
        )

    def matches(self, src: Tensor, dst: Tensor, rel: Tensor, shape: Shape) -> bool:
        return (
            shape == self.shape
            and self._inference == torch.is_inference_mode_enabled()
            and all(
                old.device == new.device and old.dtype == new.dtype and torch.equal(old, new)
                for old, new in zip(self._edges, (src, dst, rel), strict=True)
            )
        )

    def convolve(self, x: Tensor, weight: Tensor, edge_weight: Tensor | None, mean: bool) -> Tensor:
        """Sums ``edge_weight * x[src] @ weight[rel]`` into the targets; ``mean`` divides by c."""
        values_in, values_out = self._values(edge_weight, mean, x.dtype)
        rows = spmm(self._in.pattern, values_in, x, transpose=True)
        return spmm(self._out.pattern, values_out, self.groups.matmul(rows, weight))

    def look_up(
        self, weight: Tensor, comp: Tensor | None, edge_weight: Tensor | None, mean: bool
    ) -> Tensor:
        """As :meth:`convolve` for one-hot ``x``; with bases, only the rows in use are mixed."""
        bases = 0 if comp is None else comp.size(1)
        if bases not in self._lookups:
            self._lookups[bases] = table_pattern(self._row_node, self._row_rel, weight, comp)
        rows = table_rows(self._lookups[bases], self._row_rel, weight, comp)
        return spmm(self._out.pattern, self._values(edge_weight, mean, rows.dtype)[1], rows)

    def _values(
        self, edge_weight: Tensor | None, mean: bool, dtype: torch.dtype
    ) -> tuple[Tensor | None, Tensor | None]:
        """The entries of ``A`` and ``B``."""
        exact = torch.promote_types(dtype, torch.float32)  # A degree may overflow a half.
        if edge_weight is not None:
            each = edge_weight.to(exact) / self._degree if mean else edge_weight
            return self._in.values(each.to(dtype)), self._out.values(each.to(dtype))
        if not mean:
            return None, None
        if dtype not in self._means:
            each = self._degree.to(exact).reciprocal().to(dtype)
            self._means[dtype] = self._in.values(each), self._out.values(each)
        return self._means[dtype]


def table_pattern(node: Tensor, rel: Tensor, weight: Tensor, comp: Tensor | None) -> Pattern:
    """Which rows of the flattened ``weight`` make up ``W_rel[node]``."""
    tables, num_nodes, _ = weight.shape
    table = rel.unsqueeze(1) if comp is None else torch.arange(tables, device=node.device)
    col = table * num_nodes + node.unsqueeze(1)
    row = torch.arange(node.numel(), device=node.device).unsqueeze(1).expand_as(col)
    return Pattern(row.flatten(), col.flatten(), (node.numel(), tables * num_nodes))


def table_rows(pattern: Pattern, rel: Tensor, weight: Tensor, comp: Tensor | None) -> Tensor:
    """``W_rel[node]`` for the nodes and relations that ``pattern`` was made from."""
    values = None if comp is None else comp.index_select(0, rel).flatten()
    return spmm(pattern, values, weight.flatten(0, 1))


# Weak, so that a plan lives only as long as some layer holds it.
_LATEST: WeakValueDictionary[tuple[Shape, int, torch.device], Plan] = WeakValueDictionary()


def plan_for(src: Tensor, dst: Tensor, rel: Tensor, shape: Shape, last: Plan | None) -> Plan:
    """The plan of these edges: the caller's ``last`` one, another layer's, or a new one."""
    key = shape, src.numel(), src.device
    for plan in dict.fromkeys([last, _LATEST.get(key)]):
        if plan is not None and plan.matches(src, dst, rel, shape):
            return plan
    _LATEST[key] = plan = Plan(src, dst, rel, shape)
    return plan
