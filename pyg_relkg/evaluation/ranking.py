"""Ranks and metrics for any scoring callable."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg.evaluation.scoring import Blends, Scorer, batch_rows, entity_chunks
from pyg_relkg.ops.basic import check_range
from pyg_relkg.ops.ranks import average_rank, negatives_above
from pyg_relkg.triples import SIDES, TripleIndex, Triples, TypeConstraint

Ranker = Callable[[Tensor, Tensor], Tensor]
"""Gives ranks from the answers' ``[batch]`` scores and their negatives' ``[batch, C]``."""


@torch.no_grad()
def rank_triples(
    scorer: Scorer | Blends,
    triples: Triples,
    num_nodes: int,
    num_relations: int,
    known: Triples | TripleIndex | None = None,
    sides: Sequence[str] = SIDES,
    candidates: Mapping[str, Tensor] | None = None,
    types: TypeConstraint | None = None,
    *,
    chunk_size: int | None = None,
    ranker: Ranker | None = None,
    world: World = ALONE,
) -> pd.DataFrame:
    """Ranks the tail and the head of each triple, from 1 and with ties averaged.

    Args:
        scorer: See :data:`Scorer`.
        triples: The triples to rank, on the scorer's device.
        num_nodes: The number of entities.
        num_relations: The number of relations, without reverses.
        known: True triples, which do not count as negatives, or their index with its reverses.
            ``None`` gives raw ranks.
        sides: Which ends to predict.
        candidates: For each side, the ``[triples, C]`` negatives in place of all entities.
        types: Restricts all entities to those of a fitting node type.
        chunk_size: Goes through the entities this many at a time.
        ranker: Takes the place of our own rule for ranks among ``candidates``, unfiltered.
        world: The processes that share the triples. Each gets the whole table.

    Returns:
        A row for each side and triple, in that order: head, relation, tail, side, rank.
    """
    if not sides or not set(sides) <= set(SIDES):
        raise ValueError(f"Expected 'sides' to list some of {SIDES} (got {sides!r})")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"Expected 'chunk_size' to be positive or None (got {chunk_size})")
    if ranker is not None and (candidates is None or known is not None):
        raise ValueError("Expected 'ranker' to come with 'candidates', and without 'known'")
    triples.check(num_nodes, num_relations)
    if isinstance(known, Triples):
        known.check(num_nodes, num_relations)
        known = TripleIndex(known.to(triples.head.device), num_nodes, num_relations)
    head, rel, tail = triples.stack().cpu().numpy()
    blends, frames = scorer if isinstance(scorer, Blends) else Blends(scorer), []
    for side in sides:
        queries = (triples if side == "tail" else triples.flip(num_relations))[world.share]
        if candidates is not None:
            negatives = candidates.get(side)
            if negatives is None or negatives.dim() != 2 or negatives.size(0) != len(triples):
                raise ValueError(f"Expected candidates['{side}'] of shape [{len(triples)}, C]")
            check_range("candidates", negatives, num_nodes)
            own = _rank_among_given(
                blends, queries, negatives[world.share], num_nodes, known, ranker
            )
        elif chunk_size is not None and chunk_size < num_nodes:
            own = _rank_in_chunks(blends, queries, num_nodes, known, types, chunk_size)
        else:
            own = _rank_among_all(blends, queries, num_nodes, known, types)
        ranks = own.new_zeros(len(own), len(triples))
        ranks[:, world.share] = own
        columns = {"head": head, "relation": rel, "tail": tail, "side": side}
        frames.append(
            pd.DataFrame(columns | dict(zip(blends.columns, world.sum(ranks).numpy(), strict=True)))
        )
    return pd.concat(frames, ignore_index=True)


def _rank_among_all(
    blends: Blends,
    queries: Triples,
    num_nodes: int,
    known: TripleIndex | None,
    types: TypeConstraint | None,
) -> Tensor:
    ranks = torch.empty(len(blends.weights), len(queries), dtype=torch.float64)
    if len(queries) == 0:
        return ranks
    # Sorted, a batch has few relations, and scores a repeated query once.
    keys, order = queries.keys(num_nodes).sort()
    distinct, query_of = (keys // num_nodes).unique_consecutive(return_inverse=True)
    step = batch_rows(num_nodes)
    sizes = (query_of // step).bincount().tolist()  # The triples of each batch of queries.
    batches = distinct.split(step), order.split(sizes), (query_of % step).split(sizes)
    for query, positions, score_rows in zip(*batches, strict=False):
        scores_of = blends.prepare(query % num_nodes, query // num_nodes, num_nodes)
        for blend_ranks, scores in zip(ranks, scores_of(None), strict=True):
            # A query may have very many answers, so those are batched too.
            for some, rows in zip(positions.split(step), score_rows.split(step), strict=True):
                batch = queries[some]
                rank = average_rank(
                    scores.index_select(0, rows),
                    batch.tail,
                    None if known is None else known.answers(batch.head, batch.rel),
                    None if types is None else types.allowed(batch.head, batch.rel),
                )
                blend_ranks[some.cpu()] = rank.cpu().double()
    return ranks


def _rank_in_chunks(
    blends: Blends,
    queries: Triples,
    num_nodes: int,
    known: TripleIndex | None,
    types: TypeConstraint | None,
    chunk_size: int,
) -> Tensor:
    ranks = torch.ones(len(blends.weights), len(queries), dtype=torch.float64)
    if len(queries) == 0:
        return ranks
    keys, order = queries.keys(num_nodes).sort()
    step = min(chunk_size, batch_rows(chunk_size))
    for key, rows in zip(keys.split(step), order.split(step), strict=True):
        key, query_of = (key // num_nodes).unique_consecutive(return_inverse=True)
        scores_of = blends.prepare(key % num_nodes, key // num_nodes, num_nodes)
        batch = queries[rows]
        # The answers are scored as one more chunk, so that they round as their negatives do.
        column = torch.arange(chunk_size, device=key.device) % len(batch)
        answers = [
            scores[query_of, column[: len(batch)]] for scores in scores_of(batch.tail[column])
        ]
        halves = batch.tail.new_zeros(len(ranks), len(batch))  # A tie adds half a place.
        for among, ids, columns in entity_chunks(num_nodes, chunk_size, key.device):
            here = ((batch.tail >= among.start) & (batch.tail < among.stop)).nonzero().view(-1)
            skips = [(here, batch.tail[here] - among.start)]
            if known is not None:
                skips.append(known.answers(batch.head, batch.rel, among))
            allowed = None if types is None else types.allowed(batch.head, batch.rel, among)
            for total, scores, own in zip(halves, scores_of(ids), answers, strict=True):
                each_row = scores[:, columns].index_select(0, query_of)
                total += (2 * negatives_above(each_row, own, skips, allowed)).long()
        ranks[:, rows.cpu()] += halves.cpu().double() / 2
    return ranks


def _rank_among_given(
    blends: Blends,
    queries: Triples,
    negatives: Tensor,
    num_nodes: int,
    known: TripleIndex | None,
    ranker: Ranker | None,
) -> Tensor:
    ranks = torch.empty(len(blends.weights), len(queries), dtype=torch.float64)
    step = batch_rows(128 * (negatives.size(1) + 1))  # The scorer gathers a vector for each.
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        batch, allowed = queries[rows], None
        ids = torch.cat([batch.tail.unsqueeze(1), negatives[rows].to(batch.tail.device)], dim=1)
        if known is not None:
            allowed = ~known.are_answers(batch.head, batch.rel, ids)
        scores_of = blends.prepare(batch.head, batch.rel, num_nodes)
        for blend_ranks, scores in zip(ranks, scores_of(ids), strict=True):
            if ranker is not None:
                blend_ranks[rows] = ranker(scores[:, 0], scores[:, 1:])
            else:
                first = torch.zeros_like(batch.tail)
                blend_ranks[rows] = average_rank(scores.clone(), first, None, allowed).cpu()
    return ranks


def metrics(ranks: pd.DataFrame, ks: Sequence[int] = (1, 3, 10)) -> dict[str, float]:
    """Returns MRR, mean rank, Hits@k and the number of queries of a table of ranks."""
    if ranks.empty:
        raise ValueError("Expected at least one triple to evaluate (got none)")
    if any(k < 1 for k in ks):
        raise ValueError(f"Expected each k of Hits@k to be at least 1 (got {list(ks)})")
    rank = ranks["rank"].to_numpy()
    hits = {f"hits@{k}": float((rank <= k).mean()) for k in ks}
    summary = {"mrr": float((1 / rank).mean()), "mean_rank": float(rank.mean())}
    return {**summary, **hits, "queries": len(rank)}


def metrics_by(ranks: pd.DataFrame, column: str, ks: Sequence[int] = (1, 3, 10)) -> pd.DataFrame:
    """Returns :func:`metrics` for each value of ``column``, such as ``"side"``."""
    rows = {value: metrics(group, ks) for value, group in ranks.groupby(column)}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(column)
