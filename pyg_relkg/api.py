"""``train``, ``classify``, ``load`` and ``inspect``."""

import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch

from pyg_relkg.build import Factory, link_model, pick_device
from pyg_relkg.classifier_run import ClassifierRun, Examples, split_examples
from pyg_relkg.config import CUSTOM, ClassifySettings, LinkSettings, Settings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.io.columns import Columns
from pyg_relkg.data.io.formats import Table
from pyg_relkg.data.io.labels import read_labels
from pyg_relkg.distributed import ALONE, World
from pyg_relkg.inspection import describe
from pyg_relkg.jobs import Job
from pyg_relkg.link_run import LinkRun
from pyg_relkg.memory import Need, classifier_need, free_bytes, link_need
from pyg_relkg.preparation import open_graph, split_ratios, with_splits, with_supervision
from pyg_relkg.presets import resolve, resolve_classifier, with_sampling
from pyg_relkg.resuming import saved_graph
from pyg_relkg.split_notes import split_notes
from pyg_relkg.storage import RunFolder
from pyg_relkg.text import note_lookalikes, say
from pyg_relkg.training import seeded
from pyg_relkg.vocabulary import Vocabulary

READ_OPTIONS = ("columns", "header", "sep", "encoding", "sheet")
S = TypeVar("S", bound=Settings)


