"""Gives the entities, relations and types of a run's graph and of new data common ids."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.data.vocabulary import Vocabulary
from pyg_relkg.triples import Triples, TypeConstraint

Name = tuple[str, str]
"""An entity's type and name."""


class Joined(NamedTuple):
    graph: KnowledgeGraph
    """The old graph with the names of both. Old entities come first within their types."""
    node: Tensor
    """The id of each old entity."""
    splits: list[Triples]
    """The facts of the new data."""
    false: dict[str, Triples]
    mentioned: Tensor
    """The entities of the new data."""


def joined(old: KnowledgeGraph, more: KnowledgeGraph | None) -> Joined:
    if more is None:
        node = torch.arange(old.num_nodes)
        return Joined(replace(old, origin=""), node, [old.train[:0]] * len(SPLITS), {}, node[:0])
    relations = list(dict.fromkeys([*old.relations, *more.relations]))
    relation_ids = {name: i for i, name in enumerate(relations)}
    rel = torch.tensor([relation_ids[name] for name in more.relations])
    parts = [*map(more.split, SPLITS), *more.false.values()]
    given = Triples.cat(parts)
    given = Triples(given.head, rel[given.rel], given.tail)
    names, sources, ends = _named_ends(old, more, given)

    entities = {kind: dict.fromkeys(own) for kind, own in old.entities.items()}
    for kind, name in names:
        entities.setdefault(kind, {})[name] = None
    graph = KnowledgeGraph(
        {kind: list(own) for kind, own in entities.items()}, relations, old.train
    )
    everyone = ((kind, name) for kind, own in entities.items() for name in own)
    ids = {name: i for i, name in enumerate(everyone)}
    starts, place = graph.starts, torch.tensor([ids[name] for name in names])
    node = torch.cat([starts[kind] + torch.arange(len(own)) for kind, own in old.entities.items()])

    table = torch.stack([place[ends[0]], given.rel, place[ends[1]]])
    parts = [Triples(*ids) for ids in table.split([len(part) for part in parts], 1)]
    graph = replace(
        _renumbered(old, node),
        entities=graph.entities,
        relations=relations,
        labels=_labels(graph, old, node, more, place, sources),
        features=_features(graph, old, more, place, sources),
        first_sizes=old.first_sizes or [old.num_relations, *old.counts],
        origin=more.origin,
    )
    false = dict(zip(more.false, parts[len(SPLITS) :], strict=True))
    return Joined(graph, node, parts[: len(SPLITS)], false, place)


def with_only(graph: KnowledgeGraph, entities: Tensor) -> tuple[KnowledgeGraph, Tensor]:
    """Returns the graph of these entities, and each entity's id in it or -1."""
    is_kept = torch.zeros(graph.num_nodes, dtype=torch.bool).index_fill_(0, entities, True)
    node = (is_kept.cumsum(0) - 1).where(is_kept, -1)
    kept = dict(zip(graph.entities, is_kept.split(graph.counts), strict=True))
    smaller = replace(
        _renumbered(graph, node),
        entities={kind: list(compress(graph.entities[kind], kept[kind].tolist())) for kind in kept},
        labels=list(compress(graph.labels, is_kept.tolist())),
        features={kind: x[kept[kind]] for kind, x in graph.features.items() if kept[kind].any()},
    )
    return smaller, node


def _renumbered(graph: KnowledgeGraph, node: Tensor) -> KnowledgeGraph:
    if not torch.equal(node, torch.arange(graph.num_nodes)):
        graph = replace(graph, benchmark="", negatives={})  # They are lists of the old ids.
    train, val, test = (graph.split(name).renumbered(node) for name in SPLITS)
    false = {split: triples.renumbered(node) for split, triples in graph.false.items()}
    return replace(graph, train=train, val=val, test=test, false=false)


