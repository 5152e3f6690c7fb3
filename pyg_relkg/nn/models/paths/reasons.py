"""Weighs the paths behind a path model's score, by taking each out of the graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_relkg.nn.models.base import Reason
from pyg_relkg.nn.models.paths.propagation import EXCLUDED
from pyg_relkg.nn.models.paths.search import TracedHop, strongest_paths
from pyg_relkg.triples import Triples

if TYPE_CHECKING:
    from pyg_relkg.nn.models.paths.binding import PathBinding

MIN_FALL = 0.1
"""Taking out any fact moves the log-odds a little. A path that does less is no reason."""
MAX_PATHS = 10
"""The gradient only suggests paths. This many are weighed, however few were asked for."""


@torch.inference_mode(False)
def reasons(
    binding: "PathBinding", link: Triples, count: int, symmetric: Sequence[int]
) -> list[Reason]:
    """Returns up to ``count`` paths for the one triple of ``link``, the strongest first."""

    def log_odds(hidden: Triples, trace: list[TracedHop] | None = None) -> Tensor:
        """Unlike the score, these still rise when the answer is all but certain."""
        forward = hidden.rel % binding.graph.num_relations
        mirrors = hidden[torch.isin(forward, forward.new_tensor(symmetric))].flip()
        profiles = binding.without(Triples.cat([hidden, mirrors])).profiles
        found = binding.model.propagate(profiles, link.head, link.rel, trace)
        node, negatives = found.negatives(binding.sample)
        score = found.scores(answer := link.tail.unsqueeze(1)).final
        return score.sum() - negatives.final.where(node != answer, EXCLUDED).logsumexp(1).sum()

    # A fact of the graph is explained by the other facts.
    hops: list[TracedHop] = []
    with torch.enable_grad():
        whole = log_odds(link, hops)
        paths = strongest_paths(hops, whole, int(link.head), int(link.tail), MAX_PATHS)
    with torch.no_grad():
        falls = [float(whole - log_odds(Triples.cat([link, path]))) for path, _ in paths]
    # Taking a path out also breaks the paths that cross it, so it gets only its share of the fall.
    found = [
        Reason(path, share * fall)
        for (path, share), fall in zip(paths, falls, strict=True)
        if fall >= MIN_FALL
    ]
    return sorted(found, key=lambda reason: -reason.weight)[:count]
