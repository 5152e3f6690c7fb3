"""Weighs the paths behind a path model's score, by taking each out of the graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_relkg.nn.models.base import Reason
from pyg_relkg.nn.models.paths.search import TracedHop, strongest_paths
from pyg_relkg.triples import Triples

LogOdds = Callable[[Triples, list[TracedHop] | None], Tensor]
"""Gives the link's log-odds without some facts, and fills any list with its hops."""
MIN_FALL = 0.1
"""Taking out any fact moves the log-odds a little. A path that does less is no reason."""
MAX_PATHS = 10
"""The gradient only suggests paths. This many are weighed, however few were asked for."""


@torch.inference_mode(False)
def weighed_paths(log_odds: LogOdds, link: Triples) -> list[Reason]:
    """Returns the paths for the one triple of ``link``, the strongest first."""
    # A fact of the graph is explained by the other facts.
    hops: list[TracedHop] = []
    with torch.enable_grad():
        whole = log_odds(link, hops)
        paths = strongest_paths(hops, whole, int(link.head), int(link.tail), MAX_PATHS)
    with torch.no_grad():
        falls = [float(whole - log_odds(Triples.cat([link, path]), None)) for path, _ in paths]
    # Taking a path out also breaks the paths that cross it, so it gets only its share of the fall.
    found = [
        Reason(path, share * fall)
        for (path, share), fall in zip(paths, falls, strict=True)
        if fall >= MIN_FALL
    ]
    return sorted(found, key=lambda reason: -reason.weight)