def check_types(old: KnowledgeGraph, graph: KnowledgeGraph, new: Triples) -> None:
    """Raises if ``new`` facts look like slips, by the types of ``graph``, which is ``old`` joined.

    One such fact would make all entities of a wrong type possible answers.
    """
    advice = "If that is meant, pass --new-types"
    types, plain = list(graph.entities), {kind.casefold(): kind for kind in old.entities}
    for kind in types[len(old.entities) :]:
        if (usual := plain.setdefault(kind.casefold(), kind)) != kind:
            raise ValueError(f"The type {kind!r} differs from {usual!r} in letter case. {advice}")
    facts = graph.mirrored(graph.facts)
    is_odd = ~TypeConstraint(graph.counts, facts).fits(new) & torch.isin(
        new.rel, facts.rel.unique()
    )
    if not is_odd.any():
        return

    def join(triples: Triples) -> str:
        head, tail = (types[graph.node_type[end[0]]] for end in (triples.head, triples.tail))
        return f"{head} to {tail}"

    odd = new[is_odd]
    others = f" {len(odd) - 1:,} more new facts do not fit." if len(odd) > 1 else ""
    raise ValueError(
        f"The new fact {graph.shown(odd)} joins {join(odd)}, but its relation joins "
        f"{join(facts[facts.rel == odd.rel[0]])}.{others} Check its direction and types. {advice}"
    )


def _named_ends(
    old: KnowledgeGraph, more: KnowledgeGraph, given: Triples
) -> tuple[list[Name], Tensor, Tensor]:
    """What ``old`` would call the ends of ``given``, whose entities are those of ``more``.

    Returns:
        The names; the entity of ``more`` that each stands for; and ``[2, triples]`` places in them.
    """
    vocabulary, types = Vocabulary(old), list(more.entities)
    if more.is_typed or len(old.entities) == 1:
        only = next(iter(old.entities)) if not (more.is_typed and old.is_typed) else None
        kinds = [only or types[kind] for kind in more.node_type.tolist()]
        names = [
            (k, vocabulary.own_name(name, k)) for k, name in zip(kinds, more.names, strict=True)
        ]
        return names, torch.arange(more.num_nodes), given.edge_index

    # Without type columns, an end has the type that its name or its relation allows.
    side = torch.arange(2).unsqueeze(1).expand(2, len(given))
    uses = torch.stack([given.edge_index, given.rel.expand_as(side), side]).flatten(1)
    uses, ends = uses.unique(dim=1, return_inverse=True)
    typed = [
        vocabulary.guess_type(more.names[entity], ("head", "tail")[end], rel)
        for entity, rel, end in uses.T.tolist()
    ]
    sure = {entity: kind for entity, kind in zip(uses[0].tolist(), typed, strict=True) if kind}
    names = []
    for entity, kind in zip(uses[0].tolist(), typed, strict=True):
        if (kind := kind or sure.get(entity)) is None:
            raise ValueError(
                f"The type of {more.names[entity]!r} does not follow from its relations. Give the "
                "new facts the columns head_type and tail_type"
            )
        names.append((kind, vocabulary.own_name(more.names[entity], kind)))
    return names, uses[0], ends.view(2, -1)


def _labels(
    graph: KnowledgeGraph,
    old: KnowledgeGraph,
    node: Tensor,
    more: KnowledgeGraph,
    place: Tensor,
    sources: Tensor,
) -> list[str]:
    """An old label stays. An entity without one takes that of ``more``."""
    if not (old.labels or more.labels):
        return []
    labels = list(graph.names)
    for i, source in zip(place.tolist(), sources.tolist(), strict=True):
        labels[i] = (more.labels or more.names)[source]
    for i, label in zip(node.tolist(), old.labels, strict=False):
        labels[i] = labels[i] if label == graph.names[i] else label
    return labels


def _features(
    graph: KnowledgeGraph, old: KnowledgeGraph, more: KnowledgeGraph, place: Tensor, sources: Tensor
) -> dict[str, Tensor]:
    """For the types that have any in ``old``. ``more`` overrides it, and what both lack is NaN."""
    features = {}
    for kind, x in old.features.items():
        unknown = x.new_full((len(graph.entities[kind]) - len(x), x.size(1)), torch.nan)
        features[kind] = torch.cat([x, unknown])
    for own_kind, x in more.features.items():
        row = sources - more.starts[own_kind]
        has = (row >= 0) & (row < len(x))
        for number in graph.node_type[place[has]].unique().tolist():
            kind, same = list(graph.entities)[number], has & (graph.node_type[place] == number)
            if (table := features.get(kind)) is None:
                continue
            if table.size(1) != x.size(1):
                raise ValueError(
                    f"Expected {table.size(1)} features for {kind}, as before (got {x.size(1)})"
                )
            table[place[same] - graph.starts[kind]] = x[row[same]].to(table.dtype)
    return features
