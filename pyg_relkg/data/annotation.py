"""The tables that say more about a graph's entities: readable names, and features."""

from dataclasses import dataclass, fields, replace
from typing import Any

from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.io.columns import Columns
from pyg_relkg.data.io.features import with_features, with_means
from pyg_relkg.data.io.fill_values import without_fill_values
from pyg_relkg.data.io.formats import Table
from pyg_relkg.data.io.labels import read_labels
from pyg_relkg.data.vocabulary import Vocabulary


@dataclass(frozen=True)
class Annotations:
    """The options of these names that :func:`pyg_relkg.train` has."""

    names: Table | dict[str, str] | None = None
    name_columns: Columns | None = None
    features: Table | None = None
    feature_columns: Columns | None = None
    encoding: str = "utf-8"

    @staticmethod
    def among(options: dict[str, Any]) -> tuple["Annotations", dict[str, Any]]:
        """Returns the annotations that ``options`` give, and the others. Both have the encoding."""
        own = {entry.name for entry in fields(Annotations)}
        given = {name: options[name] for name in own if options.get(name) is not None}
        others = {name: v for name, v in options.items() if name not in own - {"encoding"}}
        return Annotations(**given), others

    def added_to(self, graph: KnowledgeGraph) -> KnowledgeGraph:
        if self.names is not None:
            table = read_labels(self.names, graph.names, self.encoding, False, self.name_columns)
            origin = ". ".join(filter(None, [graph.origin, table.origin]))
            graph = replace(
                graph, labels=Vocabulary(graph).labels_by_id(table.frame), origin=origin
            )
        if self.features is not None:
            graph = with_features(graph, self.features, self.encoding, self.feature_columns)
        return with_means(without_fill_values(graph)) if graph.features else graph
