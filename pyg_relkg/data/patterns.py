"""What the relations of a graph do, measured from its edges."""

import pandas as pd
import torch
from torch import Tensor

from pyg_relkg.ops.basic import expand_ranges, key_ranges
from pyg_relkg.triples import Triples

PATTERN_SHARE = 0.8
MANY = 1.5
MAX_CLOSING_EDGES = 1_000_000


def mutual_shares(triples: Triples, num_nodes: int, num_relations: int) -> Tensor:
    """For each relation, the share of its edges whose reverse it has too."""
    mutual = triples.rel[triples.flip().isin(triples, num_nodes)]
    size = triples.rel.bincount(minlength=num_relations)
    return mutual.bincount(minlength=num_relations).double() / size.clamp(min=1)


def categories(triples: Triples, num_nodes: int, num_relations: int) -> list[str]:
    """``1-1``, ``1-N``, ``N-1`` or ``N-N`` for each relation, as Bordes et al. (2013) define it."""
    size = triples.rel.bincount(minlength=num_relations)
    heads, tails = (
        ((triples.rel * num_nodes + end).unique() // num_nodes).bincount(minlength=num_relations)
        for end in (triples.head, triples.tail)
    )
    many = torch.stack([size >= MANY * tails, size >= MANY * heads], dim=1) & (size > 0)[:, None]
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
    low, count = key_ranges(pairs, ends, 1)
    if count.sum() > MAX_CLOSING_EDGES:  # Pairs with very many relations get fewer paths.
        kept = torch.rand(len(count), generator=random) < MAX_CLOSING_EDGES / count.sum()
        first, second, low, count = first[kept], second[kept], low[kept], count[kept]
    closed, position = expand_ranges(low, count)
    seen = pd.DataFrame({"first": first.rel, "second": second.rel})
    hits = seen.iloc[closed.numpy()].assign(result=triples.rel[order[position]].numpy())
    rules = hits.value_counts().rename("hits").reset_index()
    rules = rules.join(seen.value_counts().rename("paths"), on=["first", "second"])
    rules["share"] = rules["hits"] / rules["paths"]
    return rules.query(f"hits >= {support} and share >= {PATTERN_SHARE}")[columns]
