"""Carries weights over to a model of a graph with other entities, relations or node types."""

from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.nn.axes import RELATIONS, Axis


class RowMap(NamedTuple):
    """Where the rows of a new table come from."""

    source: Tensor  # [new rows], the old row of each, or -1
    old_size: int

    @staticmethod
    def appending(old_size: int, size: int) -> "RowMap":
        source = torch.arange(size)
        return RowMap(source.where(source < old_size, -1), old_size)

    def with_reverses(self) -> "RowMap":
        reverse = (self.source + self.old_size).where(self.source >= 0, -1)
        return RowMap(torch.cat([self.source, reverse]), 2 * self.old_size)


class Table(NamedTuple):
    """An axis of a weight, and where its rows come from."""

    axis: Axis
    rows: RowMap


def find_tables(
    old: torch.nn.Module, new: torch.nn.Module, maps: Mapping[str, RowMap]
) -> dict[str, Table]:
    """Returns the weights of ``new`` whose rows follow ``maps``, which has each kind of axis."""
    declared = {
        f"{prefix}.{name}".lstrip("."): axis
        for prefix, module in new.named_modules()
        for name, axis in getattr(module, "table_axes", dict)().items()
    }
    before, tables = old.state_dict(), {}
    for name, weight in new.state_dict().items():
        if name not in before or (name not in declared and before[name].shape == weight.shape):
            continue
        # A user's own module may declare nothing. Its sizes must then leave no doubt.
        every = (Axis(kind, dim) for kind in maps for dim in range(weight.dim()))
        axes = [declared[name]] if name in declared else every
        fitting = [
            Table(axis, rows)
            for axis in axes
            for rows in _forms(axis, maps)
            if (rows.old_size, len(rows.source))
            == (before[name].size(axis.dim), weight.size(axis.dim))
            and (name in declared or rows.old_size != len(rows.source))
        ]
        if len(fitting) != 1:
            raise ValueError(
                f"Cannot tell what the rows of the weight {name!r} stand for. Give its module a "
                "method table_axes() that says so, as pyg_relkg.nn.axes describes"
            )
        tables[name] = fitting[0]
    return tables


def _forms(axis: Axis, maps: Mapping[str, RowMap]) -> Iterator[RowMap]:
    yield maps[axis.kind]
    if axis.kind == RELATIONS.kind:
        yield maps[axis.kind].with_reverses()


@torch.no_grad()
def carry_over(
    old: torch.nn.Module,
    new: torch.nn.Module,
    tables: Mapping[str, Table],
    spared: Set[Tensor] = frozenset(),
) -> None:
    """Copies the weights of ``old`` into ``new``, whose new rows and ``spared`` weights stay."""
    before = old.state_dict()
    for name, target in new.state_dict(keep_vars=True).items():
        if (source := before.get(name)) is None or target in spared:
            continue
        if name not in tables:
            target.copy_(source)
            continue
        (_, dim), (origin, _) = tables[name]
        source, target = source.movedim(dim, 0), target.movedim(dim, 0)
        # A path model's rank falls as its relations grow. It keeps the first components.
        shared = (slice(None), *map(slice, map(min, source.shape[1:], target.shape[1:])))
        rows = (origin >= 0).nonzero().view(-1)
        kept = source[shared][origin[rows].to(source.device)]
        target[shared][rows.to(target.device)] = kept.to(target.device)
