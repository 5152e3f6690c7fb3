"""Reads PyG's ``HeteroData`` and ``Data``."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_relkg._utils.text import clean, warn
from pyg_relkg.data.graph import SPLITS, UNTYPED, KnowledgeGraph
from pyg_relkg.data.hetero import NEGATIVE_KEYS, flatten, node_counts, relation_keys
from pyg_relkg.data.io.facts import ONLY_RELATION
from pyg_relkg.triples import Triples

MASKS = ("train_mask", "val_mask", "test_mask")
PREFIXES = ("train_", "valid_", "test_")


def from_pyg(graphs: Sequence[Any]) -> KnowledgeGraph:
    """Returns the graph of one object, or of (train, val, test), which are matched by name."""
    if len(graphs) == 1 and all(f"{prefix}edge_index" in graphs[0] for prefix in PREFIXES):
        graphs = [_prefixed(graphs[0], prefix) for prefix in PREFIXES]  # RelLinkPredDataset.
    splits = [_as_hetero(data) if isinstance(data, Data) else data for data in graphs]
    if len(splits) == 1 and any(mask in store for store in splits[0].edge_stores for mask in MASKS):
        splits = [_masked(splits[0], mask) for mask in MASKS]
    if any(key in data for data in splits for key in NEGATIVE_KEYS):
        warn(
            "The negatives in this HeteroData are not used, so its metrics are not the official "
            "ones. For those, pass the data set's name or the data set itself"
        )
    return _from_splits(splits)


def _prefixed(data: Data, prefix: str) -> Data:
    edges = {key: data[prefix + key] for key in ("edge_index", "edge_type")}
    return Data(x=data.x, num_nodes=data.num_nodes, **edges)


def _as_hetero(data: Data) -> HeteroData:
    """One node type, and an edge type for each value of ``edge_type``."""
    if data.edge_index is None:
        raise ValueError("Expected a Data with 'edge_index' and 'edge_type' (got no 'edge_index')")
    out = HeteroData()
    out[UNTYPED].num_nodes, out[UNTYPED].x = data.num_nodes, data.x
    has_labels = "edge_label_index" in data
    masks = [mask for mask in MASKS if mask in data and data.is_edge_attr(mask)]
    groups = {"edge_index": ("edge_type", masks + ["edge_label"] * (not has_labels))}
    for prefix in "", "pos_", "neg_":
        groups[f"{prefix}edge_label_index"] = f"{prefix}edge_label_type", [f"{prefix}edge_label"]
    for index, (types, attributes) in groups.items():
        for relation, own in _by_relation(data, index, types) if index in data else ():
            store = out[UNTYPED, relation, UNTYPED]
            store[index] = data[index][:, own]
            store.update({key: data[key][own] for key in attributes if key in data})
    return out


def _by_relation(data: Data, index: str, types: str) -> list[tuple[str, Tensor]]:
    """Each relation's name, and the positions of its edges in ``data[index]``."""
    count = data[index].size(1)
    if "edge_type" not in data:
        return [(ONLY_RELATION, torch.arange(count))]
    if count > 0 and (types not in data or data[types].shape != (count,)):
        raise ValueError(f"Expected '{types}' with the relation of each edge of '{index}'")
    rel, order = data[types].sort(stable=True) if count else (torch.empty(0),) * 2
    ids, sizes = rel.unique_consecutive(return_counts=True)
    return list(zip(map(str, ids.tolist()), order.split(sizes.tolist()), strict=False))


def _masked(data: HeteroData, mask: str) -> HeteroData:
    """The edges of one split. An edge type without masks is all for training."""
    out = copy.copy(data)
    for store in out.edge_stores:
        own = torch.full((store.num_edges,), mask == MASKS[0])
        if any(key in store for key in MASKS):
            held_out = [store[key].bool().cpu() for key in MASKS[1:] if key in store]
            own = store[mask].bool() if mask in store else own & ~sum(held_out, own & False)
        store.edge_index = store.edge_index[:, own]
        if "edge_label" in store and "edge_label_index" not in store:
            store.edge_label = store.edge_label[own]
    return out


