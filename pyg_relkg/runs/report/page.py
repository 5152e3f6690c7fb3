"""One self-contained HTML page about a run."""

import base64
import hashlib
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.files import write_bytes
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.runs.base import Run
from pyg_relkg.training.trainer import Record, by_part

MAX_POINTS, MAX_ROWS = 2000, 1000
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195")
OTHER_COLOUR = "#aaaaaa"
SEARCH = """
const box = document.getElementById("search");
box.addEventListener("input", () => {
  const words = box.value.toLowerCase().split(" ");
  for (const row of [...document.querySelectorAll("#links tr")].slice(1)) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
});
"""
"""The page allows this one script, by its hash."""


def write(
    path: Path,
    run: Run,
    title: str,
    tables: dict[str, pd.DataFrame],
    mapped: tuple[Tensor, np.ndarray] | None,
    **sections: Any,
) -> None:
    """``mapped`` has a vector and a group for each entity of :func:`map_sample`, if any.

    ``sections`` go to the page's template.
    """
    held_out = {name: run.metrics[name] for name in ("val", "test") if name in run.metrics}
    headline = pd.DataFrame([{"split": name, **values} for name, values in held_out.items()]).drop(
        columns=["protocol", "mrr_interval_low", "mrr_interval_high"], errors="ignore"
    )
    points, legend = ([], {}) if mapped is None else _map(run, *mapped)
    parts = [
        {"part": name, "weight": part["weight"], "split": split, **part[split]}
        for name, part in run.metrics.get("parts", {}).items()
        for split in held_out
    ]
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    pages.filters["cell"] = _cell
    page = pages.get_template("page.html").render(
        title=title,
        source=run.source,
        graph=run.graph,
        lead=next(reversed(held_out.items()), None),
        script=SEARCH,
        script_hash=base64.b64encode(hashlib.sha256(SEARCH.encode()).digest()).decode(),
        headline=headline,
        parts=pd.DataFrame(parts),
        protocol=next((values.get("protocol") for values in held_out.values()), None),
        curves=_curves(run.history),
        points=points,
        legend=legend,
        tables=tables,
        max_rows=MAX_ROWS,
        settings=run.settings,
        **sections,
    )
    write_bytes(path, page.encode(errors="replace"))


def map_sample(num_nodes: int) -> Tensor:
    return torch.randperm(num_nodes, generator=torch.Generator().manual_seed(0))[:MAX_POINTS]


def entity_groups(graph: KnowledgeGraph, ids: Tensor) -> np.ndarray:
    """Each entity's type or, in a graph without types, the relation that it has most of."""
    if graph.is_typed:
        return np.array(list(graph.entities), dtype=object)[graph.node_type[ids].numpy()]
    train, count = graph.train, graph.num_relations
    wanted = torch.zeros(graph.num_nodes, dtype=torch.bool).index_fill_(0, ids, True)
    edges = train[wanted[train.head] | wanted[train.tail]].with_reverse(count)
    key, size = (edges.head * 2 * count + edges.rel).unique(return_counts=True)
    entity, role = np.divmod(key[size.argsort(stable=True)].numpy(), 2 * count)
    roles = [f"mostly {end} of {name}" for end in ("head", "tail") for name in graph.relations]
    groups = np.full(graph.num_nodes, "no training edges", dtype=object)
    groups[entity] = np.array(roles, dtype=object)[role]
    return groups[ids.numpy()]


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:,.3f}".removesuffix(".000" if value > 1 else "")
    return str(value)


def _curves(history: list[Record]) -> str:
    from matplotlib.figure import Figure  # It is slow to import, and only training needs it.

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    losses = figure.add_subplot(1, 2, 1, xlabel="epoch", title="training loss")
    if any("val" in record for record in history):
        scores = figure.add_subplot(1, 2, 2, xlabel="epoch", title="validation MRR")
    for (part, records), colour in zip(by_part(history).items(), COLOURS, strict=False):
        style: dict[str, Any] = {"color": colour, "marker": ".", "label": part}
        losses.plot([r["epoch"] for r in records], [r["loss"] for r in records], **style)
        if validated := [r for r in records if "val" in r]:
            scores.plot(
                *zip(*((r["epoch"], r["val"]["mrr"]) for r in validated), strict=True), **style
            )
        if part is not None:
            losses.legend(frameon=False)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(image := io.BytesIO(), format="png", dpi=160, metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()


def _map(run: Run, vectors: Tensor, groups: np.ndarray) -> tuple[list[tuple], dict[str, str]]:
    """The first two principal components of a sample of entities, scaled to the unit square."""
    sample = map_sample(run.graph.num_nodes)
    centred = vectors.double() - vectors.double().mean(0)
    axes = torch.linalg.svd(centred, full_matrices=False).Vh[:2]
    xy = torch.nn.functional.pad(centred @ axes.T, (0, 2 - len(axes)))
    xy = (xy - xy.amin(0)) / (xy.amax(0) - xy.amin(0)).clamp(min=1e-12)
    legend = dict(zip(pd.Series(groups).value_counts().index, COLOURS, strict=False))
    points = []
    for i, (x, y), group in zip(sample.tolist(), xy.tolist(), groups, strict=True):
        name = (run.graph.labels or run.graph.names)[i]
        points.append((x, y, legend.get(group, OTHER_COLOUR), f"{name} ({group})"))
    if len(set(groups)) > len(legend):
        legend["(others)"] = OTHER_COLOUR
    return points, legend
