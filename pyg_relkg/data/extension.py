"""Adds facts to a run's graph, so that old ids keep their order and held-out facts stay out."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.data.alignment import check_known
from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.data.twins import twin_groups
from pyg_relkg.data.vocabulary import Vocabulary
from pyg_relkg.triples import Triples

Name = tuple[str, str]
"""An entity's type and name."""


class Extension(NamedTuple):
    graph: KnowledgeGraph
    node: Tensor
    """The new id of each old entity."""
    added: int
    """The number of facts that the old graph lacked."""


def with_visible_facts(old: KnowledgeGraph, more: KnowledgeGraph) -> Extension:
    """Adds the new facts of all splits of ``more``, for a model that is not trained on them."""
    check_known("relation", more.relations, old.relations)
    nothing = more.train[:0]
    grown = with_training_facts(old, replace(more, train=more.facts, val=nothing, test=nothing))
    graph, rows = grown.graph, grown.graph.newcomers
    check_known("node type", list(graph.entities), list(old.entities))
    untrained = None
    if rows is not None and len(rows) > 0:
        untrained = torch.zeros(graph.num_nodes, dtype=torch.bool).index_fill_(0, rows, True)
    unseen = old.unseen + len(graph.train) - len(old.train)
    return grown._replace(graph=replace(graph, untrained=untrained, unseen=unseen, newcomers=None))


def with_training_facts(old: KnowledgeGraph, more: KnowledgeGraph) -> Extension:
    """Adds the new facts of ``more``. Old facts stay in their splits, whatever ``more`` says.

    A new fact trains, unless ``more`` holds it out or it would give an old held-out fact away.
    """
    graph, node, given = _joined(old, more)
    size, known, new = graph.num_nodes, graph.facts, list[Triples]()
    for facts in reversed(given):
        facts = facts.unique(size)
        new.insert(0, facts[~facts.isin(graph.mirrored(known), size)])
        known = Triples.cat([known, new[0]])
    everything, count = Triples.cat([graph.facts, *new]), len(graph.facts)
    part = torch.cat([_parts([*map(graph.split, SPLITS)]), _parts(new)])

    # New facts go with their old twins. Of twins in several splits, the earliest counts.
    group = twin_groups(everything, graph.node_type, graph.symmetric)
    first = torch.full((len(everything),), len(SPLITS)).scatter_reduce_(
        0, group[:count], part[:count], "amin"
    )
    twins = first[group[count:]]
    part[count:] = twins.where(twins < len(SPLITS), part[count:])
    is_new = torch.ones(size, dtype=torch.bool)
    is_new[node] = False if old.untrained is None else old.untrained
    graph = replace(_divided(graph, everything, part), newcomers=is_new.nonzero().view(-1))
    return Extension(graph, node, len(everything) - count)


def _parts(splits: list[Triples]) -> Tensor:
    """The position of each triple's split."""
    return torch.repeat_interleave(torch.tensor([len(triples) for triples in splits]))


def _divided(graph: KnowledgeGraph, facts: Triples, part: Tensor) -> KnowledgeGraph:
    train, val, test = (facts[part == i] for i in range(len(SPLITS)))
    if (len(val), len(test)) != (len(graph.val), len(graph.test)):
        graph = replace(graph, benchmark="", negatives={})  # They are lists for the old triples.
    return replace(graph, train=train, val=val, test=test).tidied()


def _joined(
    old: KnowledgeGraph, more: KnowledgeGraph
) -> tuple[KnowledgeGraph, Tensor, list[Triples]]:
    """``old`` with the names of both graphs; its entities' new ids; and the splits of ``more``."""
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

    def moved(triples: Triples) -> Triples:
        return Triples(node[triples.head], triples.rel, node[triples.tail])

    table = torch.stack([place[ends[0]], given.rel, place[ends[1]]])
    parts = [Triples(*ids) for ids in table.split([len(part) for part in parts], 1)]
    false = {split: moved(triples) for split, triples in old.false.items()}
    for split, triples in zip(more.false, parts[len(SPLITS) :], strict=True):
        triples = triples[~triples.isin(Triples.cat(false.values()), graph.num_nodes)]
        false[split] = Triples.cat([false.get(split, triples[:0]), triples])
    keeps_ids = torch.equal(node, torch.arange(old.num_nodes))
    graph = replace(
        graph,
        **{name: moved(old.split(name)) for name in SPLITS},  # type: ignore[arg-type]
        symmetric=old.symmetric,
        false=false,
        labels=_labels(graph, old, node, more, place, sources),
        features=_features(graph, old, more, place, sources),
        feature_names=old.feature_names,
        benchmark=old.benchmark if keeps_ids else "",
        negatives=old.negatives if keeps_ids else {},
        origin=more.origin,
    )
    return graph, node, parts[: len(SPLITS)]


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
