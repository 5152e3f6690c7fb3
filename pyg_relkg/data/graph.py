"""A knowledge graph as ids, with its names and splits."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import accumulate, chain
from typing import TypeVar

import torch
from torch import Tensor

from pyg_relkg._utils.text import warn
from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.triples import TripleIndex, Triples, TypeConstraint

UNTYPED = "entity"
SPLITS = ("train", "val", "test")
T = TypeVar("T")


def _once_for_each_device(
    method: Callable[["KnowledgeGraph", torch.device], T],
) -> Callable[["KnowledgeGraph", torch.device | str], T]:
    """Like ``cached_property``, for a method of the device."""

    @wraps(method)
    def cached(graph: "KnowledgeGraph", device: torch.device | str) -> T:
        results = vars(graph).setdefault(f"_{method.__name__}", {})
        if (device := torch.device(device)) not in results:
            results[device] = method(graph, device)
        return results[device]

    return cached


@dataclass(eq=False)
class KnowledgeGraph:
    """Entity ids run through the node types in order. Change it with ``dataclasses.replace``."""

    entities: dict[str, list[str]]
    relations: list[str]
    train: Triples
    val: Triples = field(default_factory=lambda: Triples.cat([]))
    test: Triples = field(default_factory=lambda: Triples.cat([]))
    supervision: Tensor | None = None
    """Which training triples a fixed split predicts; the others pass messages."""
    symmetric: list[int] = field(default_factory=list)
    """The relations that are declared to hold in both directions."""
    features: dict[str, Tensor] = field(default_factory=dict)
    feature_names: dict[str, list[str]] = field(default_factory=dict)
    """The columns of each type's features, if they came from a table with a header."""
    labels: list[str] = field(default_factory=list)
    """A readable label for each entity, or none at all."""
    benchmark: str = ""
    """The OGB data set that this is, if any."""
    negatives: dict[str, Tensor] = field(default_factory=dict)
    """A benchmark's negatives for its held-out splits, as ``[2, triples, C]`` tails and heads."""
    false: dict[str, Triples] = field(default_factory=dict)
    """For each split that has any, the triples that the data marks as false."""
    first_sizes: list[int] = field(default_factory=list)
    """Once facts were added: its first number of relations, and then of each type's entities."""
    origin: str = ""
    """How the data was read, in words."""
    layout: list[str] = field(default_factory=list)
    """Where its table had the heads, relations and tails."""

    @property
    def counts(self) -> list[int]:
        return [len(names) for names in self.entities.values()]

    @property
    def starts(self) -> dict[str, int]:
        return dict(zip(self.entities, accumulate(self.counts, initial=0), strict=False))

    @property
    def num_nodes(self) -> int:
        return sum(self.counts)

    @property
    def num_relations(self) -> int:
        return len(self.relations)

    @property
    def is_typed(self) -> bool:
        return list(self.entities) != [UNTYPED]

    @property
    def is_split(self) -> bool:
        return len(self.val) + len(self.test) > 0

    @cached_property
    def names(self) -> list[str]:
        return list(chain.from_iterable(self.entities.values()))

    @cached_property
    def node_type(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor(self.counts))

    @cached_property
    def facts(self) -> Triples:
        """The triples of all splits, as given."""
        return Triples.cat([self.train, self.val, self.test])

    @cached_property
    def is_described(self) -> Tensor:
        """Marks the entities that have a fact or features. Nothing is known of the others."""
        has_features = torch.tensor([kind in self.features for kind in self.entities])
        return has_features[self.node_type].index_fill_(0, self.facts.edge_index.flatten(), True)

    @cached_property
    def has_loops(self) -> Tensor:
        return self.loops_of(self.facts)

    def loops_of(self, facts: Triples) -> Tensor:
        """Whether a fact links an entity to itself, for each relation and then each reverse."""
        loops = facts.rel[facts.head == facts.tail].bincount(minlength=self.num_relations)
        return (loops > 0).repeat(2)

    @property
    def features_by_start(self) -> dict[int, Tensor]:
        """Each type's features, by the id of its first entity."""
        return {self.starts[name]: x for name, x in self.features.items()}

    def message_graph(self, triples: Triples) -> MessageGraph:
        """Returns these triples with the graph's sizes, types and features."""
        device = triples.rel.device
        node_type = self.node_type.to(device) if len(self.entities) > 1 else None
        features = {start: x.to(device) for start, x in self.features_by_start.items()}
        return MessageGraph(
            triples, self.num_nodes, self.num_relations, node_type, features, self.first_sizes
        )

    def split(self, name: str) -> Triples:
        if name not in SPLITS:
            raise ValueError(f"Expected 'split' to be one of {SPLITS} (got {name!r})")
        return getattr(self, name)

    def shown(self, triples: Triples) -> str:
        """The first of ``triples`` by name, for a message."""
        head, rel, tail = triples.stack()[:, 0].tolist()
        return f"({self.names[head]:.80}, {self.relations[rel]:.80}, {self.names[tail]:.80})"

    def with_visible(self, facts: Triples) -> "KnowledgeGraph":
        """Returns the graph with these held-out facts among its training facts."""
        val, test = (part[~part.isin(facts, self.num_nodes)] for part in (self.val, self.test))
        train = Triples.cat([self.train, facts])
        return replace(self, train=train, val=val, test=test, supervision=None)

    def forward(self, links: Triples) -> Triples:
        """Returns the triples that these are, where a relation may be a reverse."""
        ends = links.edge_index.where(links.rel < self.num_relations, links.edge_index.flip(0))
        return Triples(ends[0], links.rel % self.num_relations, ends[1])

    def is_symmetric(self, rel: Tensor) -> Tensor:
        return torch.isin(rel, rel.new_tensor(self.symmetric))

    def mirrored(self, triples: Triples) -> Triples:
        """``triples``, then what the symmetric relations add to them."""
        if not self.symmetric:
            return triples
        mirror = triples[self.is_symmetric(triples.rel)].flip()
        return Triples.cat([triples, mirror[~mirror.isin(triples, self.num_nodes)]])

    @_once_for_each_device
    def messages_on(self, device: torch.device) -> MessageGraph:
        """Returns what a link model may look at: the training triples and their mirror images."""
        return self.message_graph(self.mirrored(self.train).to(device))

    @_once_for_each_device
    def seen_on(self, device: torch.device) -> TripleIndex:
        """Returns the training facts in both directions. No other split may repeat them."""
        held_out = self.mirrored(Triples.cat([self.val, self.test])).to(device)
        return self.known_on(device).without(
            TripleIndex(held_out, self.num_nodes, self.num_relations)
        )

    @_once_for_each_device
    def known_on(self, device: torch.device) -> TripleIndex:
        """Returns the facts of all splits in both directions, to filter ranks and answers."""
        return TripleIndex(self.mirrored(self.facts).to(device), self.num_nodes, self.num_relations)

    @_once_for_each_device
    def type_constraint(self, device: torch.device) -> TypeConstraint | None:
        """Returns which node types may answer each query, or ``None`` if there is only one."""
        return self._types_of([self.facts], device)

    @_once_for_each_device
    def types_for_fitting(self, device: torch.device) -> TypeConstraint | None:
        """Returns :meth:`type_constraint` without what only the test facts show."""
        return self._types_of([self.train, self.val], device)

    def _types_of(self, parts: list[Triples], device: torch.device) -> TypeConstraint | None:
        if len(self.entities) == 1:
            return None
        joins = self.mirrored(Triples.cat(parts)).with_reverse(self.num_relations)
        return TypeConstraint(self.counts, joins.to(device))

    @_once_for_each_device
    def false_on(self, device: torch.device) -> TripleIndex | None:
        """Returns the false triples of all splits in both directions, if there are any."""
        if not self.false:
            return None
        false = self.mirrored(Triples.cat(self.false.values())).to(device)
        return TripleIndex(false, self.num_nodes, self.num_relations)

    def check_trainable(self) -> None:
        if len(self.train) == 0:
            raise ValueError(
                "Expected some training triples that are true and not held out too (got none)"
            )

    def tidied(self) -> "KnowledgeGraph":
        """Each triple once, in the last split that has or implies it, and sorted.

        A split with official negatives stays as it is.
        """
        size = self.num_nodes
        train, val, test = (
            self.split(name) if name in self.negatives else self.split(name).unique(size)
            for name in SPLITS
        )
        if (
            repeats := sum(len(self.split(name)) for name in SPLITS)
            - len(train)
            - len(val)
            - len(test)
        ):
            warn(f"{repeats:,} repeated triples are counted once")
        supervision = None
        if self.is_split:
            before = len(train) + len(val)
            train = train[~train.isin(self._implied(Triples.cat([val, test])), size)]
            if "val" not in self.negatives:
                val = val[~val.isin(self._implied(test), size)]
            if leaks := before - len(train) - len(val):
                warn(
                    f"{leaks:,} training or validation triples are left out, because they repeat "
                    "or mirror a triple that is held out in a later split"
                )
        if self.supervision is not None:
            supervision = train.isin(self.train[self.supervision], size)
        false = self._tidy_false()
        return replace(self, train=train, val=val, test=test, supervision=supervision, false=false)

    def _tidy_false(self) -> dict[str, Triples]:
        """The false triples that are not also facts, sorted. Repeats stay: they pair with facts."""
        size, false, contradicted = self.num_nodes, {}, 0
        for name, triples in self.false.items():
            if len(triples) > 0:
                triples = triples[triples.keys(size).argsort()]
                false[name] = triples[~triples.isin(self.mirrored(self.facts), size)]
                contradicted += len(triples) - len(false[name])
        if contradicted:
            warn(
                f"{contradicted:,} triples are marked false in one row and true in another. They "
                "count as facts"
            )
        return {name: false[name] for name in SPLITS if len(false.get(name, ())) > 0}

    def _implied(self, triples: Triples) -> Triples:
        """Adds mirror images: the declared ones, and the ``rev_`` copies of ``ToUndirected``."""
        ids = {name: i for i, name in enumerate(self.relations)}
        partner = torch.full((self.num_relations,), -1)
        for name, i in ids.items():
            if (j := ids.get(f"rev_{name}")) is not None:
                partner[i], partner[j] = j, i
        copies = Triples(triples.tail, partner[triples.rel], triples.head)
        return Triples.cat([self.mirrored(triples), copies[copies.rel >= 0]])