def _from_splits(splits: Sequence[HeteroData]) -> KnowledgeGraph:
    named = [entity_names(data) for data in splits]
    entities: dict[str, dict[str, int]] = {}
    for names in named:
        for node_type, listed in names.items():
            ids = entities.setdefault(node_type, {})
            for name in listed:
                ids.setdefault(name, len(ids))
    graph = KnowledgeGraph({t: list(ids) for t, ids in entities.items()}, [], Triples.cat([]))

    relations: dict[str, int] = {}
    seen, labelled, false = [], [], {}
    for split, data, names in zip(SPLITS, splits, named, strict=False):
        starts = graph.starts
        node = torch.tensor([starts[t] + entities[t][name] for t in names for name in names[t]])
        rel = torch.tensor([relations.setdefault(r, len(relations)) for r in _relation_names(data)])

        def renumbered(own: Triples, node: Tensor = node, rel: Tensor = rel) -> Triples:
            own = own.to("cpu")
            return Triples(node[own.head].long(), rel[own.rel].long(), node[own.tail].long())

        seen.append(renumbered(flatten(data, "edge_index")))
        has_labels = "edge_label_index" in data or "pos_edge_label_index" in data
        labelled.append(renumbered(flatten(data, "edge_label_index")) if has_labels else seen[-1])
        marked = [flatten(data, key, false=True) for key in ("edge_index", "edge_label_index")]
        false[split] = Triples.cat(map(renumbered, marked))

    # Training triples are the messages, and those that a fixed split predicts from them.
    supervised = labelled[0][~labelled[0].isin(seen[0], graph.num_nodes)]
    train = Triples.cat([seen[0], supervised])
    val, test = labelled[1:] or (graph.val, graph.test)
    is_fixed = len(supervised) > 0 and len(splits) > 1
    return KnowledgeGraph(
        graph.entities,
        list(relations),
        train,
        val,
        test,
        supervision=torch.arange(len(train)) >= len(seen[0]) if is_fixed else None,
        features=_features(splits[0], graph),
        labels=_labels(splits, graph),
        false=false,
    )


def _type_name(data: HeteroData, key: str) -> str:
    return getattr(data, "node_type_names", {}).get(key, key)


def _relation_names(data: HeteroData) -> list[str]:
    table = getattr(data, "relation_names", {})
    table = {f"rev_{key}": f"rev_{name}" for key, name in table.items()} | table
    return [clean(table.get(key, key)) for key in relation_keys(data)]


def entity_names(data: HeteroData) -> dict[str, list[str]]:
    """Returns the names of each node type's nodes. Nodes without names go by number."""
    names = {}
    for key, count in node_counts(data).items():
        ids: Any = data[key].n_id.tolist() if "n_id" in data[key] else range(count)
        table = getattr(data, "entity_names", {}).get(key)
        if table is not None and max(ids, default=-1) >= len(table):
            raise ValueError(f"Expected {max(ids) + 1} entity_names['{key}'] (got {len(table)})")
        listed = [clean(i if table is None else table[i]) for i in ids]
        if len(set(listed)) != count:
            raise ValueError(
                f"Expected {count} distinct names for '{key}' (got {len(set(listed))})"
            )
        names[_type_name(data, key)] = listed
    return names


def _labels(splits: Sequence[HeteroData], graph: KnowledgeGraph) -> list[str]:
    labels = {
        (_type_name(data, key), name): label
        for data in splits
        for key, table in getattr(data, "entity_labels", {}).items()
        for name, label in zip(data.entity_names[key], table, strict=True)
    }
    if not labels:
        return []
    return [labels.get((t, name), name) for t, names in graph.entities.items() for name in names]


def _features(data: HeteroData, graph: KnowledgeGraph) -> dict[str, Tensor]:
    features = {}
    for key, store in data.node_items():
        x, name = store.get("x"), _type_name(data, key)
        if x is None or x.numel() == 0:
            continue
        x = torch.as_tensor(x).detach().to_dense().cpu().float().reshape(len(x), -1)
        if len(x) != len(graph.entities[name]) or not x.isfinite().all():
            raise ValueError(
                f"Expected finite features for all {len(graph.entities[name])} nodes of '{key}' "
                f"(got {int(x.isfinite().all(1).sum())} such rows)"
            )
        features[name] = x
    return features
