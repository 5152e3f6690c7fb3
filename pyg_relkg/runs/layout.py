"""Reads new facts as the run's own data was read, if they have its layout."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pyg_relkg._utils.text import warn
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.opening import open_triples


@dataclass(frozen=True)
class Layout:
    """The reading options that a run's data needed, and the columns that they led to."""

    options: dict[str, Any] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)

    @staticmethod
    def of(graph: KnowledgeGraph, options: Mapping[str, Any]) -> "Layout":
        plain = dict(options)
        if isinstance(columns := options.get("columns"), Mapping):
            plain["columns"] = [f"{role}={column}" for role, column in columns.items()]
        elif columns is not None and not isinstance(columns, str):
            plain["columns"] = list(map(str, columns))
        return Layout(plain, graph.layout)

    def read(self, data: Any, given: Mapping[str, Any], old: KnowledgeGraph) -> KnowledgeGraph:
        """Returns the triples of ``data`` for the run of ``old``. ``given`` options go first."""
        if "columns" in given:
            return open_triples(data, **given)
        # Text in another encoding is hardly ever valid UTF-8, while the reverse goes unnoticed.
        in_utf8 = {name: value for name, value in self.options.items() if name != "encoding"}
        for options in (in_utf8, self.options) if self.options else ():
            with warnings.catch_warnings(record=True, action="always") as notes:
                try:
                    graph = open_triples(data, **options | dict(given))
                except ValueError:
                    continue
            if graph.layout == self.columns and not _swapped_name(graph, old):
                for note in notes:
                    warn(note.message)
                return graph
            break
        graph = open_triples(data, **given)
        if name := _swapped_name(graph, old):
            source = data if isinstance(data, str | os.PathLike) else "the new facts"
            raise ValueError(
                f"The relations of {source}, such as {name!r}, look like entities of the run. "
                "Say which column is which with --columns "
                "HEAD,RELATION,TAIL, such as --columns 1,3,2"
            )
        return graph


def _swapped_name(graph: KnowledgeGraph, old: KnowledgeGraph) -> str | None:
    """A relation of a table's ``graph``, if the table seems to have its relations elsewhere."""
    strangers = sorted(set(graph.relations) - set(old.relations))
    if not graph.layout or 2 * len(strangers) <= graph.num_relations:
        return None
    entities = set(old.names)
    has_relation_as_end = set(old.relations).intersection(graph.names) - entities
    # Ids of relations and of entities may both be numbers.
    are_entities = all(name in entities and not name.isdecimal() for name in strangers)
    return strangers[0] if has_relation_as_end or are_entities else None
