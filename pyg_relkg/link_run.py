"""A link prediction model that answers by name."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_relkg import report
from pyg_relkg.answering import Answerer
from pyg_relkg.build import link_optimizer
from pyg_relkg.config import LinkSettings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.graph import SPLITS
from pyg_relkg.data.io.columns import Columns
from pyg_relkg.data.io.formats import Table
from pyg_relkg.data.io.grid import first_true
from pyg_relkg.data.io.header import ROLES
from pyg_relkg.data.io.queries import read_queries
from pyg_relkg.evaluation import Scorer, metrics, metrics_by
from pyg_relkg.export import write_embeddings
from pyg_relkg.held_out import HeldOut
from pyg_relkg.hiding import hiding_groups
from pyg_relkg.jobs import BaseRun
from pyg_relkg.nn import LinkPredictor
from pyg_relkg.objectives import LinkLoss, LinkObjective
from pyg_relkg.patterns import categories
from pyg_relkg.storage import REPORT
from pyg_relkg.training import Schedule, Trainer
from pyg_relkg.triples import Triples
from pyg_relkg.vocabulary import Vocabulary


class LinkRun(BaseRun):
    """What :func:`pyg_relkg.train` and :func:`pyg_relkg.load` give."""

    task, monitor = "link", "mrr"
    settings: LinkSettings
    model: LinkPredictor

    def __init__(self, graph: KnowledgeGraph, settings: LinkSettings, model: LinkPredictor) -> None:
        super().__init__(graph, settings, model)
        self.vocabulary = Vocabulary(graph)
        targets = {name: self.vocabulary.relation(name) for name in settings.target_relation}
        self._held_out = HeldOut(graph, targets)

    # Evaluation ##############################################################################

    def evaluate(
        self, split: str = "test", ks: Sequence[int] = (1, 3, 10), filtered: bool = True
    ) -> dict[str, Any]:
        """Metrics over both directions of every triple of ``split``, and their protocol."""
        return self._held_out.summary(self._ranks(split, filtered), split, ks, filtered)

    def evaluate_by(
        self, by: str, split: str = "test", ks: Sequence[int] = (1, 3, 10), filtered: bool = True
    ) -> pd.DataFrame:
        """Metrics for each ``"side"``, ``"relation"`` or ``"category"`` (1-1, 1-N, N-1, N-N)."""
        if by not in ("side", "relation", "category"):
            raise ValueError(f"Expected 'by' to be side, relation or category (got {by!r})")
        return metrics_by(self.ranks(split, filtered), by, ks)

    def ranks(self, split: str = "test", filtered: bool = True) -> pd.DataFrame:
        """A row for each triple and side, with its rank and its relation's category."""
        ranks, graph = self._ranks(split, filtered), self.graph
        ids = [torch.tensor(ranks[column].to_numpy()) for column in ("head", "relation", "tail")]
        kinds = categories(graph.mirrored(graph.facts), graph.num_nodes, graph.num_relations)
        category = np.array(kinds)[ranks["relation"]]
        return self.vocabulary.frame(*ids).assign(
            side=ranks["side"], rank=ranks["rank"], category=category
        )

    def _ranks(self, split: str, filtered: bool = True) -> pd.DataFrame:
        return self._held_out.rank(self.scorer(), split, self.device, self.world, filtered)

    # Answers #################################################################################

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 10,
        exclude_known: bool = True,
        *,
        head_type: str | None = None,
        tail_type: str | None = None,
    ) -> pd.DataFrame:
        """The ``k`` best values for whichever of head, relation and tail is left out.

        ``exclude_known`` leaves out the facts of all splits. A type picks among entities of one
        name or, on the side that is asked for, narrows the answers.
        """
        query = head, relation, tail, head_type, tail_type
        return self._answerer().answer([query], k, exclude_known).drop(columns="query")

    def predict_many(
        self,
        queries: Table,
        k: int = 10,
        exclude_known: bool = True,
        encoding: str = "utf-8",
        columns: Columns | None = None,
    ) -> pd.DataFrame:
        """:meth:`predict` for each row of a file or DataFrame. ``query`` counts the rows from 0."""
        frame, grid = read_queries(queries, self.vocabulary.__contains__, encoding, columns)
        rows = frame.itertuples(index=False, name=None)
        return self._answerer().answer(
            rows, k, exclude_known, lambda i, e: grid.error(frame.index[i], e)
        )

    def score(
        self, triples: Table, encoding: str = "utf-8", columns: Columns | None = None
    ) -> pd.DataFrame:
        """The head, relation and tail of each row, and its score. Higher is more plausible."""
        table = pd.DataFrame(triples, dtype=object) if isinstance(triples, list) else triples
        if isinstance(table, pd.DataFrame) and table.empty:
            return self._answerer().answer([], 1, False).drop(columns="query")
        frame, grid = read_queries(table, self.vocabulary.__contains__, encoding, columns)
        if (blank := (frame.iloc[:, :3] == "").any(axis=1)).any():
            raise grid.error(first_true(blank), "expected a head, a relation and a tail")
        scores = self.predict_many(table, 1, False, encoding, columns).drop(columns="query")
        if isinstance(table, pd.DataFrame) and len(table) == len(scores):
            scores.index = table.index
        return scores

    @torch.no_grad()
    def scorer(self) -> Scorer:
        """Scores ids, from the training graph and the model's present weights."""
        scorer, count = self.model.scorer(self._messages.to(self.device)), self.graph.num_relations
        if not self.graph.symmetric:
            return scorer

        def symmetric_scorer(anchor: Tensor, rel: Tensor, *candidates: Tensor) -> Tensor:
            forward = rel % count
            return scorer(anchor, forward.where(self.graph.is_symmetric(forward), rel), *candidates)

        return symmetric_scorer

    def samples(self, k: int = 3) -> pd.DataFrame:
        """The best tails that training did not show, for a held-out query of each of 8 relations.

        ``held_out`` says whether an answer is a validation or test fact.
        """
        graph, rows_of = self.graph, self._held_out.rows
        source = next(graph.split(s)[rows_of(s)] for s in reversed(SPLITS) if len(rows_of(s)))
        source = source[torch.tensor(pd.Series(source.rel).drop_duplicates().index[:8])]
        picked = self.vocabulary.frame(*source.stack())
        queries = picked.reindex(columns=list(ROLES), fill_value="").assign(tail="", tail_type="")
        rows = queries.itertuples(index=False, name=None)
        answers = self._answerer(graph.train).answer(rows, k, True).drop(columns="query")
        held_out = graph.mirrored(Triples.cat([graph.val, graph.test]))
        held_out = held_out[torch.isin(held_out.head, source.head)].unique(graph.num_nodes)
        found = answers.merge(self.vocabulary.frame(*held_out.stack()), "left", indicator=True)
        return answers.assign(held_out=(found["_merge"] == "both").to_numpy())

    def _answerer(self, known: Triples | None = None) -> Answerer:
        known = self.graph.facts if known is None else known
        ranks_relations = self.settings.relation_weight > 0
        return Answerer(self.scorer(), self.vocabulary, self.device, ranks_relations, known)

    @cached_property
    def _messages(self) -> Triples:
        return self.graph.mirrored(self.graph.train)

    # Embeddings ##############################################################################

    def embeddings(self) -> Tensor:
        """The scored vectors, in the order of ``graph.names``. Real parts precede imaginary."""
        return self._vectors(torch.arange(self.graph.num_nodes))

    @torch.no_grad()
    def _vectors(self, ids: Tensor) -> Tensor:
        z = self.model.encode(self._messages.to(self.device))
        return self.model.head.entities(ids.to(self.device), z).cpu()

    def export(self, path: str | Path, relations: bool = False, overwrite: bool = False) -> None:
        """Writes the entities' or the relations' vectors with their names."""
        if relations:
            names = {"relation": np.array(self.graph.relations, dtype=object)}
            vectors = self.model.head.forward_relations().detach().cpu()
        else:
            names = self.vocabulary.describe("entity", torch.arange(self.graph.num_nodes))
            vectors = self.embeddings()
        write_embeddings(path, names, vectors.numpy(), overwrite)

    # Training ################################################################################

    def trainer(self) -> Trainer:
        graph, settings, device = self.graph, self.settings, self.device
        group = supervision = None
        if self.model.encoder is not None:
            group = hiding_groups(graph).to(device)
            if graph.supervision is not None:
                supervised = graph.mirrored(graph.train[graph.supervision])
                supervision = self._messages.isin(supervised, graph.num_nodes).to(device)
        objective = LinkObjective(
            self.model,
            self._messages.to(device),
            settings.subset(LinkLoss),
            settings.batch_size,
            supervision,
            group,
            graph.type_constraint(device),
            settings.num_neighbors,
            self.world,
        )
        sample = self._held_out.validation_sample()

        def validate() -> dict[str, float]:
            return metrics(
                self._held_out.rank(self.scorer(), "val", device, self.world, rows=sample)
            )

        optimizer, schedule = link_optimizer(settings, self.model), settings.subset(Schedule)
        judge = validate if len(sample) else None
        return Trainer(self.model, optimizer, objective, schedule, judge, world=self.world)

    def measure(self) -> dict[str, Any]:
        graph, results = self.graph, {}
        counts = {s: graph.split(s).rel.bincount(minlength=graph.num_relations) for s in SPLITS}
        relations: dict[str, dict[str, Any]] = {
            name: {"triples": {split: int(counts[split][i]) for split in SPLITS}}
            for i, name in enumerate(graph.relations)
        }
        held_out, scorer = self._held_out, self.scorer()
        for split in SPLITS[1:]:
            if len(held_out.rows(split)) > 0:
                ranks = held_out.rank(scorer, split, self.device, self.world)
                results[split] = held_out.summary(ranks, split)
                for rel, group in ranks.groupby("relation"):
                    relations[graph.relations[int(str(rel))]][split] = metrics(group)
        return {**results, "relations": relations}

    def write_extras(self, folder: Path) -> None:
        graph = self.graph
        rows = [
            {"relation": name, **entry["triples"], **entry.get("test", entry.get("val", {}))}
            for name, entry in self.metrics.get("relations", {}).items()
        ]
        split = "test" if "test" in self.metrics else "validation"
        tables = {
            f"Triples and {split} metrics by relation": pd.DataFrame(rows),
            "Sample predictions, without training facts": self.samples(),
        }
        ids = report.map_sample(graph.num_nodes)
        groups = report.entity_groups(graph, ids)
        report.write(folder / REPORT, self, self.settings.model, tables, self._vectors(ids), groups)
