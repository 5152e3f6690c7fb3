"""Ranks a graph's held-out triples by the protocol that the graph calls for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.data.preparation import affordable_triples
from pyg_relkg.evaluation.baseline import FrequencyBaseline, mrr_interval
from pyg_relkg.evaluation.ogb import official_ranker
from pyg_relkg.evaluation.ranking import metrics, rank_triples
from pyg_relkg.evaluation.scoring import Blends, Scorer, Symmetric, chunk_size_for
from pyg_relkg.nn import Binding, LinkModel
from pyg_relkg.triples import SIDES

MIN_VALIDATION, MAX_VALIDATION, VALIDATION_SCORES = 1_000, 10_000, 2 * 10**9


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Ranks on ``device``, shared among ``world``. ``targets`` are the relations that count."""

    graph: KnowledgeGraph
    targets: Sequence[int] = ()
    device: torch.device | str = "cpu"
    world: World = ALONE
    minutes: float = 0
    """The run's time limit, if it has one."""

    @property
    def most(self) -> int:
        """The most triples or queries in a sample."""
        return affordable_triples(self.graph, self.minutes)

    @torch.no_grad()
    def bind(self, model: LinkModel, larger: KnowledgeGraph | None = None) -> Binding:
        """Returns ``model`` on the training graph, with one answer for both ways of a symmetry.

        Paths follow the training facts of ``larger``, if that is given.
        """
        graph = self.graph
        binding = model.bind_with(*(g.messages_on(self.device) for g in (graph, larger or graph)))
        if not graph.symmetric:
            return binding
        return Symmetric(binding, graph.symmetric, graph.num_relations)

    def validator(
        self, model: LinkModel, most: int | None = None
    ) -> Callable[[], dict[str, float]] | None:
        """Returns a function that validates the model's present weights, if there is a split."""
        if len(rows := self.validation_sample(most)) == 0:
            return None
        if "val" not in self.graph.negatives:
            self.graph.known_on(self.device)  # Sorted now, before a binding takes memory too.
        return lambda: metrics(self.rank(self.bind(model), "val", rows=rows, fitting=True))

    def without_test(self) -> "HeldOut":
        """Returns the ranker for what is fitted, to which test facts are triples like any other."""
        return replace(self, graph=replace(self.graph, test=self.graph.test[:0]))

    def rows(self, split: str) -> Tensor:
        """Returns the positions of the triples that count."""
        return self.graph.split(split).has_relation(self.targets).nonzero().view(-1)

    def validation_sample(self, most: int | None = None) -> Tensor:
        """The rows that every validation during training ranks: fewer as entities grow."""
        candidates = 1 if self.graph.negatives else self.graph.num_nodes
        size = min(most or MAX_VALIDATION, max(MIN_VALIDATION, VALIDATION_SCORES // candidates))
        rows, size = self.rows("val"), min(size, self.most)
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:size]]

    def rank(
        self,
        scorer: Scorer | Blends,
        split: str,
        filtered: bool = True,
        rows: Tensor | None = None,
        fitting: bool = False,
    ) -> pd.DataFrame:
        """While ``fitting``, the types of test facts admit no candidate."""
        graph, rows = self.graph, self.rows(split) if rows is None else rows
        if len(rows) == 0:
            raise ValueError(f"This run has no {split} triples: none were held out")
        device = self.device
        options: dict[str, Any]
        if (lists := graph.negatives.get(split)) is not None:
            is_whole = torch.equal(rows, torch.arange(lists.size(1)))  # Then they need no copy.
            candidates = dict(zip(SIDES, lists if is_whole else lists[:, rows], strict=True))
            options = {"candidates": candidates, "ranker": official_ranker(graph.benchmark)}
        else:
            options = {
                "known": graph.known_on(device) if filtered else None,
                "types": (graph.types_for_fitting if fitting else graph.type_constraint)(device),
                "chunk_size": chunk_size_for(graph.num_nodes),
            }
        triples, sizes = graph.split(split)[rows].to(device), (graph.num_nodes, graph.num_relations)
        return rank_triples(scorer, triples, *sizes, **options, world=self.world)

    def summary(
        self, ranks: pd.DataFrame, split: str, ks: Sequence[int] = (1, 3, 10), filtered: bool = True
    ) -> dict[str, Any]:
        graph = self.graph
        protocol = {
            "split": split,
            "filter": list(SPLITS) if filtered else [],
            "sides": list(SIDES),
            "ties": "average",
            "candidates": "entities of a fitting type" if graph.counts[1:] else "all entities",
            "relations": [graph.relations[rel] for rel in self.targets] or "all",
        }
        if (lists := graph.negatives.get(split)) is not None:
            protocol |= {
                "filter": [],
                "candidates": f"the {lists.size(2)} official negatives of {graph.benchmark}",
                "evaluator": f"ogb {version('ogb')}",
            }
        found, (low, high) = metrics(ranks, ks), mrr_interval(ranks)
        yardsticks = {"mrr_interval_low": low, "mrr_interval_high": high}
        yardsticks["baseline_mrr"] = self._baseline_mrr(split, filtered)
        return {"mrr": found["mrr"], **yardsticks, **found, "protocol": protocol}

    def _baseline_mrr(self, split: str, filtered: bool) -> float:
        graph, rows = self.graph, self.rows(split)
        baseline, triples = FrequencyBaseline(graph), graph.split(split)[rows]
        sides = triples, triples.flip(graph.num_relations)
        if (lists := graph.negatives.get(split)) is not None:
            lists = lists if len(rows) == lists.size(1) else lists[:, rows]
            ranks = [baseline.ranks_among(*each) for each in zip(sides, lists, strict=True)]
        else:
            known = graph.known_on("cpu") if filtered else None
            ranks = [baseline.ranks(side, known) for side in sides]
        return float((1 / torch.cat(ranks)).mean())
