"""A link prediction model that answers by name."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.contexts import own_context
from pyg_relkg._utils.settings import Settings
from pyg_relkg._utils.text import say, warn
from pyg_relkg._utils.torch_internals import weights_checksum, weights_version
from pyg_relkg.answers.discovery import relation_links
from pyg_relkg.answers.predictor import Answer, Predictor
from pyg_relkg.answers.queries import Names, answer_queries
from pyg_relkg.answers.reasons import explain
from pyg_relkg.answers.screening import answer_table, read_table
from pyg_relkg.answers.similarity import similar
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.alignment import aligned, check_known
from pyg_relkg.data.annotation import Annotations
from pyg_relkg.data.change import Change
from pyg_relkg.data.graph import SPLITS
from pyg_relkg.data.io.columns import Columns
from pyg_relkg.data.io.export import write_embeddings
from pyg_relkg.data.io.formats import Table
from pyg_relkg.data.io.summary import listed
from pyg_relkg.data.lag import Lag
from pyg_relkg.data.patterns import categories
from pyg_relkg.data.preparation import relation_ids, with_stand_ins, with_symmetry
from pyg_relkg.evaluation import metrics, metrics_by
from pyg_relkg.evaluation.calibrating import calibrate, with_newcomers
from pyg_relkg.evaluation.calibration import Calibration
from pyg_relkg.evaluation.evidence import BoundModel
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.evaluation.scoring import Blends
from pyg_relkg.evaluation.verdicts import verdict_metrics
from pyg_relkg.nn import Binding, LinkModel
from pyg_relkg.opening import data_name, open_graph
from pyg_relkg.recipes.base import Recipe
from pyg_relkg.recipes.lookup import link_recipe
from pyg_relkg.recipes.moving import moved
from pyg_relkg.recipes.start import Start
from pyg_relkg.runs.base import Run
from pyg_relkg.runs.bindings import Bindings
from pyg_relkg.runs.growing import annotated, applied, read_change
from pyg_relkg.runs.layout import Layout
from pyg_relkg.runs.report import links
from pyg_relkg.runs.store.folder import CALIBRATION, REPORT, RunFolder, lag_files
from pyg_relkg.triples import Triples


class LinkRun(Run):
    """A trained link model, as :func:`pyg_relkg.train` and :func:`pyg_relkg.load` return it."""

    task = "link"
    model: LinkModel

    def __init__(
        self, recipe: Recipe, settings: Settings, device: torch.device, lag: Lag | None = None
    ) -> None:
        super().__init__(recipe, settings, device)
        self.targets = relation_ids(self.graph, settings, "target_relation")
        self.lag, self.layout = lag or Lag(), Layout()
        self._bound: tuple[object, Bindings] | None = None
        self._calibrated: tuple[object, Calibration | None] | None = None

    @own_context()
    def scorer(self) -> Binding:
        """Returns the model on the training graph, which scores ids.

        The graph is encoded once, and again only after the model's weights have changed.
        """
        return self._bindings().scorer

    def predictor(self) -> Predictor:
        """Returns what answers questions for the present weights.

        :meta private:
        """
        bindings = self._bindings()
        return self._predictor(bindings, bindings.for_answers)

    def _predictor(self, bindings: Bindings, model: BoundModel) -> Predictor:
        ranks_relations = self.settings.get("relation_weight") != 0
        return Predictor(model, self._calibration(bindings), self.vocabulary, ranks_relations)

    def _bindings(self) -> Bindings:
        version = weights_version(self.model, self.model.bound_weights())
        if self._bound is None or self._bound[0] != version:
            if self._calibrated and self._calibrated[0] != weights_checksum(self.model):
                self._calibrated = None
            # Of splits that the user gave, no answer may know.
            drawn = [split for split in SPLITS[1:] if f"{split}_ratio" in self.settings]
            self._bound = version, Bindings(self.model, self.held_out, self.lag, drawn)
        return self._bound[1]

    @property
    def held_out(self) -> HeldOut:
        return HeldOut(self.graph, self.targets, self.device, self.world, self.settings.minutes)

    @property
    @own_context()
    def calibration(self) -> Calibration | None:
        """Turns scores into probabilities. It is fitted anew when the weights have changed."""
        return self._calibration(self._bindings())

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        self._calibrated = weights_checksum(self.model), calibration

    def _calibration(self, bindings: Bindings) -> Calibration | None:
        if self._calibrated is None:
            self.calibration = calibrate(*self._to_fit_on(bindings), quick=not self.recipe.trains)
        assert self._calibrated is not None
        return self._calibrated[1]

    def _to_fit_on(self, bindings: Bindings) -> tuple[BoundModel, HeldOut]:
        """A model that has learned none of the facts can hold any of them out."""
        if not self.recipe.trains and len(self.graph.val) == 0:
            graph = with_stand_ins(self.graph, self.settings.seed)
            held_out = HeldOut(graph, (), self.device, minutes=self.settings.minutes)
            bindings = Bindings(self.model, held_out, Lag(), [])
        return bindings.for_measuring, bindings.held_out

    # Other graphs ############################################################################

    @own_context()
    def with_facts(
        self, facts: Any, verbose: bool = True, new_types: bool = False, **options: Any
    ) -> "LinkRun":
        """Puts the model on its graph with more facts, entities and relations, without training.

        Args:
            facts: The new facts, as data for :func:`pyg_relkg.train`. They may repeat old
                ones, and those that are held out stay so. A row marked false retracts a fact.
            verbose: Whether to say on stderr what is new.
            new_types: Whether a relation may join node types that it has not joined so far.
            **options: The options of :func:`pyg_relkg.read_triples`, and ``names`` and
                ``features`` as for :func:`pyg_relkg.train`.

        Returns:
            A run in memory. This run stays as it is.
        """
        annotations, reading = Annotations.among(options)
        more = read_change(self.graph, self.layout, facts, None, reading).added
        assert more is not None
        self._check_relations(more)
        change = Change(more.with_visible(Triples.cat([more.val, more.test])), new_types=new_types)
        return self._after(change, annotations, verbose)

    @own_context()
    def without_facts(self, facts: Any, verbose: bool = True, **options: Any) -> "LinkRun":
        """Puts the model on its graph without some facts, without training.

        An embedding that has learned one of them no longer judges it.

        Args:
            facts: The facts to remove, as data for :func:`pyg_relkg.train`.
            verbose: Whether to say on stderr how many there were.
            **options: The options of :func:`pyg_relkg.read_triples`.

        Returns:
            A run in memory. This run stays as it is.
        """
        change = read_change(self.graph, self.layout, None, facts, options)
        return self._after(change, Annotations(), verbose)

    def _after(self, change: Change, annotations: Annotations, verbose: bool) -> "LinkRun":
        changed = applied(change, self.graph, annotations)
        graph, lag = changed.graph, self.lag.after(self.graph, changed)
        if self.recipe.trains:
            check_known("node type", list(graph.entities), list(self.graph.entities))
        if len(lag.untrained) > 0 and not self.model.reads_new_facts:
            raise ValueError(
                f"{self.recipe.name} has no vector for an entity that it was not trained on. Give "
                "it one with `relkg update`, or train --model paths or a mixture such as "
                "paths+complex"
            )
        if len(lag.untrained) > 0:
            self.check_trained()
        if verbose:
            say(changed.summary)
        recipe = link_recipe(graph, self.settings, self.recipe.factory, lag)
        later = LinkRun(recipe, self.settings, self.device, lag)
        Start(self.model, self.graph, graph, changed.node, lag).load(later.model)
        if self.calibration and len(lag.untrained) > 0 and not self.recipe.trains:
            self.calibration = with_newcomers(self.calibration, *self._to_fit_on(self._bindings()))
        if calibration := self.calibration:
            later.calibration = calibration.with_relations(graph.num_relations)
        elif self.recipe.trains:  # Without training, the new facts may suffice to fit one.
            later.calibration = None
        later.history, later.source, later.layout = self.history, self.source, self.layout
        return later

    @own_context()
    def on(self, data: Any, verbose: bool = True, **options: Any) -> "LinkRun":
        """Puts the model on another graph, without training.

        Of a mixture, only the path model goes along, since the embedding knows other entities.
        Unless that ranks some of the other graph's training facts clearly better than the
        pretrained model does, the pretrained model answers.

        Args:
            data: The graph, as for :func:`pyg_relkg.train`. Relations and types match by name. If
                it has splits, the model sees its training triples and is evaluated on the others.
            verbose: Whether to say on stderr how the data was read.
            **options: As for :meth:`with_facts`.

        Returns:
            A run in memory, which answers about the other graph's entities.
        """
        model, settings = self.recipe.for_other_graphs(self.model, self.settings)
        self.check_trained()
        annotations, reading = Annotations.among(options)
        graph = open_graph(data, **reading)
        self._check_relations(graph)
        if self.recipe.trains:
            graph = annotated(self.graph, aligned(graph, self.graph), annotations)
            if missing := self.graph.features.keys() - graph.features.keys():
                raise ValueError(
                    f"Expected features for the node types {sorted(missing)}, as in training"
                )
        else:
            both_ways = tuple(name for name in settings.symmetric if name in graph.relations)
            settings = settings.replace(symmetric=both_ways)
            graph = with_symmetry(annotations.added_to(graph), settings)
        recipe, settings, model = moved(model, settings, self.graph, graph)
        if verbose and graph.origin:
            say(graph.origin)
        if verbose and settings.model != self.settings.model:
            say(f"On this graph, {settings.model} answers in place of {self.settings.model}")
        other = LinkRun(recipe, settings, self.device)
        other.model, other.source = model, data_name(data)
        if recipe.trains and not graph.val.has_relation(other.targets).any():
            own = self.calibration and self.calibration.of_paths()
            other.calibration = own and own.with_relations(graph.num_relations)
        return other

    def _check_relations(self, graph: KnowledgeGraph) -> None:
        if not self.model.reads_new_relations:
            check_known("relation", graph.relations, self.graph.relations)
        elif self.recipe.trains and (new := set(graph.relations) - set(self.graph.relations)):
            warn(f"Relations that the run was not trained on: {listed(sorted(new))}")

    def check_trained(self) -> None:
        """:meta private:"""
        if not self.model.is_trained:
            raise ValueError("This run stopped before its paths part was trained")

    # Evaluation ##############################################################################

    @own_context()
    def evaluate(
        self, split: str = "test", ks: Sequence[int] = (1, 3, 10), filtered: bool = True
    ) -> dict[str, Any]:
        """Returns the metrics over both directions of each triple, and their protocol.

        If the split has false triples, there are also ``accuracy`` and ``auc``.
        """
        return self._summary(self._ranks(split, filtered), split, ks, filtered)

    def _summary(self, ranks: pd.DataFrame, split: str, *options: Any) -> dict[str, Any]:
        summary = self.held_out.summary(ranks, split, *options)
        protocol = summary.pop("protocol")

        def merit(triples: Triples) -> Tensor:
            bindings = self._bindings()
            return self._predictor(bindings, bindings.for_measuring).judge(triples).merit

        return summary | verdict_metrics(merit, self.held_out, split) | {"protocol": protocol}

    def evaluate_by(
        self, by: str, split: str = "test", ks: Sequence[int] = (1, 3, 10), filtered: bool = True
    ) -> pd.DataFrame:
        """Returns a row of metrics for each ``"side"``, ``"relation"`` or ``"category"``."""
        if by not in ("side", "relation", "category"):
            raise ValueError(f"Expected 'by' to be side, relation or category (got {by!r})")
        return metrics_by(self.ranks(split, filtered), by, ks)

    @own_context()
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
        return self.held_out.rank(self.scorer(), split, filtered)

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
        """Returns the ``k`` most probable values for the head, relation or tail that is left out.

        Given only a relation, it returns that relation's most probable links.
        ``exclude_known`` leaves out the facts of all splits. A type picks among entities of one
        name or, on the side that is asked for, narrows the answers.
        """
        query = Names.of_one(head, relation, tail, head_type, tail_type)
        if query.relation[0] and not (query.head[0] or query.tail[0]):
            return self._ask(relation_links, relation, k, exclude_known, head_type, tail_type)
        return self._ask(answer_queries, query, k, exclude_known)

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
        return self._ask(answer_table, table, k, exclude_known, skip_unknown)

    def score(
        self,
        triples: Table,
        encoding: str = "utf-8",
        columns: Columns | None = None,
        skip_unknown: bool = False,
    ) -> pd.DataFrame:
        """Returns each row's triple, score and probability, and whether the data has it.

        A fact is judged as if the graph lacked it.
        """
        given = pd.DataFrame(triples, dtype=object) if isinstance(triples, list) else triples
        if isinstance(given, pd.DataFrame) and given.empty:
            return self._ask(answer_queries, Names(), 1, False)
        table = read_table(self.vocabulary, given, encoding, columns, whole=True)
        scores = self._ask(answer_table, table, 1, False, skip_unknown)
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
        path's share of the path model's log-odds. If the score rests on no path, a warning says so.
        """
        return self._ask(explain, Names.of_one(head, relation, tail, head_type, tail_type), k)

    def similar(self, entity: str, k: int = 10, *, entity_type: str | None = None) -> pd.DataFrame:
        """Returns the ``k`` entities of the same type with the highest cosine ``similarity``.

        It compares vectors. An entity without one is compared by the facts that it shares.
        """
        return self._ask(similar, entity, entity_type, k)

    def _ask(self, question: Callable[..., Answer], *arguments: Any) -> pd.DataFrame:
        with own_context():
            table, notes = question(self.predictor(), *arguments)
        for note in notes:
            warn(note)
        return table

    # Embeddings ##############################################################################

    @own_context()
    def embeddings(self) -> Tensor:
        """Returns the scored vectors, in the order of ``graph.names``, real parts first."""
        with torch.no_grad():
            ids = torch.arange(self.graph.num_nodes, device=self.device)
            return self._checked(self.scorer().entity_vectors(ids))

    @own_context()
    def export(self, path: str | Path, relations: bool = False, overwrite: bool = False) -> None:
        """Writes the entities' or the relations' vectors with their names."""
        if relations:
            names = {"relation": np.array(self.graph.relations, dtype=object)}
            vectors = self._checked(self.scorer().relation_vectors())
        else:
            names = self.vocabulary.describe("entity", torch.arange(self.graph.num_nodes))
            vectors = self.embeddings()
        write_embeddings(path, names, vectors.numpy(), overwrite)

    def _checked(self, vectors: Tensor | None) -> Tensor:
        if vectors is None:
            raise ValueError(
                f"The model {self.settings.model} has no vectors. For those, "
                "train an embedding model or a mixture"
            )
        return vectors.detach().cpu()

    # For the job #############################################################################

    def measure(self) -> dict[str, Any]:
        graph, held_out, results = self.graph, self.held_out, {}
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

    def about(self) -> dict[str, Any]:
        own = {"layout": asdict(self.layout), "first_sizes": self.graph.first_sizes}
        return super().about() | own

    def data_files(self) -> dict[str, bytes]:
        return super().data_files() | lag_files(self.lag)

    def result_files(self) -> dict[str, Any]:
        own = {} if self.calibration is None else {CALIBRATION: self.calibration.as_json()}
        return super().result_files() | own

    def restore(self, folder: RunFolder) -> None:
        super().restore(folder)
        self.layout = Layout(**folder.manifest().get("layout", {}))
        # Format 3 was fitted on one end of each link. It serves only where no fit can replace it.
        is_outdated = folder.manifest()["format"] < 4 and len(self.graph.val) > 0
        if not is_outdated and (saved := folder.calibration()) is not None:
            self.calibration = Calibration.from_json(saved)

    def write_extras(self, folder: Path) -> None:
        links.write(folder / REPORT, self, self.predictor(), self.targets, self.held_out.most)
