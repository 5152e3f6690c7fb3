"""What a run hands on to its successor on a graph with more facts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pyg_relkg.config.settings import UPDATE_SETTINGS
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.extension import Extension
from pyg_relkg.data.io.summary import listed, shortened
from pyg_relkg.nn.models.transfer import carry_over, relation_rows

if TYPE_CHECKING:
    from pyg_relkg.runs.link_run import LinkRun

MIN_SHARE, MIN_RATE, NEW_RELATION_RATE = 0.05, 0.15, 0.5
"""An update's optimiser starts afresh, and its first steps at the full rate would undo much."""


def update_settings(
    old: "LinkRun", graph: KnowledgeGraph, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The old run's settings, with a length and a rate of training that suit how much is new."""
    if fixed := sorted(
        name for name in given.keys() - UPDATE_SETTINGS if given[name] != old.settings.get(name)
    ):
        raise ValueError(
            f"An update keeps the run's {', '.join(fixed)}. To change that, train anew"
        )
    growth = 1 - (len(old.graph.train) - _unseen(old)) / len(graph.train)
    share = 1.0 if "epochs" in given else min(1.0, MIN_SHARE + growth)
    least = NEW_RELATION_RATE if graph.num_relations > old.graph.num_relations else MIN_RATE
    rate = min(1.0, least + growth)
    kept = {name: value for name, value in old.settings.items() if name != "device"}
    if "epochs" in given and "path_epochs" in kept:
        kept["path_epochs"] = min(kept["path_epochs"], given["epochs"])
    return kept | {"update_share": round(share, 3), "update_rate": round(rate, 3)} | dict(given)


def _unseen(run: "LinkRun") -> int:
    """The facts of entities that ``with_facts`` added, and that no training has seen."""
    untrained, train = run.graph.untrained, run.graph.train
    return 0 if untrained is None else int(untrained[train.edge_index].any(0).sum())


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
    for kind, names in ("entities", entities), ("relations", relations):
        note += f". New {kind}: {listed(names)}" if names else ""
    return note
