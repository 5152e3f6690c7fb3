"""A link prediction model that answers by name."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.settings import Settings
from pyg_relkg._utils.text import say
from pyg_relkg._utils.torch_internals import weights_version
from pyg_relkg.config.recipe import Recipe
from pyg_relkg.config.resolver import link_recipe
from pyg_relkg.data.alignment import aligned
from pyg_relkg.data.graph import SPLITS
from pyg_relkg.data.io.columns import Columns
from pyg_relkg.data.io.export import write_embeddings
from pyg_relkg.data.io.formats import Table
from pyg_relkg.data.io.grid import Grid, first_true
from pyg_relkg.data.io.header import ROLES
from pyg_relkg.data.io.queries import read_queries
from pyg_relkg.data.patterns import categories
from pyg_relkg.data.preparation import relation_ids
from pyg_relkg.datasets.opening import open_graph
from pyg_relkg.evaluation import metrics, metrics_by
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.evaluation.scoring import Blends
from pyg_relkg.nn import Binding, LinkModel
from pyg_relkg.runs import report
from pyg_relkg.runs.answering import Answerer
from pyg_relkg.runs.base import Run
from pyg_relkg.runs.storage import REPORT
from pyg_relkg.training.trainer import Trainer
from pyg_relkg.triples import TripleIndex, Triples


class LinkRun(Run):
    """A trained link model, as :func:`pyg_relkg.train` and :func:`pyg_relkg.load` return it."""

    task, monitor = "link", "mrr"
    model: LinkModel

    def __init__(self, recipe: Recipe, settings: Settings, device: torch.device) -> None:
        super().__init__(recipe, settings, device)
        self._targets = relation_ids(self.graph, settings, "target_relation")
        self._bound: tuple[object, Answerer] | None = None

    def scorer(self) -> Binding:
        """Returns the model on the training graph, which scores ids.

        The graph is encoded once, and again only after the model's weights have changed.
        """
        return self._answerer().scorer

    def _answerer(self) -> Answerer:
        version = weights_version(self.model)
        if self._bound is None or self._bound[0] != version:
            self._bound = None  # Freed before the new encoding is made.
            ranks_relations = self.settings.get("relation_weight") != 0
            answerer = Answerer(
                self._held_out.bind(self.model), self.vocabulary, self.device, ranks_relations
            )
            self._bound = version, answerer
        return self._bound[1]

    @property
    def _held_out(self) -> HeldOut:
        return HeldOut(self.graph, self._targets, self.device, self.world)

    def on(self, data: Any, verbose: bool = True, **options: Any) -> "LinkRun":
        """Puts the model on another graph of the same relations, without training.

        Of a mixture, only the path model goes along, since the embedding knows other entities.

        Args:
            data: The graph, as for :func:`pyg_relkg.train`. Relations and types match by name. If
                it has splits, the model sees its training triples and is evaluated on the others.
            verbose: Whether to say on stderr how the data was read.
            **options: The options of :func:`pyg_relkg.read_triples`.

        Returns:
            A run in memory, which answers about the other graph's entities.
        """
        model, settings = self.recipe.for_other_graphs(self.model, self.settings)
        if self.history and self.history[-1].get("part", settings.model) != settings.model:
            raise ValueError(f"This run stopped before its {settings.model} part was trained")
        graph = aligned(open_graph(data, **options), self.graph)
        if not graph.facts.has_relation(self._targets).any():
            settings = Settings({**settings, "target_relation": ()})
        if missing := self.graph.features.keys() - graph.features.keys():
            raise ValueError(
                f"Expected features for the node types {sorted(missing)}, as in training"
            )
        if verbose and graph.origin:
            say(graph.origin)
        if verbose and model is not self.model:
            say(f"Only the {settings.model} part of {self.settings.model} answers on another graph")
        other = LinkRun(link_recipe(graph, settings), settings, self.device)
        other.model = copy.deepcopy(model)
        return other

    # Evaluation ##############################################################################

    def evaluate(
        self, split: str = "test", ks: Sequence[int] = (1, 3, 10), filtered: bool = True
    ) -> dict[str, Any]:
        """Returns the metrics over both directions of each triple, and their protocol."""
        return self._held_out.summary(self._ranks(split, filtered), split, ks, filtered)

    def evaluate_by(
        self, by: str, split: str = "test", ks: Sequence[int] = (1, 3, 10), filtered: bool = True
    ) -> pd.DataFrame:
        """Returns a row of metrics for each ``"side"``, ``"relation"`` or ``"category"``."""
        if by not in ("side", "relation", "category"):
            raise ValueError(f"Expected 'by' to be side, relation or category (got {by!r})")
        return metrics_by(self.ranks(split, filtered), by, ks)

    def ranks(self, split: str = "test", filtered: bool = True) -> pd.DataFrame:
        """Returns a row for each triple and side, with its rank and its relation's category."""
        ranks, graph = self._ranks(split, filtered), self.graph
        ids = [torch.tensor(ranks[column].to_numpy()) for column in ("head", "relation", "tail")]
        kinds = categories(graph.mirrored(graph.facts), graph.num_nodes, graph.num_relations)
        category = np.array(kinds)[ranks["relation"]]
        return self.vocabulary.frame(*ids).assign(
            side=ranks["side"], rank=ranks["rank"], category=category
        )

    def _ranks(self, split: str, filtered: bool = True) -> pd.DataFrame:
        return self._held_out.rank(self.scorer(), split, filtered)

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
        """Returns the ``k`` best values for whichever of head, relation and tail is left out.

        ``exclude_known`` leaves out the facts of all splits. A type picks among entities of one
        name or, on the side that is asked for, narrows the answers.
        """
        query = head, relation, tail, head_type, tail_type
        return self._answerer().answer([query], k, self._known(exclude_known)).drop(columns="query")

    def predict_many(
        self,
        queries: Table,
        k: int = 10,
        exclude_known: bool = True,
        encoding: str = "utf-8",
        columns: Columns | None = None,
    ) -> pd.DataFrame:
        """Returns :meth:`predict` for each row of a table. ``query`` counts the rows from 0."""
        frame, grid = read_queries(queries, self.vocabulary.__contains__, encoding, columns)
        return self._answer_rows(frame, grid, k, self._known(exclude_known))

    def _answer_rows(
        self, frame: pd.DataFrame, grid: Grid, k: int, known: TripleIndex | None
    ) -> pd.DataFrame:
        rows = frame.itertuples(index=False, name=None)
        return self._answerer().answer(rows, k, known, lambda i, e: grid.error(frame.index[i], e))

    def score(
        self, triples: Table, encoding: str = "utf-8", columns: Columns | None = None
    ) -> pd.DataFrame:
        """Returns each row's head, relation, tail and score. Higher is more plausible."""
        table = pd.DataFrame(triples, dtype=object) if isinstance(triples, list) else triples
        if isinstance(table, pd.DataFrame) and table.empty:
            return self._answerer().answer([], 1, None).drop(columns="query")
        frame, grid = read_queries(table, self.vocabulary.__contains__, encoding, columns)
        if (blank := (frame.iloc[:, :3] == "").any(axis=1)).any():
            raise grid.error(first_true(blank), "expected a head, a relation and a tail")
        scores = self._answer_rows(frame, grid, 1, None).drop(columns="query")
        if isinstance(table, pd.DataFrame) and len(table) == len(scores):
            scores.index = table.index
        return scores

    def _known(self, exclude_known: bool) -> TripleIndex | None:
        return self.graph.known_on(self.device) if exclude_known else None

    def samples(self, k: int = 3) -> pd.DataFrame:
        """Returns the best tails that training did not show, for queries of up to 8 relations.

        ``held_out`` says whether an answer is a validation or test fact.
        """
        graph, rows_of = self.graph, self._held_out.rows
        split = next(name for name in reversed(SPLITS) if len(rows_of(name)) > 0)
        triples = graph.split(split)[rows_of(split)]
        first_of_relation = pd.Series(triples.rel).drop_duplicates().index[:8]
        picked = triples[torch.tensor(first_of_relation)]

        def about_picked(facts: Triples) -> Triples:
            return facts[torch.isin(facts.head, picked.head)].unique(graph.num_nodes)

        queries = self.vocabulary.frame(*picked.stack()).reindex(columns=list(ROLES), fill_value="")
        rows = queries.assign(tail="", tail_type="").itertuples(index=False, name=None)
        shown = about_picked(graph.messages_on("cpu").triples).to(self.device)
        answers = self._answerer().answer(rows, k, TripleIndex(shown, graph.num_nodes))
        held_out = about_picked(graph.mirrored(Triples.cat([graph.val, graph.test])))
        found = answers.merge(self.vocabulary.frame(*held_out.stack()), "left", indicator=True)
        return answers.drop(columns="query").assign(held_out=(found["_merge"] == "both").to_numpy())

    # Embeddings ##############################################################################

    def embeddings(self) -> Tensor:
        """Returns the scored vectors, in the order of ``graph.names``, real parts first."""
        return self._checked(self._vectors(torch.arange(self.graph.num_nodes)))

    def export(self, path: str | Path, relations: bool = False, overwrite: bool = False) -> None:
        """Writes the entities' or the relations' vectors with their names."""
        if relations:
            names = {"relation": np.array(self.graph.relations, dtype=object)}
            vectors = self._checked(self.scorer().relation_vectors())
        else:
            names = self.vocabulary.describe("entity", torch.arange(self.graph.num_nodes))
            vectors = self.embeddings()
        write_embeddings(path, names, vectors.numpy(), overwrite)

    @torch.no_grad()
    def _vectors(self, ids: Tensor) -> Tensor | None:
        return self.scorer().entity_vectors(ids.to(self.device))

    def _checked(self, vectors: Tensor | None) -> Tensor:
        if vectors is None:
            raise ValueError(
                f"The model {self.settings.model} has no vectors. For those, "
                "train an embedding model or a mixture"
            )
        return vectors.detach().cpu()

    # For the job #############################################################################

    def trainer(self) -> Trainer:
        return self.recipe.trainer(self.model, self.settings, self._held_out, self.world)

    def measure(self) -> dict[str, Any]:
        graph, held_out, results = self.graph, self._held_out, {}
        counts = {s: graph.split(s).rel.bincount(minlength=graph.num_relations) for s in SPLITS}
        relations: dict[str, dict[str, Any]] = {
            name: {"triples": {split: int(counts[split][i]) for split in SPLITS}}
            for i, name in enumerate(graph.relations)
        }
        weights = self.recipe.part_weights(self.model)
        parts: dict[str, dict[str, Any]] = {name: {"weight": w} for name, w in weights.items()}
        blends = Blends(self.scorer(), np.eye(1 + len(parts)).tolist())
        for split in (split for split in SPLITS[1:] if len(held_out.rows(split)) > 0):
            ranks = held_out.rank(blends, split)
            results[split] = held_out.summary(ranks, split)
            for rel, group in ranks.groupby("relation"):
                relations[graph.relations[int(str(rel))]][split] = metrics(group)
            for part, column in zip(parts.values(), blends.columns[1:], strict=True):
                part[split] = metrics(ranks.assign(rank=ranks[column]))
        return results | ({"parts": parts} if parts else {}) | {"relations": relations}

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
        vectors = self._vectors(ids)
        points = None if vectors is None else (vectors.cpu(), report.entity_groups(graph, ids))
        report.write(folder / REPORT, self, self.settings.model, tables, points)
