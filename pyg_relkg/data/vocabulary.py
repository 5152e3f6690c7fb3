"""From a graph's names to its ids, and back."""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.text import clean, unknown
from pyg_relkg.data import KnowledgeGraph


class Vocabulary:
    def __init__(self, graph: KnowledgeGraph) -> None:
        self.graph = graph
        self._relations = {name: i for i, name in enumerate(graph.relations)}
        self._types = list(graph.entities)

    @cached_property
    def _entities(self) -> dict[str, list[int]]:
        """A label stands for its entities, unless it is also a name."""
        names: dict[str, list[int]] = {}
        labels: dict[str, list[int]] = {}
        for i, name in enumerate(self.graph.names):
            names.setdefault(name, []).append(i)
        for i, label in enumerate(self.graph.labels):
            labels.setdefault(label, []).append(i)
        return labels | names

    @cached_property
    def _kinds(self) -> list[int]:
        return self.graph.node_type.tolist()

    @cached_property
    def _ends(self) -> set[tuple[str, int, int]]:
        """Each (side, relation, node type) that some fact has."""
        facts, count = self.graph.mirrored(self.graph.facts), len(self._types)
        return {
            (side, code // count, code % count)
            for side, end in (("head", facts.head), ("tail", facts.tail))
            for code in (facts.rel * count + self.graph.node_type[end]).unique().tolist()
        }

    def relation(self, name: object) -> int:
        if (name := clean(name)) not in self._relations:
            raise unknown("relation", name, self._relations)
        return self._relations[name]

    def node_type(self, name: object) -> str:
        if (name := clean(name)) not in self._types:
            raise unknown("node type", name, self._types)
        return name

    def __contains__(self, name: object) -> bool:
        return clean(name) in self._entities or clean(name) in self._relations

    def matches(self, name: object) -> list[int]:
        """The entities of this name, of any type."""
        if (name := clean(name)) not in self._entities:
            raise unknown("entity", name, self._entities)
        return self._entities[name]

    def candidates(self, name: object, kind: object = None) -> list[int]:
        """The entities of this name or label and, if one is given, of this type. Maybe none."""
        ids = self._entities.get(clean(name), [])
        return [i for i in ids if not kind or self._types[self._kinds[i]] == clean(kind)]

    def own_name(self, name: str, kind: str) -> str:
        """The name that a label stands for. Anything else is a name already."""
        ids = self.candidates(name, kind)
        if len(ids) > 1:
            self.entity(name, kind)  # Says which entities share the label.
        return self.graph.names[ids[0]] if ids else name

    def guess_type(self, name: str, side: str, rel: int) -> str | None:
        """The type of an old or a new entity at this end of a relation, if only one fits."""
        own = {self._kinds[i] for i in self.candidates(name)}
        fitting = {i for i in range(len(self._types)) if (side, rel, i) in self._ends}
        kinds = own & fitting or own or fitting
        return self._types[kinds.pop()] if len(kinds) == 1 else None

    def has_relation(self, name: object) -> bool:
        return clean(name) in self._relations

    def labels_by_id(self, table: pd.DataFrame) -> list[str]:
        """From rows of entity, label and perhaps type. Other entities keep what they have."""
        labels = list(self.graph.labels or self.graph.names)
        for row in table.to_dict("records"):
            ids = self.matches(row["entity"])
            if row.get("type") in self.graph.entities:
                ids = [i for i in ids if self._types[self._kinds[i]] == row["type"]]
            if len(ids) > 1:
                kinds = " and ".join(self._types[self._kinds[i]] for i in ids)
                raise ValueError(
                    f"{row['entity']!r} is a name of types {kinds}, so the table of labels needs "
                    "a 'type' column that says which"
                )
            for i in ids:
                labels[i] = row["label"]
        return labels

    def entity(self, name: object, kind: object = None, side: str = "head", rel: int = -1) -> int:
        """A name that several types share goes by ``kind``, or else by what fits the relation."""
        ids = self.matches(name)
        if kind:
            kind = self.node_type(kind)
            if not (ids := self.candidates(name, kind)):
                raise unknown(kind, clean(name), self.graph.entities[kind])
        if len(ids) > 1:
            ids = [i for i in ids if (side, rel, self._kinds[i]) in self._ends] or ids
        if len(ids) > 1:
            options = [f"{self.graph.names[i]!r} ({self._types[self._kinds[i]]})" for i in ids[:5]]
            raise ValueError(
                f"{clean(name)!r} could be {' or '.join(options)}. Give the exact name and its type"
            )
        return ids[0]

    def check_fit(self, entity: int, side: str, rel: int) -> None:
        """Training never scores an entity at an end where its type has no facts."""
        if len(self._types) > 1 and (side, rel, self._kinds[entity]) not in self._ends:
            fitting = [t for i, t in enumerate(self._types) if (side, rel, i) in self._ends]
            if not fitting:
                raise ValueError(f"{self.graph.relations[rel]!r} has no facts to answer from")
            raise ValueError(
                f"The {side} of {self.graph.relations[rel]!r} is of type {' or '.join(fitting)}, "
                f"but {self.graph.names[entity]!r} is of type {self._types[self._kinds[entity]]}"
            )

    @cached_property
    def _names(self) -> np.ndarray:
        return np.array(self.graph.names, dtype=object)

    def describe(self, role: str, ids: Tensor) -> dict[str, np.ndarray]:
        """The columns that show entities: their names, and their types and labels if any."""
        ids = ids.cpu()
        columns = {role: self._names[ids.numpy()]}
        if self.graph.is_typed:
            types = np.array(self._types, dtype=object)
            columns[f"{role}_type"] = types[self.graph.node_type[ids].numpy()]
        if self.graph.labels:
            labels = [self.graph.labels[i] for i in ids.tolist()]
            columns[f"{role}_label"] = np.array(labels, dtype=object)
        return columns

    def frame(self, head: Tensor, rel: Tensor, tail: Tensor, **values: Tensor) -> pd.DataFrame:
        relation = np.array(self.graph.relations, dtype=object)[rel.cpu().numpy()]
        heads, tails = self.describe("head", head), self.describe("tail", tail)
        first = {"head": heads.pop("head"), "relation": relation, "tail": tails.pop("tail")}
        numbers = {name: torch.as_tensor(value).cpu().numpy() for name, value in values.items()}
        return pd.DataFrame(first | numbers | heads | tails)
