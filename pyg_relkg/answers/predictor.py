"""What every question is asked of."""

from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.vocabulary import Vocabulary
from pyg_relkg.evaluation.calibration import MARGIN, Calibration
from pyg_relkg.evaluation.evidence import BoundModel, Status
from pyg_relkg.evaluation.prediction import Limits
from pyg_relkg.triples import Triples

LAST = -1e30
"""The merit of a removed fact that nothing can judge."""


class Answer(NamedTuple):
    """A table, and what its reader should know."""

    table: pd.DataFrame
    notes: list[str]


class Judged(NamedTuple):
    """Links with their numbers. A link's relation may be a reverse."""

    links: Triples
    score: Tensor
    """Of the query that has the link's head as its anchor."""
    merit: Tensor
    """What tables are sorted by: the log-odds or, in a run without probabilities, the score."""
    probability: Tensor

    @staticmethod
    def cat(parts: list["Judged"]) -> "Judged":
        none = Judged(Triples.cat([]), torch.empty(0), torch.empty(0), torch.empty(0).double())
        links, *numbers = zip(none, *parts, strict=True)
        return Judged(Triples.cat(links), *map(torch.cat, numbers))

    def at(self, rows: Tensor | slice) -> "Judged":
        return Judged(self.links[rows], self.score[rows], self.merit[rows], self.probability[rows])

    def best(self, k: int) -> "Judged":
        return self.at(self.merit.argsort(descending=True, stable=True)[:k])


@dataclass(frozen=True, eq=False)
class Predictor:
    """A bound model, its calibration and the names. It never changes, so threads can share it."""

    model: BoundModel
    calibration: Calibration | None
    vocabulary: Vocabulary
    ranks_relations: bool
    """Whether training made different relations' scores comparable."""

    @property
    def graph(self) -> KnowledgeGraph:
        """Its training facts are those that the answers rest on."""
        return self.model.graph

    def judge(self, links: Triples, scores: Tensor | None = None) -> Judged:
        """Judges each link from both ends, as if the graph lacked it.

        ``scores`` are those of the links' own queries, if they are known.
        """
        if len(links) == 0:
            return Judged.cat([])
        status = self.model.status(links)
        own, other = self.model.ends(links, status, scores)
        if self.calibration is None:
            merit, probability = own.score, torch.full((len(links),), torch.nan).double()
        else:
            merit = self.calibration.logit(own, other)
            probability = merit.double().sigmoid().masked_fill(_lacks_judge(status), torch.nan)
        is_removed = _lacks_judge(status) & (status.group < 0)
        return Judged(links, own.score, merit.masked_fill(is_removed, LAST), probability)

    def ceiling(self, links: Triples, scores: Tensor) -> Tensor:
        """The most merit that links can have, by their own queries' ``[parts, links]`` scores."""
        status = self.model.status(links)
        end = self.model.end(links, status, scores)
        most = end.score if self.calibration is None else self.calibration.end_logit(end) + MARGIN
        # The score of an edge that the model can see says nothing.
        return most.masked_fill(self.model.must_hide(links, status), torch.inf)

    def limits(self, exclude_known: bool, kind: str | None = None) -> Limits:
        """What may answer: only entities of type ``kind``, if it is given."""
        graph, device = self.vocabulary.graph, self.model.device
        limits = Limits.of(graph, device, graph.known_on(device) if exclude_known else None)
        if not kind:
            return limits
        return limits._replace(entities=(graph.is_described & self.of_type(kind)).to(device))

    def of_type(self, kind: str) -> Tensor:
        """Marks the entities of a node type."""
        number = list(self.graph.entities).index(self.vocabulary.node_type(kind))
        return self.graph.node_type == number

    def answer(self, judged: Judged, notes: list[str], **more: Tensor) -> Answer:
        """Returns the links by name. ``more`` are further columns."""
        graph, device = self.vocabulary.graph, self.model.device
        triples = graph.forward(judged.links)
        values = {"score": judged.score, "probability": judged.probability}
        values["known"] = graph.known_on(device).contains(triples.to(device))
        if (false := graph.false_on(device)) is not None:
            values["known_false"] = false.contains(triples.to(device))
        if (lacking := int(judged.probability.isnan().sum())) and self.calibration is None:
            notes.append(
                "This run has no held-out facts to fit probabilities on, so it gives only scores"
            )
        elif lacking:
            notes.append(
                f"Rows without a probability: {lacking:,}. The embedding has learned those facts, "
                "so only a model with paths could judge them"
            )
        table = self.vocabulary.frame(triples.head, triples.rel, triples.tail, **values, **more)
        return Answer(table, notes)


def _lacks_judge(status: Status) -> Tensor:
    return status.is_learned & ~status.by_paths


def check_count(k: object) -> None:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"Expected 'k' to be a whole number of at least 1 (got {k!r})")
