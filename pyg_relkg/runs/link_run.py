"""A link prediction model that answers by name."""

import copy
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.settings import Settings
from pyg_relkg._utils.text import say
from pyg_relkg._utils.torch_internals import weights_version
from pyg_relkg.config.models import PATHS
from pyg_relkg.config.recipe import Recipe
from pyg_relkg.config.resolver import link_recipe
from pyg_relkg.data.alignment import aligned
from pyg_relkg.data.annotation import Annotations
from pyg_relkg.data.extension import with_visible_facts
from pyg_relkg.data.graph import SPLITS
from pyg_relkg.data.io.columns import Columns
from pyg_relkg.data.io.export import write_embeddings
from pyg_relkg.data.io.formats import Table
from pyg_relkg.data.patterns import categories
from pyg_relkg.data.preparation import relation_ids
from pyg_relkg.evaluation import metrics, metrics_by
from pyg_relkg.evaluation.calibration import Calibration, calibrate
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.evaluation.queries import QueryTraits
from pyg_relkg.evaluation.scoring import Blends, as_tail_queries
from pyg_relkg.evaluation.verdicts import verdict_metrics
from pyg_relkg.nn import Binding, LinkModel
from pyg_relkg.opening import data_name, open_graph
from pyg_relkg.runs import link_report
from pyg_relkg.runs.answering import Answerer, check_count, is_given
from pyg_relkg.runs.base import Run
from pyg_relkg.runs.discovery import relation_links
from pyg_relkg.runs.explaining import caveat, chain_table, chains
from pyg_relkg.runs.growing import annotated, growth_note, inherit_weights
from pyg_relkg.runs.rehearsal import rehearse
from pyg_relkg.runs.screening import answer_table, read_table
from pyg_relkg.runs.similarity import nearest
from pyg_relkg.runs.storage import CALIBRATION, REPORT, RunFolder
from pyg_relkg.training.trainer import Trainer
from pyg_relkg.triples import TripleIndex, Triples


