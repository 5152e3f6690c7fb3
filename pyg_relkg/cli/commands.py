"""Each command: one call of the library, and its printing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyg_relkg as relkg
from pyg_relkg._utils.devices import pick_device
from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.files import TABLE_SUFFIXES, output_path, write_table
from pyg_relkg._utils.text import say
from pyg_relkg.cli.demo import demo as demo
from pyg_relkg.cli.printing import show_description, show_metrics, show_table
from pyg_relkg.runs.store.folder import RunFolder

if TYPE_CHECKING:
    from pyg_relkg.runs.base import Run

OF_DATA = "header", "sep", "sheet", "names", "name_columns", "symmetric"
"""The options that a verb reads only when it gets data in place of a run."""


def train(data: str, as_json: bool = False, **options: Any) -> None:
    with _folder(data, options.get("model"), options):
        _show_result(relkg.train(data, **options), as_json)


def update(run: str, data: str | None = None, as_json: bool = False, **options: Any) -> None:
    with _folder(run, "updated", options):
        _show_result(relkg.update(run, data, **options), as_json)


def compare(data: str, models: list[str], as_json: bool = False, **options: Any) -> None:
    with _folder(data, "compare", options):
        show_table(relkg.compare(data, models, **options), as_json)
    say(f"The runs are in {options['out']}")


def classify(data: str, labels: str, as_json: bool = False, **options: Any) -> None:
    with _folder(data, "classify", options):
        run = relkg.classify(data, labels, **options)
    say(f"The unlabelled entities' labels are in {Path(run.path or '', 'predictions.csv')}")
    _show_result(run, as_json)


@contextmanager
def _folder(data: str, model: str | None, options: dict[str, Any]) -> Iterator[None]:
    """Adds a new folder to ``options`` that have none, and says after Ctrl-C how to go on."""
    if "out" not in options and not options.get("resume"):
        words = Path(data).resolve().name.split(".")[0], model and model.split(":")[-1]
        stem = "-".join(filter(None, words))
        paths = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in count(1))
        options["out"] = next(path for path in paths if not path.exists())
    try:
        yield
    except KeyboardInterrupt:
        without = ", and without --overwrite" * options.get("overwrite", False)
        say(f"To go on, repeat the command with --out {options.get('out')} --resume{without}")
        raise


def _show_result(run: "Run", as_json: bool) -> None:
    split = next((name for name in ("test", "val") if name in run.metrics), None)
    for name, part in run.metrics.get("parts", {}).items():
        alone = f", and alone an MRR of {part[split]['mrr']:.4f}" if split else ""
        say(f"{name} has the weight {part['weight']:g}{alone}")
    nothing = "Nothing was held out, so there are no metrics"
    say(f"Metrics on the {split} split:" if split else nothing)
    show_metrics({**run.metrics.get(split or "", {}), "run": str(run.path)}, as_json)


def evaluate(
    run: str,
    device: str = "cpu",
    model: str | None = None,
    graph: str | None = None,
    features: str | None = None,
    split: str = "test",
    by: str | None = None,
    hits: Sequence[int] = (1, 3, 10),
    raw: bool = False,
    ranks: str | None = None,
    overwrite: bool = False,
    as_json: bool = False,
    **reading: Any,
) -> None:
    world = World.join()
    of_graph, of_data = (reading, {}) if graph and _is_run(run) else ({}, reading)
    if "symmetric" in of_graph:
        raise ValueError("A run keeps its own --symmetric relations on another graph")
    opened = _run_or_data(run, str(pick_device(device, world)), model, of_data)
    if isinstance(opened, relkg.ClassifierRun):
        if by or raw or ranks or graph:
            raise ValueError(
                f"{run} is a classifier: --by, --raw, --ranks and --graph are for links"
            )
        return show_metrics(opened.evaluate(split), as_json)
    if features is not None and graph is None:
        raise ValueError("Expected --features to come with --graph")
    if graph is not None:
        opened = opened.on(graph, features=features, **of_graph)
        if not opened.graph.is_split:
            raise ValueError(f"Expected {graph} to have train and test splits (got only facts)")
    opened.world = world
    if ranks is not None:
        path = world.broadcast(partial(output_path, ranks, TABLE_SUFFIXES, overwrite))
        world.broadcast(partial(write_table, opened.ranks(split, not raw), path))
    if by is not None:
        return show_table(opened.evaluate_by(by, split, hits, not raw).reset_index(), as_json)
    return show_metrics(opened.evaluate(split, hits, not raw), as_json)


def predict(
    run: str,
    k: int = 10,
    include_known: bool = False,
    queries: str | None = None,
    skip_unknown: bool = False,
    entity: list[str] | None = None,
    out: str | None = None,
    overwrite: bool = False,
    as_json: bool = False,
    **options: Any,
) -> None:
    path = None if out is None else output_path(out, TABLE_SUFFIXES, overwrite)
    encoding = options.get("encoding", "utf-8")
    columns = options.pop("query_columns", None)
    if queries and columns is None and _is_run(run):
        columns = options.pop("columns", None)
    opened, query = _open(run, **options)
    if isinstance(opened, relkg.ClassifierRun):
        if query or queries:
            raise ValueError(f"{run} is a classifier: ask with --entity, or for all with nothing")
        answers = opened.predict(entity)
    elif entity or (queries and query):
        raise ValueError("Expected either --queries, or some of --head, --relation and --tail")
    elif queries:
        answers = opened.predict_many(
            queries, k, not include_known, encoding, columns, skip_unknown
        )
    else:
        answers = opened.predict(k=k, exclude_known=not include_known, **query)
    if path is None:
        return show_table(answers, as_json)
    write_table(answers, path)
    return say(f"Wrote {len(answers):,} rows to {path}")


def explain(run: str, as_json: bool = False, **options: Any) -> None:
    opened, link = _open(run, **options)
    paths = _for_links(opened).explain(**link)
    show_table(paths[["facts", "weight"] if as_json else ["weight", "path"]], as_json)


def similar(run: str, as_json: bool = False, **options: Any) -> None:
    opened, query = _open(run, **options)
    show_table(_for_links(opened).similar(**query), as_json)


def _open(
    run: str,
    device: str = "cpu",
    model: str | None = None,
    facts: str | None = None,
    columns: str | None = None,
    features: str | None = None,
    feature_columns: str | None = None,
    encoding: str | None = None,
    new_types: bool = False,
    **others: Any,
) -> tuple["relkg.LinkRun | relkg.ClassifierRun", dict[str, Any]]:
    """The run with the facts of ``--facts``, and the options that are left."""
    if facts is None and features:
        raise ValueError("Expected --features to come with --facts")
    reading = {"columns": columns, "encoding": encoding}
    of_data = {name: others.pop(name) for name in OF_DATA if name in others}
    if not _is_run(run):
        of_data, reading = of_data | reading, {}
    opened = _run_or_data(run, device, model, of_data)
    if facts is None:
        return opened, others
    reading |= {"features": features, "feature_columns": feature_columns}
    return _for_links(opened).with_facts(facts, True, new_types, **reading), others


def _is_run(path: str) -> bool:
    return RunFolder(path).has_traces()


def _run_or_data(
    path: str, device: str, model: str | None, of_data: dict[str, Any]
) -> "relkg.LinkRun | relkg.ClassifierRun":
    """Opens a run folder, or puts the pretrained model on anything else."""
    if not _is_run(path):
        if model is not None:
            raise ValueError(f"--model is for a run folder, and {path} is none")
        return relkg.pretrained(path, device=device, **of_data)
    if of_data:
        option = next(iter(of_data)).replace("_", "-")
        raise ValueError(f"--{option} is for reading DATA, but {path} is a run folder")
    return relkg.load(path, device, model)


def _for_links(run: "relkg.LinkRun | relkg.ClassifierRun") -> "relkg.LinkRun":
    if isinstance(run, relkg.ClassifierRun):
        raise ValueError(f"{run.path} is a classifier, but this needs a link prediction run")
    return run


def inspect(data: str, as_json: bool = False, **options: Any) -> None:
    show_description(relkg.inspect(data, **options), as_json)


def export(
    run: str, file: str, device: str = "cpu", model: str | None = None, **options: bool
) -> None:
    relkg.load(run, device, model).export(file, **options)
    say(f"Wrote {file}")
