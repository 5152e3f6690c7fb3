"""A description of a graph, for choosing a model."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import pandas as pd
import torch

from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.data.patterns import PATTERN_SHARE, categories, compositions, mutual_shares
from pyg_relkg.data.twins import SharedPairs, find_twins, given_away

ANTISYMMETRIC_OVERLAP = 0.05
COMMON = 0.1
MAX_LISTED = 1000


def describe(graph: KnowledgeGraph, limits: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Returns what :func:`pyg_relkg.inspect` does. ``limits`` is what each head cannot express."""
    size, count, names = graph.num_nodes, graph.num_relations, graph.relations
    facts = graph.facts
    degree = torch.cat([facts.head, facts.tail]).bincount(minlength=size).double()
    twins = find_twins(SharedPairs(facts, size), facts.rel).query("first != second")
    twins = twins.sort_values(["common", "first", "second"], ascending=[False, True, True])
    inverses, duplicates = twins[twins["reverse"]], twins[~twins["reverse"]]
    rules = compositions(facts, size)

    table = pd.DataFrame({"relation": names, "triples": facts.rel.bincount(minlength=count)})
    table["category"] = categories(facts, size, count)
    mutual = mutual_shares(facts, size, count).numpy()
    has_inverse = table.index.isin(inverses["first"][inverses["share"] >= PATTERN_SHARE])
    follows = pd.DataFrame(
        {
            "symmetry": mutual >= PATTERN_SHARE,
            "antisymmetry": (mutual <= ANTISYMMETRIC_OVERLAP) & (table["triples"] > 0),
            "inversion": has_inverse & (mutual < PATTERN_SHARE),
            "composition": table.index.isin(rules["result"]),
            "1-to-N": table["category"] != "1-1",
        }
    )
    kinds = follows.columns.tolist()
    table["patterns"] = [list(compress(kinds, row)) for row in follows.to_numpy(bool)]
    patterns = {p: float(table["triples"][follows[p]].sum() / len(facts)) for p in follows}
    misses = {head: [p for p in cannot if patterns[p] >= COMMON] for head, cannot in limits.items()}

    def named(frame: pd.DataFrame) -> list[dict]:
        listed = frame.head(MAX_LISTED)
        ids = listed.filter(["first", "second", "result"])
        return ids.map(names.__getitem__).assign(share=listed["share"]).to_dict("records")

    return {
        "entities": size,
        "relations": count,
        "triples": len(facts),
        "false_triples": sum(map(len, graph.false.values())),
        "splits": {name: len(graph.split(name)) for name in SPLITS} if graph.is_split else None,
        "node_types": dict(zip(graph.entities, graph.counts, strict=True)),
        "degree": {
            "min": int(degree.min()),
            "median": float(pd.Series(degree).median()),
            "mean": float(degree.mean()),
            "max": int(degree.max()),
        },
        "patterns": patterns,
        "by_relation": table.to_dict("records"),
        "inverses": named(inverses),
        "duplicates": named(duplicates),
        "compositions": named(rules),
        "test_given_away": given_away(graph.train, graph.test, size) if len(graph.test) else None,
        "suitable_heads": [head for head, missed in misses.items() if not missed],
        "heads_cannot_express": {head: missed for head, missed in misses.items() if missed},
    }