class LinkRun(Run):
    """A trained link model, as :func:`pyg_relkg.train` and :func:`pyg_relkg.load` return it."""

    task, monitor = "link", "mrr"
    model: LinkModel

    def __init__(self, recipe: Recipe, settings: Settings, device: torch.device) -> None:
        super().__init__(recipe, settings, device)
        self.targets = relation_ids(self.graph, settings, "target_relation")
        self._bound: tuple[object, Answerer] | None = None

    def scorer(self) -> Binding:
        """Returns the model on the training graph, which scores ids.

        The graph is encoded once, and again only after the model's weights have changed.
        """
        return self.answerer().scorer

    def answerer(self) -> Answerer:
        """Returns what answers queries for the present weights.

        :meta private:
        """
        version = weights_version(self.model, self.model.bound_weights())
        if self._bound is None or self._bound[0] != version:
            self._bound = None  # Freed before the new encoding is made.
            ranks_relations = self.settings.get("relation_weight") != 0
            scorer = self._held_out.bind(self.model)
            answerer = Answerer(scorer, self._chance, self.vocabulary, self.device, ranks_relations)
            self._bound = version, answerer
        return self._bound[1]

    @property
    def _held_out(self) -> HeldOut:
        return HeldOut(self.graph, self.targets, self.device, self.world)

    @cached_property
    def traits(self) -> QueryTraits:
        """:meta private:"""
        return QueryTraits(self.graph)

    @cached_property
    def calibration(self) -> Calibration | None:
        """Turns scores into probabilities. Unless it was saved, it is fitted when first needed."""
        return calibrate(self.scorer(), self._held_out, self.traits)

    def _chance(self, anchor: Tensor, rel: Tensor, scores: Tensor) -> Tensor:
        graph = self.graph
        if (calibration := self.calibration) is None:
            message = "This run held out no facts to fit probabilities on, so it gives only scores"
            warnings.warn(message, stacklevel=2)
            return torch.full_like(scores, torch.nan, dtype=torch.float64)
        rel = as_tail_queries(rel, graph.symmetric, graph.num_relations)
        queries = scores, self.traits(anchor, rel), rel
        if graph.untrained is None:
            return calibration.probability(*queries)
        of_paths = calibration.of_paths().probability(*queries)
        return of_paths.where(graph.untrained[anchor, None], calibration.probability(*queries))

    # Other graphs ############################################################################

    def with_facts(self, facts: Any, verbose: bool = True, **options: Any) -> "LinkRun":
        """Puts the model on its graph with more facts and entities, without training.

        Args:
            facts: The new facts, as data for :func:`pyg_relkg.train`. They may repeat old
                ones, and those that are held out stay so.
            verbose: Whether to say on stderr what is new.
            **options: The options of :func:`pyg_relkg.read_triples`, and ``names`` and
                ``features`` as for :func:`pyg_relkg.train`.

        Returns:
            A run in memory. This run stays as it is.
        """
        annotations, reading = Annotations.among(options)
        grown = with_visible_facts(self.graph, open_graph(facts, **reading))
        graph = annotated(self, grown.graph, annotations)
        if graph.untrained is not None:
            self.recipe.check_new_entities()
            self._check_paths_trained()
        if verbose:
            say(". ".join(filter(None, [graph.origin, growth_note(self, grown)])))
        recipe = link_recipe(graph, self.settings, self.recipe.factory)
        later = LinkRun(recipe, self.settings, self.device)
        inherit_weights(self, later, grown)
        later.calibration, later.history, later.source = self.calibration, self.history, self.source
        return later

    def on(self, data: Any, verbose: bool = True, **options: Any) -> "LinkRun":
        """Puts the model on another graph of the same relations, without training.

        Of a mixture, only the path model goes along, since the embedding knows other entities.

        Args:
            data: The graph, as for :func:`pyg_relkg.train`. Relations and types match by name. If
                it has splits, the model sees its training triples and is evaluated on the others.
            verbose: Whether to say on stderr how the data was read.
            **options: As for :meth:`with_facts`.

        Returns:
            A run in memory, which answers about the other graph's entities.
        """
        model, settings = self.recipe.for_other_graphs(self.model, self.settings)
        self._check_paths_trained()
        annotations, reading = Annotations.among(options)
        graph = annotated(self, aligned(open_graph(data, **reading), self.graph), annotations)
        if not graph.facts.has_relation(self.targets).any():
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
        other.model, other.source = copy.deepcopy(model), data_name(data)
        if not graph.val.has_relation(other.targets).any():
            other.calibration = self.calibration and self.calibration.of_paths()
        return other

    @property
    def stopped_before_paths(self) -> bool:
        """:meta private:"""
        is_update = "update_share" in self.settings  # Its path model came trained.
        return not is_update and bool(self.history) and self.history[-1].get("part", PATHS) != PATHS

    def _check_paths_trained(self) -> None:
        if self.stopped_before_paths:
            raise ValueError(f"This run stopped before its {PATHS} part was trained")

    # Evaluation ##############################################################################

    def evaluate(
        self, split: str = "test", ks: Sequence[int] = (1, 3, 10), filtered: bool = True
    ) -> dict[str, Any]:
        """Returns the metrics over both directions of each triple, and their protocol.

        If the split has false triples, there are also ``accuracy`` and ``auc``.
        """
        return self._summary(self._ranks(split, filtered), split, ks, filtered)

    def _summary(self, ranks: pd.DataFrame, split: str, *options: Any) -> dict[str, Any]:
        summary = self._held_out.summary(ranks, split, *options)
        protocol = summary.pop("protocol")
        return (
            summary
            | verdict_metrics(self.answerer().judge, self._held_out, split)
            | {"protocol": protocol}
        )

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

        Given only a relation, it returns that relation's most probable links.
        ``exclude_known`` leaves out the facts of all splits. A type picks among entities of one
        name or, on the side that is asked for, narrows the answers.
        """
        answerer, known = self.answerer(), self._known(exclude_known)
        if relation is not None and is_given(relation) and not (is_given(head) or is_given(tail)):
            return relation_links(answerer, relation, k, known, head_type, tail_type)
        query = head, relation, tail, head_type, tail_type
        answers = answerer.answer([query], k, known)
        del answers["query"]
        return answers

    def predict_many(
        self,
        queries: Table,
        k: int = 10,
        exclude_known: bool = True,
        encoding: str = "utf-8",
        columns: Columns | None = None,
        skip_unknown: bool = False,
    ) -> pd.DataFrame:
        """Returns :meth:`predict` for each row of a table, with the table's other columns.

        ``query`` counts the rows from 0. An unknown name is an error, unless its row is skipped.
        """
        table = read_table(self.vocabulary, queries, encoding, columns, whole=False)
        return answer_table(self.answerer(), table, k, self._known(exclude_known), skip_unknown)

    def score(
        self,
        triples: Table,
        encoding: str = "utf-8",
        columns: Columns | None = None,
        skip_unknown: bool = False,
    ) -> pd.DataFrame:
        """Returns each row's triple, score and probability, and whether it is a known fact."""
        given = pd.DataFrame(triples, dtype=object) if isinstance(triples, list) else triples
        if isinstance(given, pd.DataFrame) and given.empty:
            return self.answerer().answer([], 1, None).drop(columns="query")
        table = read_table(self.vocabulary, given, encoding, columns, whole=True)
        scores = answer_table(self.answerer(), table, 1, None, skip_unknown)
        rows = scores.pop("query").to_numpy()
        if isinstance(given, pd.DataFrame):
            scores.index = given.index[table.frame.index[rows] - 1]
        return scores

    def explain(
        self,
        head: str,
        relation: str,
        tail: str,
        k: int = 3,
        *,
        head_type: str | None = None,
        tail_type: str | None = None,
    ) -> pd.DataFrame:
        """Returns up to ``k`` paths of known facts from head to tail, the strongest first.

        A row has a ``weight``, the ``path`` as text, and its ``facts`` by name. The weight is the
        path's share of the link's log-odds. If the score rests on no path, a warning says so.
        """
        check_count(k)
        if not all(map(is_given, (head, relation, tail))):
            raise ValueError("Expected a head, a relation and a tail to explain")
        answerer = self.answerer()
        ids, _ = answerer.parse(head, relation, tail, head_type, tail_type)
        link = Triples(*torch.tensor(ids, device=self.device).unsqueeze(1))
        found = None if self.stopped_before_paths else chains(answerer.scorer, self.graph, link, k)
        is_new = self.graph.untrained is not None and self.graph.untrained[ids[::2]].any()
        is_unused = self.recipe.part_weights(self.model).get(PATHS) == 0 and not is_new
        if note := caveat(self.settings.model, found, is_unused):
            warnings.warn(note, stacklevel=2)
        return chain_table(self.graph, found or [])

    def similar(self, entity: str, k: int = 10, *, entity_type: str | None = None) -> pd.DataFrame:
        """Returns the ``k`` entities of the same type with the highest cosine ``similarity``.

        It compares vectors. An entity without one is compared by the facts that it shares.
        """
        check_count(k)
        own = self.vocabulary.entity(entity, entity_type)
        ids, similarity = nearest(self.scorer(), self.graph, own, k, self.device)
        frame = pd.DataFrame(self.vocabulary.describe("entity", ids))
        frame.insert(1, "similarity", similarity.numpy())
        return frame

    def _known(self, exclude_known: bool) -> TripleIndex | None:
        return self.graph.known_on(self.device) if exclude_known else None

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
            results[split] = self._summary(ranks, split)
            for rel, group in ranks.groupby("relation"):
                relations[graph.relations[int(str(rel))]][split] = metrics(group)
            for part, column in zip(parts.values(), blends.columns[1:], strict=True):
                part[split] = metrics(ranks.assign(rank=ranks[column]))
        return results | ({"parts": parts} if parts else {}) | {"relations": relations}

    def complete(self, say: Callable[[str], None]) -> None:
        if len(self.graph.val) == 0 and vars(self).get("calibration") is None:
            self.calibration = rehearse(self.recipe, self.model, self.settings, self.world, say)

    def result_files(self) -> dict[str, Any]:
        own = {} if self.calibration is None else {CALIBRATION: self.calibration.as_json()}
        return super().result_files() | own

    def restore(self, folder: RunFolder) -> None:
        super().restore(folder)
        if (saved := folder.calibration()) is not None:
            self.calibration = Calibration.from_json(saved)

    def write_extras(self, folder: Path) -> None:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            link_report.write(folder / REPORT, self)
