"""The verbs that train: ``train``, ``update`` and ``classify``."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyg_relkg._utils.contexts import own_context
from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg._utils.progress import is_reporting, reporting, tell
from pyg_relkg._utils.settings import settings_of
from pyg_relkg._utils.text import note_lookalikes, warn
from pyg_relkg.api.loading import load
from pyg_relkg.config.defaults import section
from pyg_relkg.config.models import CUSTOM
from pyg_relkg.config.settings import RATIOS, Updating
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.annotation import Annotations
from pyg_relkg.data.examples import all_for_training, given_examples, with_test_examples
from pyg_relkg.data.io.columns import Columns
from pyg_relkg.data.io.facts import ReadOptions
from pyg_relkg.data.io.formats import Table
from pyg_relkg.data.io.labels import read_labels
from pyg_relkg.data.lag import Lag
from pyg_relkg.data.preparation import split_ratios, with_splits
from pyg_relkg.data.split_notes import split_notes
from pyg_relkg.opening import data_name, open_graph
from pyg_relkg.recipes.classifier import ClassifierRecipe
from pyg_relkg.recipes.lookup import Factory, as_factory, link_recipe, rehearsal_recipe
from pyg_relkg.recipes.resolving import given_settings, update_settings
from pyg_relkg.recipes.start import Start, update_defaults
from pyg_relkg.runs.classifier_run import ClassifierRun
from pyg_relkg.runs.course import Turn, link_turns
from pyg_relkg.runs.growing import applied, read_change
from pyg_relkg.runs.job import Job
from pyg_relkg.runs.layout import Layout
from pyg_relkg.runs.link_run import LinkRun
from pyg_relkg.runs.resuming import saved_graph
from pyg_relkg.training.trainer import Callback

SMALL_REACH = 0.1
"""An update that reaches the old weights less keeps their probabilities."""


def train(
    data: Any,
    model: str | Factory | None = None,
    out: str | Path | None = None,
    *,
    config: str | Path | None = None,
    names: Table | dict[str, str] | None = None,
    name_columns: Columns | None = None,
    features: Table | None = None,
    feature_columns: Columns | None = None,
    callback: Callback | None = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    distributed: bool = True,
    **options: Any,
) -> LinkRun:
    """Trains a link prediction model, and evaluates it on the held-out triples.

    Args:
        data: A data set's name, a (train, val, test) tuple, or anything that
            :func:`read_triples` takes. Data without splits is split.
        model: A model's name; or a function of ``(num_nodes, num_relations)`` that makes a
            ``ScoringHead`` or a ``LinkPredictor``, which may be named as
            ``"package.module:function"``. (default: chosen from the graph)
        out: The run folder. Without one, the run stays in memory.
        config: A TOML file of settings, ``"long"`` for a longer run of the path model, or
            ``"textbook"`` for the R-GCN paper's recipe.
        names: A table of id and label, to make answers readable.
        name_columns: Its entity and label columns, if their names do not tell.
        features: A table with a row of numbers for each entity.
        feature_columns: Its entity and type columns, if their names do not tell.
        callback: Called with the epoch's record after each validation. If it returns ``True``,
            training stops, and the run keeps its best weights so far.
        resume: Go on with the run in ``out``, or start it if it is missing.
        overwrite: Replace the run in ``out``.
        verbose: Whether to report choices and progress on stderr.
        distributed: Whether the processes of a ``torchrun`` job train one model together.
        **options: Settings, which override ``config``, and the options of :func:`read_triples`.

    Returns:
        The trained run.
    """
    reading, settings = reading_and_settings(options)
    factory = as_factory(model)
    given = given_settings("link", config, settings | {"model": None if factory else model})
    given |= {"model": CUSTOM} if factory else {}
    if of_update := sorted(given.keys() & settings_of(Updating)):
        raise ValueError(f"'{of_update[0]}' is a setting of update, and not of train")
    with _working(verbose, distributed) as world:
        job = Job("link", given, out, resume, overwrite, world)

        tables = Annotations(names, name_columns, features, feature_columns, _encoding(reading))
        whole = tables.added_to(read_data(data, reading))
        graph = saved_graph(job, whole) or with_splits(whole, job.values)
        recipe = link_recipe(graph, job.values, factory)
        rehearsal = rehearsal_recipe(recipe, job.values)
        chosen = job.settings(rehearsal or recipe, split_ratios(whole, job.values))
        if rehearsal is not None and job.saved is None and recipe.trains:
            lag = Lag(added=rehearsal.graph.val)
            chosen = chosen.replace(**update_defaults(rehearsal.graph, graph, lag))
        run = LinkRun(recipe, chosen, job.device)
        run.source, run.layout = data_name(data), Layout.of(whole, reading)

        tell(whole.origin)
        for note in split_notes(whole, graph, job.values) if is_reporting() else ():
            tell(note)
        if callback is not None and len(graph.val) == 0:
            warn("Without a validation split, the callback is never called")
        return job.execute(run, link_turns(run, rehearsal), callback)


def update(
    run: LinkRun | str | Path,
    data: Any = None,
    out: str | Path | None = None,
    *,
    remove: Any = None,
    replace: bool = False,
    new_types: bool = False,
    model: str | Factory | None = None,
    callback: Callback | None = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    distributed: bool = True,
    **options: Any,
) -> LinkRun:
    """Goes on training a run on changed facts, for a short time. The old run stays as it is.

    Its validation and test facts stay held out. See :func:`train` for the other arguments.

    Args:
        run: The run, or its folder.
        data: All facts, or only the new ones. A row marked false retracts a fact.
        out: The folder of the new run.
        remove: Facts to remove, which the model then forgets.
        replace: Whether ``data`` is the whole graph now, so that all that it lacks is removed.
        new_types: Whether a relation may join node types that it has not joined so far.
        model: For a model of your own in a folder, the function that :func:`train` was given.
        **options: The options of :func:`read_triples`, ``names`` and ``features``, and settings
            such as ``epochs`` and ``all_facts``. The other settings are the old run's.

    Returns:
        The new run.
    """
    old = load(run, model=model) if isinstance(run, str | os.PathLike) else run
    if not isinstance(old, LinkRun):
        raise ValueError("Only a link prediction run can be updated. Train a classifier anew")
    if out is not None and old.path and Path(out).expanduser().resolve() == old.path.resolve():
        raise ValueError(f"An update goes into a new folder, and {out} is the old run's")
    if not old.recipe.trains:
        raise ValueError(
            "The pretrained model has nothing to update. Give it new facts with --facts, or in "
            "Python with with_facts(), or train a model on all facts"
        )
    old.check_trained()
    annotations, options = Annotations.among(options)
    reading, settings = reading_and_settings(options)
    given = given_settings("link", None, settings)
    is_behind = len(old.lag.added) + len(old.lag.removed) > 0
    has_tables = annotations.names is not None or annotations.features is not None
    if data is None and (replace or not (remove is not None or given or is_behind or has_tables)):
        raise ValueError("Expected DATA with new facts, or --remove with facts to remove")

    with _working(verbose, distributed) as world:
        change = read_change(old.graph, old.layout, data, remove, reading)
        change = dataclasses.replace(change, replaces=replace, new_types=new_types)
        changed = applied(change, old.graph, annotations)
        if change.added is not None:
            _note_lookalikes(change.added)
        if given.get("all_facts", old.settings.all_facts):
            changed = changed._replace(graph=with_splits(changed.graph, {"all_facts": True}))
        graph, lag = changed.graph, old.lag.after(old.graph, changed)
        given = update_settings(old.settings, update_defaults(old.graph, graph, lag), given)
        job = Job("link", given, out, resume, overwrite, world)
        recipe = link_recipe(graph, job.values, old.recipe.factory)
        chosen = job.settings(recipe, {name: given[name] for name in RATIOS if name in given})
        new = LinkRun(recipe, chosen, job.device, lag.caught_up())
        new.source = " and ".join(dict.fromkeys(filter(None, [old.source, data_name(data)])))
        new.layout = old.layout

        keeps_mix = chosen.get("mix_weight") == old.settings.get("mix_weight")
        moves_little = chosen.get("update_reach", 1) < SMALL_REACH
        # A new relation takes a share of what the path model gave the others.
        moves_little &= graph.num_relations == old.graph.num_relations
        moves_little &= not changed.is_split_alike
        cannot_refit = len(graph.val) == 0
        calibration = old.calibration if keeps_mix and (cannot_refit or moves_little) else None
        rehearsal = rehearsal_recipe(recipe, chosen) if calibration is None else None
        start = Start(old.model, old.graph, graph, changed.node, lag)
        tell(changed.summary)
        return job.execute(new, link_turns(new, rehearsal, start, calibration), callback)


def classify(
    data: Any,
    labels: Table | dict[str, str],
    test: Table | dict[str, str] | None = None,
    out: str | Path | None = None,
    *,
    label_columns: Columns | None = None,
    config: str | Path | None = None,
    names: Table | dict[str, str] | None = None,
    name_columns: Columns | None = None,
    features: Table | None = None,
    feature_columns: Columns | None = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    distributed: bool = True,
    **options: Any,
) -> ClassifierRun:
    """Trains R-GCN to give entities their labels. See :func:`train` for the other arguments.

    Args:
        data: The graph, as for :func:`train`. The triples of all its splits are used.
        labels: A table of entity and label.
        test: Labels to test on. (default: a share of each class in ``labels``)
        label_columns: The entity and label columns of both tables, if their names do not tell.

    Returns:
        The trained run.
    """
    reading, settings = reading_and_settings(options)
    given = given_settings("classify", config, settings)
    with _working(verbose, distributed) as world:
        job = Job("classify", given, out, resume, overwrite, world)

        encoding = _encoding(reading)
        annotations = Annotations(names, name_columns, features, feature_columns, encoding)
        graph = annotations.added_to(read_data(data, reading))
        sources = [labels] if test is None else [labels, test]
        tables = [read_labels(each, graph.names, encoding, True, label_columns) for each in sources]
        examples, ratios = given_examples(graph, *(table.frame for table in tables)), {}
        if job.values["all_facts"]:
            examples = all_for_training(examples)
        elif not examples["test"]:
            ratios = {"test_ratio": (section("classify-split") | job.values)["test_ratio"]}
            examples = with_test_examples(examples, ratios["test_ratio"], job.values["seed"])
        recipe = ClassifierRecipe(graph, examples, job.world)
        run = ClassifierRun(recipe, job.settings(recipe, ratios), job.device)
        run.source = data_name(data)

        for note in graph.origin, *(table.origin for table in tables):
            tell(note)
        return job.execute(run, [Turn(run, run.settings)])


@contextmanager
def _working(verbose: bool, distributed: bool) -> Iterator[World]:
    world = World.join() if distributed else ALONE
    with own_context(), reporting(verbose and world.rank == 0, "Reading and setting up"):
        yield world


def reading_and_settings(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    names = {entry.name for entry in dataclasses.fields(ReadOptions)}
    reading = {name: options[name] for name in names if options.get(name) is not None}
    return reading, {name: value for name, value in options.items() if name not in names}


def _encoding(reading: dict[str, Any]) -> str:
    return ReadOptions(**reading).encoding


def read_data(data: Any, reading: dict[str, Any]) -> KnowledgeGraph:
    graph = open_graph(data, **reading)
    _note_lookalikes(graph)
    return graph


def _note_lookalikes(graph: KnowledgeGraph) -> None:
    note_lookalikes("relations", graph.relations)
    for entities in graph.entities.values():
        note_lookalikes("entities", entities)
