"""From the user's new and withdrawn facts to a run's next graph."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyg_relkg._utils.text import warn
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.annotation import Annotations
from pyg_relkg.data.blank_nodes import with_matched_blank_nodes
from pyg_relkg.data.change import Change, Changed
from pyg_relkg.data.io.formats import suffix
from pyg_relkg.data.io.rdf import SYNTAXES
from pyg_relkg.data.io.summary import listed
from pyg_relkg.runs.layout import Layout


def read_change(
    old: KnowledgeGraph, layout: Layout, added: Any, removed: Any, reading: Mapping[str, Any]
) -> Change:
    """``added`` and ``removed`` are data as ``train`` takes it, or ``None``."""
    change, reading = Change(), {name: v for name, v in reading.items() if v is not None}
    if added is not None:
        graph = layout.read(added, reading, old)
        # Rows in memory and a table of facts to remove use the run's own names for blank nodes.
        change = Change(with_matched_blank_nodes(graph, old) if _is_path(added) else graph)
    if removed is not None:
        graph = layout.read(removed, reading, old)
        is_rdf = _is_path(removed) and suffix(Path(removed)) in SYNTAXES
        change = replace(change, removed=with_matched_blank_nodes(graph, old) if is_rdf else graph)
    return change


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def applied(change: Change, old: KnowledgeGraph, annotations: Annotations) -> Changed:
    """Returns the changed graph with its labels and features, and warns of what is doubtful."""
    changed = change.apply(old)
    for note in changed.notes:
        warn(note)
    return changed._replace(graph=annotated(old, changed.graph, annotations))


def annotated(
    old: KnowledgeGraph, graph: KnowledgeGraph, annotations: Annotations
) -> KnowledgeGraph:
    graph = annotations.added_to(graph)
    if extra := sorted(graph.features.keys() - old.features.keys()):
        raise ValueError(
            f"The run was trained without features for {listed(extra)}. To use them, train anew"
        )
    return graph
