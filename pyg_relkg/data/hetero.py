"""To and from ``HeteroData``."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import EdgeStorage

from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.ops.basic import check_range, sorted_distinct
from pyg_relkg.text import clean
from pyg_relkg.triples import Triples

NAME_TABLES = ("entity_names", "relation_names", "node_type_names")
NEGATIVE_KEYS = ("tail_neg", "head_neg")
LABEL_KEYS = ("edge_label_index", "edge_label", *NEGATIVE_KEYS)


class RelationalData(HeteroData):
    """``HeteroData`` whose ``subgraph`` also cuts and renumbers ``edge_label_index``.

    PyG's leaves it with the old node ids, or fails if it is as long as ``edge_index``.
    Official negatives are dropped, since they would no longer be the official ones.
    """

    def subgraph(self, subset_dict: dict[str, Tensor]) -> "RelationalData":
        seen, labelled = self.__copy__(), self.__copy__()
        for edge_type, store in self.edge_items():
            if "edge_label_index" in store:
                del labelled[edge_type]
                labelled[edge_type].edge_index = store.edge_label_index
                if "edge_label" in store:
                    labelled[edge_type].edge_label = store.edge_label
                for key in LABEL_KEYS:
                    del seen[edge_type][key]
        out, labelled = (HeteroData.subgraph(data, subset_dict) for data in (seen, labelled))
        for edge_type, store in self.edge_items():
            if "edge_label_index" in store:
                out[edge_type].edge_label_index = labelled[edge_type].edge_index
                if "edge_label" in store:
                    out[edge_type].edge_label = labelled[edge_type].edge_label
        return out


def safe_keys(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """A distinct identifier for each name: ``to_hetero`` makes code and module names of them."""
    used, keys = {key.lower() for key in taken}, []
    for name in names:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall("[A-Za-z0-9]+", plain))
        key = stem = stem if stem[:1].isalpha() else f"r{stem}"
        while key.lower() in used:
            key = f"{stem}_{len(used)}"
            stem = key
        used.add(key.lower())
        keys.append(key)
    return keys


def to_hetero_data(
    graph: KnowledgeGraph, seen: Triples, labelled: Triples | None, negatives: Tensor | None = None
) -> HeteroData:
    """``seen`` becomes ``edge_index``, and ``labelled``, with its ``negatives``, the labels."""
    data = RelationalData()
    types = safe_keys(graph.entities, NAME_TABLES)
    relations = safe_keys(graph.relations, [*NAME_TABLES, *types])
    data.entity_names = dict(zip(types, map(list, graph.entities.values()), strict=True))
    data.relation_names = dict(zip(relations, graph.relations, strict=True))
    if types != list(graph.entities):
        data.node_type_names = dict(zip(types, graph.entities, strict=True))
    for key, (name, entities) in zip(types, graph.entities.items(), strict=True):
        data[key].num_nodes, data[key].n_id = len(entities), torch.arange(len(entities))
        if name in graph.features:
            data[key].x = graph.features[name]

    def store_key(triples: Triples) -> Tensor:
        if len(types) == 1:
            return triples.rel
        src, dst = graph.node_type[triples.head], graph.node_type[triples.tail]
        return Triples(src, triples.rel, dst).keys(len(types))

    stores = sorted_distinct(torch.cat([store_key(graph.split(name)) for name in SPLITS]))
    starts = list(graph.starts.values())
    for attribute, triples in ("edge_index", seen), ("edge_label_index", labelled):
        if triples is None:
            continue
        store, order = store_key(triples).sort(stable=True)
        parts = order.tensor_split(torch.searchsorted(store, stores[1:]))
        for code, part in zip(stores.tolist(), parts, strict=True):
            rel, pair = divmod(code, len(types) ** 2)
            src, dst = divmod(pair, len(types))
            ends = triples.head[part] - starts[src], triples.tail[part] - starts[dst]
            edges = data[types[src], relations[rel], types[dst]]
            edges[attribute] = torch.stack(ends)
            if negatives is not None and attribute == "edge_label_index":
                for key, ids, end in zip(NEGATIVE_KEYS, negatives, (dst, src), strict=True):
                    edges[key] = ids[part] - starts[end]
    return data


def fact_mask(store: EdgeStorage, attribute: str) -> Tensor:
    """Which columns of ``attribute`` are facts: ``edge_label == 0`` marks a negative."""
    edges = store[attribute]
    described = "edge_label_index" if "edge_label_index" in store else "edge_index"
    if attribute != described or "edge_label" not in store:
        return torch.ones(edges.size(1), dtype=torch.bool, device=edges.device)
    if store.edge_label.shape != edges.shape[1:]:
        raise ValueError(
            f"Expected one 'edge_label' for each of the {edges.size(1)} edges of {store._key} "
            f"(got shape {list(store.edge_label.shape)})"
        )
    return store.edge_label != 0


def node_counts(data: HeteroData) -> dict[str, int]:
    if not isinstance(data, HeteroData):
        raise ValueError(f"Expected a HeteroData (got {type(data).__name__})")
    counts = {name: store.num_nodes for name, store in data.node_items()}
    for name in [*counts, *(end for edge_type in data.edge_types for end in edge_type[::2])]:
        if counts.get(name) is None:
            raise ValueError(
                f"Expected the size of node type '{name}': set data['{name}'].num_nodes"
            )
    return counts


def relation_keys(data: HeteroData) -> list[str]:
    return list(dict.fromkeys(rel for _, rel, _ in data.edge_types))


def flatten(data: HeteroData, attribute: str) -> Triples:
    """The facts in one attribute of all edge stores, in their order."""
    counts = node_counts(data)
    starts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
    ids = {key: i for i, key in enumerate(relation_keys(data))}
    parts = []
    for (src, rel, dst), store in data.edge_items():
        if attribute == "edge_index" and ("adj_t" in store or "adj" in store):
            raise ValueError(f"Expected 'edge_index' for {store._key} (got a sparse matrix)")
        # `RandomLinkSplit(split_labels=True)` writes `pos_edge_label_index`.
        if key := next((key for key in (attribute, f"pos_{attribute}") if key in store), None):
            head, tail = store[key][:, fact_mask(store, key)]
            check_range(f"{attribute}[0] of {store._key}", head, counts[src])
            check_range(f"{attribute}[1] of {store._key}", tail, counts[dst])
            head, tail = head.long() + starts[src], tail.long() + starts[dst]
            parts.append(Triples(head, torch.full_like(head, ids[rel]), tail))
    return Triples.cat(parts)


def to_relational(data: HeteroData, add_reverse: bool = False) -> Data:
    """Flattens a graph into the tensors that layers and heads take.

    Nodes are numbered through the node types in order, and relations in the order of the edge
    types. A relation has one id however many pairs of node types it joins.

    Args:
        data: The graph.
        add_reverse: Whether each edge of ``edge_index`` also runs backwards, under relation
            ``r + R``. ``num_relations`` is then ``2 R``. The labelled triples stay as they are.

    Returns:
        ``edge_index``, ``edge_type``, ``edge_label_index``, ``edge_label_type``, ``node_type``,
        ``num_nodes`` and ``num_relations``; and ``x`` if all node types have one of equal width.
    """
    seen, count = flatten(data, "edge_index"), len(relation_keys(data))
    labelled = flatten(data, "edge_label_index").to(seen.head.device)
    seen = seen.with_reverse(count) if add_reverse else seen
    sizes = torch.tensor(list(node_counts(data).values()), device=seen.head.device)
    xs = [store.get("x") for store in data.node_stores]
    alike = all(isinstance(x, Tensor) and x.shape[1:] == xs[0].shape[1:] for x in xs)
    return Data(
        x=torch.cat(xs) if alike else None,
        edge_index=seen.edge_index,
        edge_type=seen.rel,
        edge_label_index=labelled.edge_index,
        edge_label_type=labelled.rel,
        node_type=torch.repeat_interleave(sizes),
        num_nodes=int(sizes.sum()),
        num_relations=2 * count if add_reverse else count,
    )


def from_hetero_data(splits: Sequence[HeteroData]) -> KnowledgeGraph:
    """From one graph, or from (train, val, test). The splits are matched by their names."""
    if any(key in data for data in splits for key in NEGATIVE_KEYS):
        warnings.warn(
            "The negatives in this HeteroData are not used, so its metrics are not the official "
            "ones. For those, pass the data set's name or the data set itself",
            stacklevel=2,
        )
    entities: dict[str, dict[str, int]] = {}
    relations: dict[str, int] = {}
    named = [_entity_names(data) for data in splits]
    for names in named:
        for node_type, listed in names.items():
            ids = entities.setdefault(node_type, {})
            for name in listed:
                ids.setdefault(name, len(ids))
    graph = KnowledgeGraph({t: list(ids) for t, ids in entities.items()}, [], Triples.cat([]))
    starts = graph.starts

    parts = []
    for data, names in zip(splits, named, strict=True):
        table = getattr(data, "relation_names", {})
        table = {f"rev_{key}": f"rev_{name}" for key, name in table.items()} | table
        exact = [clean(table.get(key, key)) for key in relation_keys(data)]
        rel = torch.tensor([relations.setdefault(name, len(relations)) for name in exact]).long()
        node = torch.tensor([starts[t] + entities[t][name] for t in names for name in names[t]])
        flat = [flatten(data, key).to("cpu") for key in ("edge_index", "edge_label_index")]
        parts.append([Triples(node[t.head].long(), rel[t.rel], node[t.tail].long()) for t in flat])

    seen, labelled = parts[0]
    labelled = labelled[~labelled.isin(seen, graph.num_nodes)]
    train = Triples.cat([seen, labelled])
    supervision = torch.arange(len(train)) >= len(seen) if len(labelled) and parts[1:] else None
    held_out = [
        labelled if "edge_label_index" in data or "pos_edge_label_index" in data else seen
        for data, (seen, labelled) in zip(splits[1:], parts[1:], strict=True)
    ]
    features = _features(splits[0], graph)
    val, test = held_out or (graph.val, graph.test)
    return KnowledgeGraph(
        graph.entities, list(relations), train, val, test, supervision, features=features
    )


def _type_name(data: HeteroData, key: str) -> str:
    return getattr(data, "node_type_names", {}).get(key, key)


def _entity_names(data: HeteroData) -> dict[str, list[str]]:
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