def train(
    data: Any,
    model: str | Factory | None = None,
    out: str | Path | None = None,
    *,
    config: str | Path | None = None,
    names: Table | dict[str, str] | None = None,
    name_columns: Columns | None = None,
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
        model: A model's name, or a function of ``(num_nodes, num_relations)`` that makes a
            ``ScoringHead`` or a ``LinkPredictor``. (default: chosen from the graph)
        out: The run folder. Without one, the run stays in memory.
        config: A TOML file of settings, or ``"textbook"`` for the R-GCN paper's recipe.
        names: A table of id and label, to make answers readable.
        name_columns: Its entity and label columns, if their names do not tell.
        resume: Go on with the run in ``out``, or start it if it is missing.
        overwrite: Replace the run in ``out``.
        verbose: Whether to report choices and progress on stderr.
        distributed: Whether the processes of a ``torchrun`` job train one model together.
        **options: Settings, which override ``config``, and the options of :func:`read_triples`.
    """
    job = Job(out, resume, overwrite, verbose, World.join() if distributed else ALONE)
    reading = _reading(options)
    factory = model if callable(model) else None
    options["model"] = CUSTOM if factory else model
    given = job.given(LinkRun.task, LinkSettings, config, options)
    device = pick_device(given.get("device", "auto"), job.world)
    whole = _named(open_graph(data, **reading), names, name_columns, reading)
    given = split_ratios(whole, given) | given
    graph = saved_graph(job, whole) or with_splits(whole, given)
    sizes = graph.num_nodes, graph.num_relations, len(graph.train)
    settings = resolve(given, *sizes, has_features=bool(graph.features))
    sampled = resolve(with_sampling(given, "link"), *sizes, has_features=bool(graph.features))
    if not settings.model.startswith("rgcn-"):
        sampled = settings
    settings = _fitting(settings, sampled, partial(link_need, graph=graph), device, job)
    graph = with_supervision(graph, settings)
    with seeded(settings.seed, 0, device):
        run = LinkRun(graph, settings, link_model(settings, graph, factory).to(device))

    if whole.origin:
        job.say(whole.origin)
    job.say(
        f"{graph.num_nodes:,} entities, {graph.num_relations:,} relations; {len(graph.train):,} "
        f"training, {len(graph.val):,} validation and {len(graph.test):,} test triples"
    )
    if job.verbose:
        for note in split_notes(whole, graph, settings):
            job.say(note)
    chosen = {name for name, value in options.items() if value is not None}
    if unused := sorted(settings.unused() & chosen):
        warnings.warn(f"{settings.model} does not use {', '.join(unused)}", stacklevel=2)
    if graph.features and len(run.model.features) == 0:
        job.say("The node features are not used: only the rgcn-* models read them")
    job.say(
        f"Training {settings.model} on {_place(device, job)}: "
        f"width {run.model.head.entity_channels}, {settings.loss} loss, "
        f"batches of {settings.batch_size:,}, up to {settings.epochs} epochs"
    )
    return job.execute(run)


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
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    distributed: bool = True,
    **options: Any,
) -> ClassifierRun:
    """Trains R-GCN to give entities their labels.

    Args:
        data: The graph, as for :func:`train`. The triples of all its splits are used.
        labels: A table of entity and label.
        test: Labels to test on. (default: a share of each class in ``labels``)
        label_columns: The entity and label columns of both tables, if their names do not tell.

    See :func:`train` for the other arguments.
    """
    job = Job(out, resume, overwrite, verbose, World.join() if distributed else ALONE)
    reading = _reading(options)
    given = job.given(ClassifierRun.task, ClassifySettings, config, options)
    device = pick_device(given.get("device", "auto"), job.world)
    graph = _named(open_graph(data, **reading), names, name_columns, reading)
    settings = resolve_classifier(given, graph.num_relations)
    encoding = reading.get("encoding", "utf-8")
    tables = [
        read_labels(t, graph.names, encoding, True, label_columns)
        for t in (labels, test)
        if t is not None
    ]
    examples = _examples(graph, [table.frame for table in tables], settings)
    sampled = resolve_classifier(with_sampling(given, "classify"), graph.num_relations)
    need_of = partial(classifier_need, graph=graph, examples=examples["train"])
    settings = _fitting(settings, sampled, need_of, device, job)
    with seeded(settings.seed, 0, device):
        run = ClassifierRun(graph, settings, examples, device)
    for line in filter(None, [graph.origin, *(table.origin for table in tables)]):
        job.say(line)
    job.say(
        f"Training R-GCN on {_place(device, job)}: {len(run.classes)} classes, "
        f"{len(examples['train']):,} training and {len(examples['test']):,} test labels, "
        f"{settings.epochs} epochs"
    )
    return job.execute(run)


def load(path: str | Path, device: str = "cpu", model: Factory | None = None) -> Any:
    """Opens a run folder, as a ``LinkRun`` or a ``ClassifierRun``.

    ``model`` is needed for a run that was trained with a factory of the user's own.
    """
    folder, place = RunFolder(path), pick_device(device)
    manifest, (graph, extra) = folder.manifest(), folder.graph()
    run: LinkRun | ClassifierRun
    with seeded(0, 0, place):  # The weights drawn here are replaced; the caller's draws go on.
        if manifest["task"] == ClassifierRun.task:
            chosen = ClassifySettings(**ClassifySettings.checked(manifest["settings"]))
            run = ClassifierRun(graph, chosen, extra["examples"], place)
        else:
            settings = LinkSettings(**LinkSettings.checked(manifest["settings"]))
            run = LinkRun(graph, settings, link_model(settings, graph, model).to(place))
    run.restore(folder)
    if not manifest["finished"]:
        warnings.warn(f"{path} is unfinished: these are its best weights so far", stacklevel=2)
    return run


def inspect(data: Any, verbose: bool = True, **options: Any) -> dict[str, Any]:
    """Counts, degrees, relation patterns, give-aways in the test set, and heads that suit."""
    graph = open_graph(data, **options)
    if verbose and graph.origin:
        say(graph.origin)
    return describe(graph)


def _fitting(
    settings: S,
    sampled: S,
    need_of: Callable[[S], Need],
    device: torch.device,
    job: Job,
) -> S:
    """Settings that fit in memory. Unless the user chose, R-GCN samples where it has to."""
    free, whole = free_bytes(device, job.world), need_of(settings)
    if whole.fits(free) or sampled == settings:
        whole.check(free, device)
        return settings
    need_of(sampled).check(free, device)
    changed = {k: v for k, v in asdict(sampled).items() if v != getattr(settings, k)}
    job.say(
        f"Training would need about {4 * whole.floats / 1e9:,.1f} GB, and {free / 1e9:,.1f} are "
        "free: sampling neighbours, with "
        + " ".join(f"--{name.replace('_', '-')} {value}" for name, value in changed.items())
    )
    return sampled


def _place(device: torch.device, job: Job) -> str:
    return f"{device.type} in {job.world.size} processes" if job.world.size > 1 else str(device)


def _reading(options: dict[str, Any]) -> dict[str, Any]:
    """Takes the reader's options out of ``options``."""
    taken = {key: options.pop(key, None) for key in READ_OPTIONS}
    return {key: value for key, value in taken.items() if value is not None}


def _named(
    graph: KnowledgeGraph, names: Any, columns: Columns | None, reading: dict[str, Any]
) -> KnowledgeGraph:
    note_lookalikes("relations", graph.relations)
    for entities in graph.entities.values():
        note_lookalikes("entities", entities)
    if names is None:
        return graph
    table = read_labels(names, graph.names, reading.get("encoding", "utf-8"), False, columns)
    origin = ". ".join(filter(None, [graph.origin, table.origin]))
    return replace(graph, labels=Vocabulary(graph).labels_by_id(table.frame), origin=origin)


def _examples(
    graph: KnowledgeGraph, tables: list[pd.DataFrame], settings: ClassifySettings
) -> Examples:
    vocabulary = Vocabulary(graph)
    splits: Examples = {"train": [], "val": [], "test": []}
    for table, split in zip(tables, ["train", "test"], strict=False):
        for row in table.to_dict("records"):
            entity = vocabulary.entity(row["entity"], row.get("type"))
            splits[row.get("split", split) if split == "train" else split].append(
                (entity, row["label"])
            )
    train, val, held = map(sorted, splits.values())
    if both := sorted(dict(train).keys() & dict(held).keys()):
        raise ValueError(
            f"Expected different entities in the training and the test labels (got {len(both):,} "
            f"in both, such as {graph.names[both[0]]!r})"
        )
    if len({label for _, label in train}) < 2:
        raise ValueError(
            f"Expected at least two classes (got {sorted({label for _, label in train})})"
        )
    note_lookalikes("classes", sorted({label for _, label in train + held}))
    if unseen := sorted({label for _, label in held} - {label for _, label in train}):
        warnings.warn(f"No training label is {unseen[:5]}: those tests must fail", stacklevel=3)
    if settings.all_facts:
        return {"train": sorted(train + val + held), "test": []}
    examples = (
        {"train": train, "test": held}
        if held
        else split_examples(train, settings.test_ratio, settings.seed)
    )
    return examples | ({"val": val} if val else {})
