"""What a run hands on to its successor on a graph with more facts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pyg_relkg.config.settings import UPDATE_SETTINGS
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.annotation import Annotations
from pyg_relkg.data.extension import Extension
from pyg_relkg.data.io.summary import listed, shortened
from pyg_relkg.nn.models.transfer import carry_over, relation_rows

if TYPE_CHECKING:
    from pyg_relkg.runs.link_run import LinkRun

MIN_SHARE, MIN_RATE, NEW_RELATION_RATE = 0.05, 0.15, 0.5
"""An update's optimiser starts afresh, and its first steps at the full rate would undo much."""


def annotated(old: "LinkRun", graph: KnowledgeGraph, annotations: Annotations) -> KnowledgeGraph:
    graph = annotations.added_to(graph)
    if extra := sorted(graph.features.keys() - old.graph.features.keys()):
        raise ValueError(
            f"The run was trained without features for {listed(extra)}. To use them, train anew"
        )
    return graph


def update_settings(
    old: "LinkRun", graph: KnowledgeGraph, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The old run's settings, with a length and a rate of training that suit how much is new."""
    if old.stopped_before_paths:
        raise ValueError("Cannot update a run that stopped before its paths part was trained")
    changed = (name for name in given if given[name] != old.settings.get(name))
    if fixed := sorted(set(changed).difference(UPDATE_SETTINGS)):
        free = ", ".join(UPDATE_SETTINGS)
        raise ValueError(f"An update keeps the run's {', '.join(fixed)}. It may change {free}")
    before = old.graph
    growth = 1 - (len(before.train) - before.unseen) / len(graph.train)
    if len(before.entities) == 1 < len(graph.entities):
        growth = 1  # The weights of node types were never used.
    least_rate = NEW_RELATION_RATE if graph.num_relations > before.num_relations else MIN_RATE
    chosen = {"update_share": MIN_SHARE + growth, "update_rate": least_rate + growth}
    chosen = {name: round(min(1.0, value), 3) for name, value in chosen.items()}
    kept = {n: value for n, value in old.settings.items() if n not in ("device", "update_epochs")}
    # `epochs` stays the length of a whole run, of which later updates take their share.
    return kept | chosen | {"update_epochs" if n == "epochs" else n: v for n, v in given.items()}


def inherit_weights(old: "LinkRun", new: "LinkRun", grown: Extension) -> None:
    before, after = old.graph, new.graph
    relations = before.num_relations, after.num_relations
    places = {
        (2 * relations[0], 2 * relations[1]): relation_rows(*relations),
        (before.num_nodes, after.num_nodes): grown.node,
    }
    carry_over(old.model, new.model, places)


def growth_note(old: "LinkRun", grown: Extension) -> str:
    """Names what is new, since a misspelt name would be a new entity too."""
    before, after = old.graph, grown.graph
    entities = [
        shortened(name)
        for kind, names in after.entities.items()
        for name in names[len(before.entities.get(kind, ())) :]
    ]
    relations = after.relations[before.num_relations :]
    note = f"New facts: {grown.added:,}"
    if held_out := len(after.val) + len(after.test) - len(before.val) - len(before.test):
        note += f", of which {held_out:,} are held out"
    for kind, names in ("entities", entities), ("relations", relations):
        note += f". New {kind}: {listed(names)}" if names else ""
    return note
