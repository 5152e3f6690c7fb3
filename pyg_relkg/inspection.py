"""A description of a graph, for choosing a model."""

from typing import Any

import pandas as pd
import torch

from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.patterns import TWIN_OVERLAP, categories, compositions, overlaps
from pyg_relkg.triples import TripleIndex, Triples

CANNOT = {
    "transe": ("symmetry", "1-to-N"),
    "transr": (),
    "distmult": ("antisymmetry", "inversion", "composition"),
    "complex": ("composition",),
    "rotate": ("1-to-N",),
    "rescal": (),
}
"""The patterns that a head cannot express. ``docs/heads.md`` has the arguments."""

ANTISYMMETRIC_OVERLAP = 0.05
COMMON = 0.1


def describe(graph: KnowledgeGraph) -> dict[str, Any]:
    size, count, names = graph.num_nodes, graph.num_relations, graph.relations
    facts = graph.facts
    degree = torch.cat([facts.head, facts.tail]).bincount(minlength=size).double()
    shares = overlaps(facts, size, count)
    twins = shares[shares["share"] >= TWIN_OVERLAP]
    own = shares[shares["first"] == shares["second"]].set_index("first")["share"]
    others = twins[twins["first"] != twins["second"]]
    rules = compositions(facts, size)

    table = pd.DataFrame({"relation": names, "triples": facts.rel.bincount(minlength=count)})
    table["category"] = categories(facts, size, count)
    mutual = own.reindex(table.index, fill_value=0.0)
    follows = pd.DataFrame(
        {
            "symmetry": mutual >= TWIN_OVERLAP,
            "antisymmetry": mutual <= ANTISYMMETRIC_OVERLAP,
            "inversion": table.index.isin(others["first"][others["reverse"]])
            & (mutual < TWIN_OVERLAP),
            "composition": table.index.isin(rules["result"]),
            "1-to-N": table["category"] != "1-1",
        }
    )
    table["patterns"] = [follows.columns[row].tolist() for row in follows.to_numpy(bool)]
    patterns = {p: float(table["triples"][follows[p]].sum() / len(facts)) for p in follows}
    misses = {head: [p for p in cannot if patterns[p] >= COMMON] for head, cannot in CANNOT.items()}

    def named(frame: pd.DataFrame) -> list[dict]:
        ids = frame.drop(columns="reverse", errors="ignore").drop(columns="share")
        return ids.map(names.__getitem__).assign(share=frame["share"]).to_dict("records")

    return {
        "entities": size,
        "relations": count,
        "triples": len(facts),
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
        "inverses": named(others[others["reverse"]]),
        "duplicates": named(others[~others["reverse"]]),
        "compositions": named(rules),
        "test_given_away": _given_away(graph, twins) if len(graph.test) else None,
        "suitable_heads": [head for head, missed in misses.items() if not missed],
        "heads_cannot_express": {head: missed for head, missed in misses.items() if missed},
    }


def _given_away(graph: KnowledgeGraph, twins: pd.DataFrame) -> dict[str, int]:
    """Test triples that follow from a training triple in a twin relation."""
    test = pd.DataFrame({"second": graph.test.rel}).reset_index().merge(twins, on="second")
    row, reverse = torch.tensor(test["index"].to_numpy()), torch.tensor(test["reverse"].to_numpy())
    rel = torch.tensor(test["first"].to_numpy()) + reverse * graph.num_relations
    train = TripleIndex(graph.train, graph.num_nodes, graph.num_relations)
    found = train.contains(Triples(graph.test.head[row], rel, graph.test.tail[row]))
    masks = {"by_reverse": found & reverse, "by_duplicate": found & ~reverse, "total": found}
    return {name: row[mask].unique().numel() for name, mask in masks.items()}
