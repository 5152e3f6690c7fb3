"""What the relations of a graph do, measured from its edges."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pyg_relkg.ops.basic import expand_ranges
from pyg_relkg.triples import Triples

TWIN_OVERLAP = 0.8
MANY = 1.5


def overlaps(triples: Triples, num_nodes: int, num_relations: int) -> pd.DataFrame:
    """For relations that join the same entities: the ``share`` of the edges of ``first`` that
    ``second`` has too, in the opposite direction if ``reverse``. Triples must be distinct."""
    both = triples.with_reverse(num_relations)
    _, pair = (both.head * num_nodes + both.tail).unique(return_inverse=True)
    entries = np.ones(len(both), np.int64), (both.rel.numpy(), pair.numpy())
    edges = sparse.csr_array(entries, shape=(2 * num_relations, max(1, len(both))))
    common = (edges[:num_relations] @ edges.T).tocoo()
    size = np.bincount(triples.rel.numpy(), minlength=num_relations)
    frame = pd.DataFrame(
        {
            "first": common.row,
            "second": common.col % num_relations,
            "reverse": common.col >= num_relations,
            "share": common.data / size[common.row],
        }
    )
    return frame[common.row != common.col].sort_values(["first", "second"], ignore_index=True)


def twins(triples: Triples, num_nodes: int, num_relations: int) -> pd.DataFrame:
    """The :func:`overlaps` so large that one edge gives the other away."""
    return overlaps(triples, num_nodes, num_relations).query(f"share >= {TWIN_OVERLAP}")


def twin_groups(
    triples: Triples, node_type: Tensor, num_relations: int, symmetric: Sequence[int] = ()
) -> Tensor:
    """Numbers groups of triples that join one pair of entities under twin relations.

    A relation's edges between two node types can be twins by themselves.
    """
    size, types = len(node_type), int(node_type.max()) + 1
    joins = Triples(node_type[triples.head], triples.rel, node_type[triples.tail])
    codes, store = joins.keys(types).unique(return_inverse=True)
    found = twins(triples.unique(size), size, num_relations)
    pairs = [*zip(found["first"], found["second"], strict=True), *((r, r) for r in symmetric)]
    twinned = {r for pair in pairs for r in pair}
    # Edge types are numbered after the relations, and join their own if that has a twin.
    owners = enumerate((codes // types**2).tolist(), start=num_relations)
    pairs += [(r, i) for i, r in owners if r in twinned]
    if types > 1:
        found = twins(Triples(triples.head, store, triples.tail).unique(size), size, len(codes))
        pairs += (found[["first", "second"]].to_numpy() + num_relations).tolist()
    ends = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    links = sparse.coo_array(
        (np.ones(len(pairs)), tuple(ends)), shape=(num_relations + len(codes),) * 2
    )
    family = torch.from_numpy(connected_components(links, directed=False)[1]).long()
    store = store + num_relations
    swap = torch.isin(store, torch.from_numpy(ends.flatten())) & (triples.head > triples.tail)
    low, high = triples.tail.where(swap, triples.head), triples.head.where(swap, triples.tail)
    return Triples(low, family[store], high).keys(size).unique(return_inverse=True)[1]


def categories(triples: Triples, num_nodes: int, num_relations: int) -> list[str]:
    """``1-1``, ``1-N``, ``N-1`` or ``N-N`` for each relation, as Bordes et al. (2013) define it."""
    size = triples.rel.bincount(minlength=num_relations)
    heads, tails = (
        ((triples.rel * num_nodes + end).unique() // num_nodes).bincount(minlength=num_relations)
        for end in (triples.head, triples.tail)
    )
    many = torch.stack([size >= MANY * tails, size >= MANY * heads], dim=1)
    return ["-".join("N" if side else "1" for side in sides) for sides in many.tolist()]


def compositions(
    triples: Triples, num_nodes: int, paths: int = 300_000, support: int = 20
) -> pd.DataFrame:
    """Rules ``first(a, b), second(b, c) => result(a, c)`` that hold on 80% of sampled paths."""
    random = torch.Generator().manual_seed(0)
    out = triples[triples.head.argsort(stable=True)]
    degree = out.head.bincount(minlength=num_nodes)
    start = degree.cumsum(0) - degree
    onward = triples[degree[triples.tail] > 0]
    columns = ["first", "second", "result", "share"]
    if len(onward) == 0:
        return pd.DataFrame(columns=columns)
    edge = torch.randint(len(onward), (paths,), generator=random)
    middle = onward.tail[edge]
    step = start[middle] + torch.randint(2**62, (paths,), generator=random) % degree[middle]
    path = (edge * len(out) + step).unique()
    first, second = onward[path // len(out)], out[path % len(out)]
    is_open = first.head != second.tail
    first, second = first[is_open], second[is_open]

    pairs, order = (triples.head * num_nodes + triples.tail).sort()
    ends = first.head * num_nodes + second.tail
    low = torch.searchsorted(pairs, ends)
    closed, position = expand_ranges(low, torch.searchsorted(pairs, ends, right=True) - low)
    seen = pd.DataFrame({"first": first.rel, "second": second.rel})
    hits = seen.iloc[closed.numpy()].assign(result=triples.rel[order[position]].numpy())
    rules = hits.value_counts().rename("hits").reset_index()
    rules = rules.join(seen.value_counts().rename("paths"), on=["first", "second"])
    rules["share"] = rules["hits"] / rules["paths"]
    return rules.query(f"hits >= {support} and share >= {TWIN_OVERLAP}")[columns]
