"""What a path model makes of a batch of queries before any hop."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_relkg.nn.models.paths.counting import Counter
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.nn.models.paths.profiles import Profiles
from pyg_relkg.nn.models.paths.reader import CountedQueries
from pyg_relkg.nn.models.paths.tables import LearnedQueries


class View(NamedTuple):
    """A graph, with what a model has worked out from it."""

    graph: PathGraph
    profiles: Profiles | None
    counter: Counter | None


@dataclass(frozen=True, eq=False)
class Queries:
    """Tail queries, as the counts see them and as the relations' tables do. The two add up."""

    graph: PathGraph
    anchor: Tensor  # [queries]
    rel: Tensor  # [queries]
    counted: CountedQueries | None
    learned: LearnedQueries | None

    @property
    def parts(self) -> list[CountedQueries | LearnedQueries]:
        return [part for part in (self.counted, self.learned) if part is not None]

    @property
    def guide(self) -> CountedQueries | LearnedQueries:
        """Gives the starting scores, with which the running ones begin."""
        return self.parts[0]

    @property
    def residual(self) -> LearnedQueries | None:
        """Adds its starting scores after the hops, so that training needs few of its profiles."""
        return self.learned if self.counted is not None else None

    @property
    def x(self) -> Tensor:
        """``[queries, width]``, the anchor's first state."""
        return _sum([part.x for part in self.parts])

    @property
    def log_rel(self) -> Tensor:
        """``[queries, R]``: how likely a missing fact of the anchor is to have each relation."""
        return _sum([part.log_rel for part in self.parts])

    def context(self, query: Tensor, node: Tensor) -> Tensor:
        """``[states, width]``, what an entity adds to its state in each hop."""
        return _sum([part.context(query, node) for part in self.parts])


def _sum(terms: list[Tensor]) -> Tensor:
    return terms[0] if len(terms) == 1 else torch.add(*terms)
