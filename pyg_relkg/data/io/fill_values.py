"""Finds the huge numbers that stand for a missing feature, such as netCDF's 9.96921e36."""

from dataclasses import replace

import torch
from torch import Tensor

from pyg_relkg._utils.text import warn
from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.io.summary import listed, shortened

HUGE, GAP, MAX_KINDS = 1e15, 1e6, 4
"""Fill values are huge, lie this many times above the rest of their column, and are few numbers.
A heavy tail has no such gap, and a column of huge measures has many numbers."""


def without_fill_values(graph: KnowledgeGraph) -> KnowledgeGraph:
    """Returns ``graph`` with NaN for each fill value, beside which the others would look alike."""
    features = dict(graph.features)
    for kind, x in graph.features.items():
        columns = ((x >= HUGE) | (x <= -HUGE)).any(0).nonzero().view(-1).tolist()
        limits = {column: _least_fill_value(x[:, column]) for column in columns}
        if not (limits := {column: limit for column, limit in limits.items() if limit}):
            continue
        features[kind], found = x.clone(), []
        for column, limit in limits.items():
            rows = (x[:, column].abs() >= limit).nonzero().view(-1)
            features[kind][rows, column] = torch.nan
            title = graph.feature_names[kind][column] if kind in graph.feature_names else ""
            name, more = shortened(graph.entities[kind][rows[0]]), len(rows) - 1
            found.append(
                f"{x[rows[0], column]:g} in feature {title or column + 1} of {name!r}"
                + (f" and of {more:,} more" if more else "")
            )
        warn(
            f"Some features of type {kind} look like fill values, and count as missing: "
            f"{listed(found)}. If they are real, pass the column's logarithm"
        )
    return replace(graph, features=features)


def _least_fill_value(column: Tensor) -> float | None:
    sizes = column[column.abs() > 0].abs().unique()[-MAX_KINDS - 1 :].tolist()
    below = sizes[:-1] if len(sizes) > 1 else [1.0]
    pairs = zip(below, sizes[-len(below) :], strict=True)
    # As a float32, 1e15 is a little less.
    return next((size for low, size in pairs if size >= max(0.999 * HUGE, GAP * low)), None)
