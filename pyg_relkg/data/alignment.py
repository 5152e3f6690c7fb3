"""Numbers one graph's relations and node types as another's."""

from dataclasses import replace

import torch

from pyg_relkg._utils.text import unknown
from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.triples import Triples


def aligned(graph: KnowledgeGraph, like: KnowledgeGraph) -> KnowledgeGraph:
    """Returns ``graph`` with the relations, types and symmetries of ``like``, matched by name.

    It keeps its own entities. Its other relations come last, and a type that ``like`` lacks is an
    error.
    """
    check_known("node type", list(graph.entities), list(like.entities))
    relations = list(dict.fromkeys([*like.relations, *graph.relations]))
    relation_ids = {name: i for i, name in enumerate(relations)}
    rel = torch.tensor([relation_ids[name] for name in graph.relations])
    entities = {node_type: graph.entities.get(node_type, []) for node_type in like.entities}
    result = KnowledgeGraph(entities, relations, graph.train[:0], symmetric=like.symmetric)
    starts = result.starts
    node = torch.cat([starts[t] + torch.arange(len(names)) for t, names in graph.entities.items()])

    def renumbered(triples: Triples) -> Triples:
        return Triples(node[triples.head], rel[triples.rel], node[triples.tail])

    train, val, test = (renumbered(graph.split(name)) for name in SPLITS)
    result = replace(
        result,
        train=train,
        val=val,
        test=test,
        false={name: renumbered(triples) for name, triples in graph.false.items()},
        labels=[graph.labels[i] for i in node.argsort().tolist()] if graph.labels else [],
        features={t: x for t, x in graph.features.items() if t in like.features},
        feature_names=like.feature_names,
        origin=graph.origin,
    ).tidied()
    result.check_trainable()
    return result


def check_known(kind: str, names: list[str], known: list[str]) -> None:
    if missing := sorted(set(names) - set(known)):
        raise ValueError(
            f"The run was not trained on {len(missing):,} of this graph's {len(names):,} {kind}s. "
            f"{unknown(kind, missing[0], known)}"
        )
