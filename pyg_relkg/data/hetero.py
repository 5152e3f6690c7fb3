"""A graph as ``HeteroData``, and ``HeteroData`` as flat tensors."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import accumulate

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import EdgeStorage

from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.ops.basic import check_range, sorted_distinct
from pyg_relkg.triples import Triples

NAME_TABLES = ("entity_names", "entity_labels", "relation_names", "node_type_names")
NEGATIVE_KEYS = ("tail_neg", "head_neg")
FALSE_KEY = "neg_edge_label_index"
LABEL_KEYS = ("edge_label_index", "edge_label", FALSE_KEY, *NEGATIVE_KEYS)


class RelationalData(HeteroData):
    """``HeteroData`` whose ``subgraph`` also cuts and renumbers ``edge_label_index``.

    PyG's leaves it with the old node ids, or fails if it is as long as ``edge_index``.
    Official negatives are dropped, since they would no longer be the official ones.
    """

    def subgraph(self, subset_dict: dict[str, Tensor]) -> "RelationalData":
        seen = self.__copy__()
        for store in seen.edge_stores:
            for key in LABEL_KEYS if "edge_label_index" in store else [FALSE_KEY]:
                del store[key]
        out = HeteroData.subgraph(seen, subset_dict)
        for key, labels in ("edge_label_index", ["edge_label"]), (FALSE_KEY, []):
            stores = {edge_type: store for edge_type, store in self.edge_items() if key in store}
            as_edges = HeteroData({t: {"num_nodes": n} for t, n in node_counts(self).items()})
            for edge_type, store in stores.items():
                as_edges[edge_type].edge_index = store[key]
                as_edges[edge_type].update({name: store[name] for name in labels if name in store})
            for edge_type, store in HeteroData.subgraph(as_edges, subset_dict).edge_items():
                out[edge_type][key] = store.edge_index
                out[edge_type].update({name: store[name] for name in labels if name in store})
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


def to_hetero_data(graph: KnowledgeGraph, split: str | None = None) -> HeteroData:
    """Returns the training triples as ``edge_index``, and those of ``split`` as the labels."""
    data = RelationalData()
    types = safe_keys(graph.entities, NAME_TABLES)
    relations = safe_keys(graph.relations, [*NAME_TABLES, *types])
    data.entity_names = dict(zip(types, map(list, graph.entities.values()), strict=True))
    data.relation_names = dict(zip(relations, graph.relations, strict=True))
    if types != list(graph.entities):
        data.node_type_names = dict(zip(types, graph.entities, strict=True))
    if graph.labels:
        bounds = zip(types, graph.starts.values(), graph.counts, strict=True)
        data.entity_labels = {key: graph.labels[start : start + n] for key, start, n in bounds}
    for key, (name, entities) in zip(types, graph.entities.items(), strict=True):
        data[key].num_nodes, data[key].n_id = len(entities), torch.arange(len(entities))
        if name in graph.features:
            data[key].x = graph.features[name]

    def store_key(triples: Triples) -> Tensor:
        if len(types) == 1:
            return triples.rel
        src, dst = graph.node_type[triples.head], graph.node_type[triples.tail]
        return Triples(src, triples.rel, dst).keys(len(types))

    everything = [*map(graph.split, SPLITS), *graph.false.values()]
    stores = sorted_distinct(torch.cat([store_key(triples) for triples in everything]))
    attributes = {
        "edge_index": graph.train,
        "edge_label_index": None if split is None else graph.split(split),
        FALSE_KEY: graph.false.get(split or "train"),
    }
    negatives = graph.negatives.get(split or "train")
    starts = list(graph.starts.values())
    for attribute, triples in attributes.items():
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
    """Which edges of ``attribute`` are facts: an ``edge_label`` of 0 or less marks false ones."""
    edges = store[attribute]
    described = "edge_label_index" if "edge_label_index" in store else "edge_index"
    if attribute != described or "edge_label" not in store:
        return torch.ones(edges.size(1), dtype=torch.bool, device=edges.device)
    if store.edge_label.shape != edges.shape[1:]:
        raise ValueError(
            f"Expected one 'edge_label' for each of the {edges.size(1)} edges "
            f"(got shape {list(store.edge_label.shape)})"
        )
    return store.edge_label > 0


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


def flatten(data: HeteroData, attribute: str, false: bool = False) -> Triples:
    """Returns the facts, or the ``false`` triples, in one attribute of all edge stores in order."""
    counts = node_counts(data)
    starts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
    ids = {key: i for i, key in enumerate(relation_keys(data))}
    parts = []
    for edge_type, store in data.edge_items():
        src, rel, dst = edge_type
        if attribute == "edge_index" and ("adj_t" in store or "adj" in store):
            raise ValueError(f"Expected 'edge_index' for {edge_type} (got a sparse matrix)")
        edges = []
        if attribute in store:
            edges.append(store[attribute][:, fact_mask(store, attribute) != false])
        # `RandomLinkSplit(split_labels=True)` keeps true and false edges apart.
        if (apart := f"{'neg' if false else 'pos'}_{attribute}") in store:
            edges.append(store[apart])
        for head, tail in edges:
            check_range(f"{attribute}[0] of {edge_type}", head, counts[src])
            check_range(f"{attribute}[1] of {edge_type}", tail, counts[dst])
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
