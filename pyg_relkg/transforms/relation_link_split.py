import copy
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.transforms import BaseTransform

from pyg_relkg._utils.text import unknown, warn
from pyg_relkg.data.hashing import NameHashes
from pyg_relkg.data.hetero import (
    LABEL_KEYS,
    RelationalData,
    fact_mask,
    flatten,
    node_counts,
    relation_keys,
)
from pyg_relkg.data.io.pyg import entity_names
from pyg_relkg.data.splitting import MESSAGE, SUPERVISION, TEST, VAL, Shares, split_triples
from pyg_relkg.data.twins import twin_groups


class RelationLinkSplit(BaseTransform):
    """Splits each relation's edges into message, supervision, validation and test edges.

    Gives ``(train_data, val_data, test_data)``. Training sees the message edges and predicts the
    supervision edges; validation and test see both. Training keeps every entity and relation,
    and an edge goes with its reverse and with its twins in an inverse or duplicate relation.
    The split follows from the names and the seed, so a few more edges move few of the others.

    Args:
        num_val: The share of edges for validation.
        num_test: The share of edges for testing.
        disjoint_train_ratio: The share of training edges that supervise. With 0, all training
            edges are in both ``edge_index`` and ``edge_label_index``.
        seed: Decides the split.
        symmetric: Relations to treat as symmetric, even if few edges are stored both ways.

    Attributes:
        counts: After a call, the number of edges of each relation in each part.
    """

    def __init__(
        self,
        num_val: float = 0.1,
        num_test: float = 0.1,
        disjoint_train_ratio: float = 0.2,
        seed: int = 0,
        symmetric: Sequence[str] = (),
    ) -> None:
        if min(num_val, num_test) < 0 or not num_val + num_test < 1:
            raise ValueError(
                "Expected 'num_val' and 'num_test' to be shares with a sum below 1 "
                f"(got {num_val} and {num_test})"
            )
        if not 0 <= disjoint_train_ratio < 1:
            raise ValueError(
                f"Expected 'disjoint_train_ratio' in [0, 1) (got {disjoint_train_ratio})"
            )
        self.num_val, self.num_test, self.seed = num_val, num_test, seed
        self.disjoint_train_ratio = disjoint_train_ratio
        self.symmetric = [symmetric] if isinstance(symmetric, str) else list(symmetric)
        self.counts: pd.DataFrame | None = None

    def forward(self, data: HeteroData) -> tuple[HeteroData, HeteroData, HeteroData]:
        """Returns ``(train_data, val_data, test_data)``."""
        num_nodes = sum(node_counts(data).values())
        triples = flatten(data, "edge_index").to("cpu")
        if not flatten(data, "edge_label_index").to("cpu").isin(triples, num_nodes).all():
            raise ValueError("Expected a graph that is not split yet (got held-out edge labels)")
        names = [getattr(data, "relation_names", {}).get(key, key) for key in relation_keys(data)]
        for name in self.symmetric:
            if name not in names:
                raise unknown("relation", name, names)

        keys, order = triples.keys(num_nodes).sort(stable=True)
        first = order[keys.diff(prepend=keys.new_full((1,), -1)) != 0]
        if repeats := len(triples) - len(first):
            warn(f"{repeats:,} repeated triples are counted once")
        distinct, symmetric = triples[first], [names.index(name) for name in self.symmetric]
        node_type = torch.repeat_interleave(torch.tensor(list(node_counts(data).values())))
        group = twin_groups(distinct, node_type, symmetric)
        hashes = NameHashes(entity_names(data), names, self.seed)
        shares = Shares(self.num_val, self.num_test, self.disjoint_train_ratio)
        part = torch.full((len(triples),), -1)
        part[first] = split_triples(distinct, group, hashes, shares)

        cells = (distinct.rel * 4 + part[first]).bincount(minlength=4 * len(names))
        columns = ["message", "supervision", "val", "test"]
        self.counts = pd.DataFrame(cells.view(-1, 4).numpy(), names, columns)
        return self._distribute(data, part)

    def _distribute(self, data: HeteroData, part: Tensor) -> Any:
        outs = [copy.copy(data) for _ in range(3)]
        for out in outs if type(data) is HeteroData else []:
            object.__setattr__(out, "__class__", RelationalData)
        for edge_type, store in data.edge_items():
            if "edge_index" not in store:
                continue
            edge = fact_mask(store, "edge_index").nonzero().view(-1)
            own, part = part[: len(edge)].to(edge.device), part[len(edge) :]
            training = edge[(own == MESSAGE) | (own == SUPERVISION)]
            supervision = edge[own == SUPERVISION] if self.disjoint_train_ratio > 0 else training
            _fill(data, outs[0][edge_type], store, edge[own == MESSAGE], supervision)
            _fill(data, outs[1][edge_type], store, training, edge[own == VAL])
            _fill(data, outs[2][edge_type], store, training, edge[own == TEST])
        return tuple(outs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_val={self.num_val}, num_test={self.num_test})"


def _fill(
    data: HeteroData, out: EdgeStorage, store: EdgeStorage, seen: Tensor, labelled: Tensor
) -> None:
    """Attributes of the edges follow those that stay in ``edge_index``."""
    for key, value in store.items():
        if key in LABEL_KEYS:
            del out[key]
        elif key == "edge_index":
            out[key] = value[:, seen]
        elif store.is_edge_attr(key) and isinstance(value, Tensor):
            out[key] = value.index_select(data.__cat_dim__(key, value, store), seen)
        elif store.is_edge_attr(key):
            out[key] = [value[i] for i in seen.tolist()]
    out.edge_label_index = store.edge_index[:, labelled]
