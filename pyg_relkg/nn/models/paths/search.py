"""Finds the paths along which most of a score flows."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from pyg_relkg.triples import Triples

BEAM = 24
BREVITY = 0.1
"""A factor for each edge of a path. Of two paths that say much the same, the shorter is clearer."""
FLOOR = 0.05
"""Layer normalisation can hide the only edge into a state from the gradient, so each gets some."""


class TracedHop(NamedTuple):
    """The edges that one query followed in a hop."""

    edges: Triples
    factor: Tensor  # [edges], ones that multiply the messages, so that each edge has a gradient


class _Suffix(NamedTuple):
    """The end of a path, from the first of ``nodes`` to the answer."""

    flow: float
    nodes: tuple[int, ...]
    rels: tuple[int, ...]


def strongest_paths(
    hops: list[TracedHop], score: Tensor, anchor: int, answer: int, count: int
) -> list[tuple[Triples, float]]:
    """Returns up to ``count`` paths from ``anchor`` to ``answer`` that visit no entity twice.

    An edge into the answer carries what the gradient gives it. Going backward, each entity divides
    that among its own incoming edges, in proportion to their gradients.

    Each path comes with its share of the flow along all paths that have a link in common with it.
    """
    gains = torch.autograd.grad(score, [hop.factor for hop in hops], materialize_grads=True)
    head, rel, tail = Triples.cat(hop.edges for hop in hops).stack().cpu().numpy()
    hop_of = torch.repeat_interleave(torch.tensor([len(gain) for gain in gains])).numpy()
    gain = torch.cat(gains).cpu().numpy()
    edges = pd.DataFrame({"head": head, "rel": rel, "tail": tail, "hop": hop_of, "gain": gain})

    beam, whole = [_Suffix(1.0, (answer,), ())], []
    for last_hop in reversed(range(len(hops))):
        is_wanted = edges["tail"].isin([suffix.nodes[0] for suffix in beam])
        shares = _shares(edges[is_wanted & (edges["hop"] <= last_hop)])
        longer = [
            _Suffix(flow * share * BREVITY, (source, *nodes), (edge_rel, *rels))
            for flow, nodes, rels in beam
            for source, edge_rel, share in shares[nodes[0]]
            if source == anchor or source not in nodes
        ]
        longer.sort(key=lambda suffix: -suffix.flow)
        whole += [suffix for suffix in longer if suffix.nodes[0] == anchor]
        beam = [suffix for suffix in longer if suffix.nodes[0] != anchor][:BEAM]
    whole.sort(key=lambda path: -path.flow)
    links = [{frozenset(pair) for pair in pairwise(path.nodes)} for path in whole]
    found = []
    for (flow, nodes, rels), own in zip(whole[:count], links, strict=False):
        total = sum(path.flow for path, its in zip(whole, links, strict=True) if own & its)
        edges_of_path = torch.tensor([nodes[:-1], rels, nodes[1:]], device=score.device)
        found.append((Triples(*edges_of_path), flow / total))
    return found


def _shares(edges: pd.DataFrame) -> dict[int, list[tuple[int, int, float]]]:
    """For each target: the source, relation and share of the gain of its best incoming edges."""
    gains: dict[int, dict[tuple[int, int], float]] = defaultdict(lambda: defaultdict(float))
    for head, rel, tail, _, gain in zip(*(edges[name].tolist() for name in edges), strict=True):
        gains[tail][head, rel] += gain  # Several hops may follow one edge.
    shares = defaultdict(list)
    for tail, incoming in gains.items():
        floor = FLOOR * sum(map(abs, incoming.values())) / len(incoming) + 1e-12
        weights = {edge: max(gain, 0) + floor for edge, gain in incoming.items()}
        total, best = sum(weights.values()), sorted(weights.items(), key=lambda item: -item[1])
        shares[tail] = [(*edge, weight / total) for edge, weight in best[:BEAM]]
    return shares
