"""The index work of an R-GCN layer, done once for a set of edges."""

from collections.abc import Callable
from functools import cached_property
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from pyg_relkg.ops.basic import send
from pyg_relkg.ops.buckets import into_buckets
from pyg_relkg.ops.matmul.grouped import Groups
from pyg_relkg.ops.relational.pairs import Shape, edge_rows
from pyg_relkg.ops.relational.sparse import Pattern, sampled_dots, spmm


class _Incidence:
    """The sparse ``[nodes, rows]`` matrix at one end of the edges.

    Where a row was made from this end, it has a single entry, of 1. Any other row has an entry
    for each of its edges, which carries that edge's coefficient.
    """

    def __init__(
        self, node: Tensor, row: Tensor, is_one: Tensor, shape: tuple[int, int], entries: int
    ) -> None:
        self.edge, node, row, ptr = into_buckets(node, row, shape[0], entries)
        self.is_one, self.pattern = is_one, Pattern(node, row, shape, ptr)

    def values(self, coefficient: Tensor) -> Tensor:
        return coefficient.masked_fill(self.is_one, 1).index_select(0, self.edge)


class Plan:
    """Factors a relational convolution as ``B @ grouped_matmul(A @ x, W)``.

    Each relation either sums into its distinct targets and then transforms those rows, or
    transforms its distinct sources and then sums.
    """

    def __init__(self, src: Tensor, dst: Tensor, rel: Tensor, shape: Shape) -> None:
        num_sources, num_targets, _, featureless = self.shape = shape
        rows = edge_rows(src, dst, rel, shape)
        self._edges = src.clone(), dst.clone(), rel.clone()
        self._inference = torch.is_inference_mode_enabled()
        self._order, self._degree = rows.edge, rows.degree

        if featureless:
            row, self.num_rows = rows.row, sum(rows.sizes)
        else:
            self.groups = Groups(rows.sizes, src.device)
            row, self.num_rows = self.groups.place(rows.row), self.groups.num_rows
        shapes = (num_sources, self.num_rows), (num_targets, self.num_rows)
        self._in = _Incidence(rows.source, row, rows.by_source, shapes[0], rows.entries[0])
        if featureless:  # The rows then follow their nodes, which is the order of the table.
            by_node, sizes = self._in.pattern, torch.tensor(rows.sizes, dtype=torch.long)
            self._row_node = by_node.row.long()
            self._row_rel = send(torch.repeat_interleave(sizes), src.device)[by_node.col]
            row = by_node.by_column[0].index_select(0, row)
        self._out = _Incidence(rows.target, row, ~rows.by_source, shapes[1], rows.entries[1])
        self._means: dict[torch.dtype, tuple[Tensor, Tensor]] = {}
        self._lookups: dict[int, Pattern] = {}
        self._by_relation: dict[bool, Pattern] = {}

    def matches(self, src: Tensor, dst: Tensor, rel: Tensor, shape: Shape) -> bool:
        if shape != self.shape or self._inference != torch.is_inference_mode_enabled():
            return False
        pairs = list(zip(self._edges, (src, dst, rel), strict=True))
        if any((a.device, a.dtype, a.shape) != (b.device, b.dtype, b.shape) for a, b in pairs):
            return False
        if src.is_cpu:
            return all(torch.equal(old, new) for old, new in pairs)
        return bool(torch.stack([old == new for old, new in pairs]).all())  # One read for all.

    def convolve(self, x: Tensor, weight: Tensor, edge_weight: Tensor | None, mean: bool) -> Tensor:
        """Sums ``edge_weight * x[src] @ weight[rel]`` into the targets; ``mean`` divides by c."""
        return self.aggregate(x, lambda rows: self.groups.matmul(rows, weight), edge_weight, mean)

    def aggregate(
        self,
        x: Tensor,
        transform: Callable[[Tensor], Tensor],
        edge_weight: Tensor | None,
        mean: bool,
    ) -> Tensor:
        """As :meth:`convolve`, for any linear ``transform`` of each row by its relation."""
        values_in, values_out = self._values(edge_weight, mean, x.dtype)
        rows = spmm(self._in.pattern, values_in, x, transpose=True)
        return spmm(self._out.pattern, values_out, transform(rows))

    @cached_property
    def row_relations(self) -> Tensor:
        sizes = torch.tensor(self.groups.sizes, dtype=torch.long)
        rel = send(torch.repeat_interleave(sizes), self._order.device)
        place = self.groups.place(torch.arange(len(rel), device=rel.device))
        return rel.new_zeros(self.num_rows).index_copy_(0, place, rel)

    def edge_dots(self, x: Tensor, weight: Tensor, of_targets: bool) -> Tensor:
        """``x[node] @ weight[rel]`` for each edge in the caller's order, for a few columns."""
        if of_targets not in self._by_relation:
            src, dst, rel = self._edges
            node, rel = (
                ids.index_select(0, self._order) for ids in (dst if of_targets else src, rel)
            )
            self._by_relation[of_targets] = Pattern(rel, node, (len(weight), len(x)))
        pattern = self._by_relation[of_targets]
        dots = torch.stack([sampled_dots(pattern, column, x) for column in weight.unbind(2)], 1)
        return torch.empty_like(dots).index_copy(0, self._order.long(), dots)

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
            edge_weight = edge_weight.index_select(0, self._order)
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
    """The plan of these edges: another layer's, the caller's ``last`` one, or a new one."""
    key = shape, src.numel(), src.device
    for plan in dict.fromkeys([_LATEST.get(key), last]):
        if plan is not None and plan.matches(src, dst, rel, shape):
            return plan
    _LATEST[key] = plan = Plan(src, dst, rel, shape)
    return plan
