"""Adds and removes a run's facts, so that old ids keep their order and held-out facts stay out."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.data.io.summary import listed, shortened
from pyg_relkg.data.joining import Joined, check_types, joined, with_only
from pyg_relkg.data.twins import twin_groups
from pyg_relkg.data.vocabulary import Vocabulary
from pyg_relkg.triples import Triples

WHOLE_GRAPH_SHARE = 0.5
"""Data that repeats more than this share of the old facts looks like a whole graph."""


class Changed(NamedTuple):
    """A graph after a change."""

    graph: KnowledgeGraph
    node: Tensor
    """The new id of each old entity, or -1 if it is gone."""
    holds_out: bool
    """Whether the new data brought held-out facts of its own."""
    is_split_alike: bool
    """Whether about as large a share of them is for validation as of the old facts."""
    summary: str
    """What has changed, in words."""
    notes: list[str]
    """What the user may not have meant."""


@dataclass(frozen=True)
class Change:
    """Facts that come and facts that go. The false triples of ``added`` retract facts too."""

    added: KnowledgeGraph | None = None
    removed: KnowledgeGraph | None = None
    replaces: bool = False
    """Whether ``added`` is the whole graph, so that the facts and entities that it lacks go."""
    new_types: bool = False
    """Whether a relation may join types that it has not joined so far."""

    def apply(self, old: KnowledgeGraph) -> Changed:
        """Old facts stay in their splits, whatever the new data says.

        A new fact trains, unless the data holds it out or it would give a held-out fact away.
        """
        both = joined(old, self.added)
        graph, size = both.graph, both.graph.num_nodes
        gone, notes = self._leaving(both)
        kept = [part[~part.isin(gone, size)] for part in map(graph.split, SPLITS)]
        known, new = Triples.cat([graph.facts, gone]), list[Triples]()
        for facts in reversed(both.splits):
            facts = facts.unique(size)
            new.insert(0, facts[~facts.isin(graph.mirrored(known), size)])
            known = Triples.cat([known, new[0]])
        if not self.new_types:
            check_types(old, graph, Triples.cat(new))

        splits = _with_twins_together(graph, kept, new)
        if any(map(len, new[1:])) or list(map(len, splits[1:])) != [len(old.val), len(old.test)]:
            graph = replace(graph, benchmark="", negatives={})  # They list the old triples.
        false = _false_triples(both, Triples.cat(splits))
        train, val, test = splits
        graph = replace(graph, train=train, val=val, test=test, supervision=None, false=false)
        graph = graph.tidied()
        graph.check_trainable()
        held_out = sum(map(len, splits[1:])) - sum(map(len, kept[1:]))
        removed = len(old.facts) - sum(map(len, kept))
        summary = _summary(old, graph, sum(map(len, new)), held_out, removed)
        node, expected = both.node, len(new[0]) * len(old.val) / len(old.train)
        is_alike = len(new[1]) > expected / 2
        if self.replaces:
            graph, place = with_only(graph, both.mentioned)
            node = place[node]
        return Changed(graph, node, any(map(len, new[1:])), is_alike, summary, notes)

    def _leaving(self, both: Joined) -> tuple[Triples, list[str]]:
        """The triples that are to be no facts, with their mirror images; and any notes."""
        graph, size, given = both.graph, both.graph.num_nodes, Triples.cat(both.splits)
        lacking = graph.facts[~graph.facts.isin(graph.mirrored(given), size)]
        gone, notes = Triples.cat(both.false.values()), list[str]()
        if self.removed is not None:
            found, notes = _found(self.removed, graph, Triples.cat([graph.facts, given]))
            gone = Triples.cat([gone, found])
        gone = graph.mirrored(gone)
        if self.replaces:
            return Triples.cat([gone, lacking]), notes
        staying = int((~lacking.isin(gone, size)).sum())
        if staying and len(lacking) < (1 - WHOLE_GRAPH_SHARE) * len(graph.facts):
            notes.append(
                f"The data looks like the whole graph, but lacks {staying:,} of the run's facts. "
                "They are kept. To remove them, update with --replace"
            )
        return gone, notes


def _with_twins_together(
    graph: KnowledgeGraph, old: list[Triples], new: list[Triples]
) -> list[Triples]:
    """Joins the splits. New facts go with their old twins, of which the earliest counts."""
    facts, count = Triples.cat([*old, *new]), sum(map(len, old))
    lengths = torch.tensor([len(triples) for triples in (*old, *new)])
    part = torch.repeat_interleave(lengths) % len(SPLITS)
    if 0 < count < len(facts):
        group = twin_groups(facts, graph.node_type, graph.symmetric)
        first = torch.full_like(part, len(SPLITS))
        twins = first.scatter_reduce_(0, group[:count], part[:count], "amin")[group[count:]]
        part[count:] = twins.where(twins < len(SPLITS), part[count:])
    return [facts[part == i] for i in range(len(SPLITS))]


def _false_triples(both: Joined, facts: Triples) -> dict[str, Triples]:
    """An old one keeps its split, unless it is a fact now."""
    size, facts = both.graph.num_nodes, both.graph.mirrored(facts)
    false = {
        split: triples[~triples.isin(facts, size)] for split, triples in both.graph.false.items()
    }
    for split, triples in both.false.items():
        triples = triples[~triples.isin(Triples.cat(false.values()), size)]
        false[split] = Triples.cat([false.get(split, triples[:0]), triples])
    return false


def _found(
    wanted: KnowledgeGraph, graph: KnowledgeGraph, facts: Triples
) -> tuple[Triples, list[str]]:
    """The ``facts`` of ``graph`` that ``wanted`` lists by name or label, and a note on the rest."""
    rows = Triples.cat([wanted.facts, *wanted.false.values()]).unique(wanted.num_nodes)
    vocabulary, types = Vocabulary(graph), list(wanted.entities)
    is_typed = wanted.is_typed and graph.is_typed
    kinds = (types[kind] if is_typed else None for kind in wanted.node_type.tolist())
    candidates = map(vocabulary.candidates, wanted.names, kinds)
    meanings = [(own, entity) for own, entities in enumerate(candidates) for entity in entities]
    rel = pd.Index(graph.relations).get_indexer(pd.Index(wanted.relations))[rows.rel.numpy()]
    table = pd.DataFrame({"from": rows.head, "rel": rel, "to": rows.tail}).query("rel >= 0")
    table = table.reset_index(names="row")
    for columns in ["from", "head"], ["to", "tail"]:
        table = table.merge(pd.DataFrame(meanings, columns=columns, dtype="int64"))
    found = Triples(*torch.tensor(table[["head", "rel", "tail"]].to_numpy().T.copy()))
    is_fact = found.isin(graph.mirrored(facts), graph.num_nodes)
    matches = torch.tensor(table["row"].to_numpy().copy())[is_fact].bincount(minlength=len(rows))

    if (matches > 1).any():
        raise ValueError(
            f"{wanted.shown(rows[matches > 1])} could be several of the run's facts. Give those "
            "to remove by their exact names, with the columns head_type and tail_type"
        )
    if (missing := int((matches == 0).sum())) == 0:
        return found[is_fact], []
    example = wanted.shown(rows[matches == 0])
    if missing == len(rows):
        raise ValueError(f"The run has none of the facts to remove, such as {example}")
    note = f"The run lacks {missing:,} of the {len(rows):,} facts to remove, such as {example}"
    return found[is_fact], [note]


def _summary(
    old: KnowledgeGraph, graph: KnowledgeGraph, added: int, held_out: int, removed: int
) -> str:
    """Names what is new, since a misspelt name would be a new entity too."""
    entities = [
        shortened(name)
        for kind, names in graph.entities.items()
        for name in names[len(old.entities.get(kind, ())) :]
    ]
    parts = [graph.origin, f"New facts: {added:,}"]
    parts[-1] += f", of which {held_out:,} are held out" if held_out else ""
    parts += [f"Removed facts: {removed:,}"] if removed else []
    relations, types = graph.relations[old.num_relations :], [*graph.entities][len(old.entities) :]
    for kind, names in ("entities", entities), ("relations", relations), ("types", types):
        parts += [f"New {kind}: {listed(names)}"] if names else []
    return ". ".join(filter(None, parts))
