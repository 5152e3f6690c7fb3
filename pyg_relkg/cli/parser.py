"""The options of each command."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from pyg_relkg import __version__
from pyg_relkg._utils.settings import Setting, settings_of
from pyg_relkg._utils.text import printable
from pyg_relkg.config.models import ENCODERS, HEADS, PATHS, PRETRAINED, default_model
from pyg_relkg.config.settings import GROUPS, SETTINGS, TASK_SETTINGS, UPDATE_SETTINGS, Updating

OWN_MODEL = "package.module:function, which makes a model of your own"
NEW_TYPES = "let new facts join node types that their relation has not joined so far"
ANSWERING = "evaluate", "predict", "explain", "similar"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"relkg: error: {printable(message)}. See '{self.prog} --help'\n")

    def option(self, name: str, metavar: str, text: str) -> None:
        self.add_argument(name, metavar=metavar, help=text)

    def flag(self, name: str, text: str, **options: Any) -> None:
        self.add_argument(name, action="store_true", help=text, **options)


def parser() -> Parser:
    root = Parser(prog="relkg", description="From a file of facts to predicted links.")
    root.add_argument("--version", action="version", version=f"relkg {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, on_run: bool = False) -> Parser:
        sub = commands.add_parser(name, help=text, description=f"{text.capitalize()}.")
        if name in ANSWERING:
            text = "a run folder; or data as for train, on which the pretrained model answers"
            sub.add_argument("run", metavar="RUN_OR_DATA", help=text)
            _reading_options(sub, is_answering=True)
        elif on_run:
            sub.add_argument("run", metavar="RUN", help="a run folder")
        if on_run:
            if name != "update":
                sub.add_argument("--device", help="cpu (default), cuda...")
            sub.add_argument("--model", help=f"if the run needs it: {OWN_MODEL}")
        if name in ("train", "update", "classify", "compare", "inspect"):
            _data_options(sub, is_optional=name == "update")
        if name not in ("demo", "export"):
            sub.flag("--json", "print the result as JSON", dest="as_json")
        return sub

    command("demo", "predict, explain, train and update on a made-up graph of drugs")
    of_train = [name for name in TASK_SETTINGS["link"] if name not in settings_of(Updating)]
    _training_options(command("train", "train a link prediction model"), of_train)
    sub = command("compare", "train several models on one split, each for at most 2 minutes")
    sub.add_argument("--models", nargs="+", required=True, metavar="MODEL", help="as for train")
    _training_options(
        sub, [name for name in of_train if name not in ("model", "all_facts")], "compare"
    )
    sub = command("update", "go on training a run on changed facts, into a new folder", True)
    sub.option("--remove", "FILE", "facts to remove and forget")
    sub.flag("--replace", "DATA is the whole graph now: remove all that it lacks")
    sub.flag("--new-types", NEW_TYPES)
    _training_options(sub, UPDATE_SETTINGS, "update")

    sub = command("evaluate", "rank the held-out triples", on_run=True)
    sub.option("--graph", "DATA", "another graph")
    sub.option("--features", "FILE", "the features of that graph's entities")
    sub.add_argument("--split", choices=["val", "test"], help="default: test")
    sub.add_argument(
        "--by", choices=["side", "relation", "category"], help="break the metrics down"
    )
    sub.add_argument("--hits", type=int, nargs="+", metavar="K", help="default: 1 3 10")
    sub.flag("--raw", "let other true answers compete too")
    sub.option("--ranks", "FILE", "write each triple's ranks: .csv, .tsv, .parquet")
    sub.flag("--overwrite", "replace that file")

    sub = command("predict", "give the best answers to a query, or a relation's best links", True)
    _triple_options(sub, required=False)
    sub.add_argument("-k", type=int, help="answers for each query (default: 10)")
    sub.flag("--include-known", "also offer facts that are in the data")
    sub.option("--queries", "FILE", "a table of queries or whole triples")
    sub.option("--query-columns", "COLUMNS", "of that table, such as head=drug")
    sub.flag("--skip-unknown", "leave out its rows that have an unknown name")
    sub.add_argument("--entity", action="append", help="for a classifier: an entity to label")
    sub.option("--out", "FILE", "write the answers: .csv, .tsv, .parquet")
    sub.flag("--overwrite", "replace that file")

    sub = command("explain", "show the paths of known facts that a link rests on", on_run=True)
    _triple_options(sub, required=True)
    sub.add_argument("-k", type=int, help="the most paths to show (default: 3)")

    sub = command("similar", "list the entities of the same type that are most alike", on_run=True)
    sub.add_argument("entity", metavar="ENTITY", help="a name or a label")
    sub.add_argument("--type", dest="entity_type", metavar="TYPE", help="its node type")
    sub.add_argument("-k", type=int, help="the entities to list (default: 10)")
    _facts_options(sub)

    command("inspect", "describe a graph: counts, relation patterns and the heads that suit it")

    sub = command("export", "write embeddings with their names", on_run=True)
    sub.add_argument("file", metavar="FILE", help=".parquet, .npz, .tsv or .csv")
    sub.flag("--relations", "the relations' vectors, in place of the entities'")
    sub.flag("--overwrite", "replace FILE")

    sub = command("classify", "learn entities' labels from the graph, and label the others")
    sub.add_argument("labels", metavar="LABELS", help="a table of entity and label")
    sub.option("--test", "LABELS", "labels to test on (default: a share of LABELS)")
    sub.option("--label-columns", "COLUMNS", "ENTITY,LABEL[,TYPE] of LABELS")
    _training_options(sub, TASK_SETTINGS["classify"])
    return root


def _triple_options(sub: Parser, required: bool) -> None:
    for name in "head", "relation", "tail":
        sub.add_argument(f"--{name}", required=required)
    for name in "head", "tail":
        sub.add_argument(f"--{name}-type", metavar="TYPE", help=f"the {name}'s node type")
    _facts_options(sub)


def _facts_options(sub: Parser) -> None:
    sub.option("--facts", "FILE", "more facts for the model to see, untrained")
    sub.flag("--new-types", NEW_TYPES)
    sub.option("--features", "FILE", "the features of its new entities")
    sub.option("--feature-columns", "COLUMNS", "ENTITY[,TYPE] of that table")


def _data_options(sub: Parser, is_optional: bool) -> None:
    what = (
        "fb15k-237, wn18rr, family, ogbl-biokg, ogbl-wikikg2, a file of triples, or a folder of "
        "train, valid and test files"
    )
    sub.add_argument("data", metavar="DATA", help=what, nargs="?" if is_optional else None)
    _reading_options(sub)


def _reading_options(sub: Parser, is_answering: bool = False) -> None:
    text = "With a run folder, --columns and --encoding are those of the other table given."
    group = sub.add_argument_group("reading DATA", text if is_answering else None)
    group.add_argument(
        "--columns",
        help="HEAD,RELATION,TAIL or HEAD,TAIL, by name or by number from 1; and any "
        "ROLE=COLUMN, with the roles head, relation, tail, head_type, tail_type, head_label, "
        "tail_label, truth, negated, split and ignore. head_type=all:NAME gives all heads a type",
    )
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row is a header"
    )
    group.add_argument("--sep", help="the field separator (default: found from the file)")
    group.add_argument("--encoding", help="default: utf-8")
    group.add_argument("--sheet", help="the sheet of a workbook that has several")
    if is_answering:
        _names_options(sub)
        group.add_argument("--symmetric", **_option("symmetric", SETTINGS["symmetric"]))


def _names_options(sub: Parser) -> None:
    sub.option("--names", "FILE", "a table of id and label, for readable answers")
    sub.option("--name-columns", "COLUMNS", "ENTITY,LABEL[,TYPE] of that table")


def _training_options(sub: Parser, names: Sequence[str], verb: str = "train") -> None:
    what = "for the runs, which resume if they exist" if verb == "compare" else "the run folder"
    sub.option("--out", "FOLDER", f"{what} (default: a new one in runs/)")
    sub.flag("--resume", "go on with the run in --out, or start it if it is missing")
    sub.flag("--overwrite", "replace the run in --out")
    _names_options(sub)
    sub.option("--features", "FILE", "a table of numbers for each entity")
    sub.option("--feature-columns", "COLUMNS", "ENTITY[,TYPE] of that table")
    for cls in GROUPS:
        settings = {n: about for n, about in settings_of(cls).items() if n in names}
        group = sub.add_argument_group(str(cls.__doc__).lower())
        for name, about in settings.items():
            group.add_argument(f"--{name.replace('_', '-')}", **_option(name, about))
    if verb == "update":
        sub.epilog = "DATA may hold all facts, or only new ones. Other settings are the old run's."
        return
    sub.option(
        "--config",
        "FILE",
        "settings as TOML, 'long' for a longer run, or 'textbook' for the R-GCN paper's "
        "recipe; options override them",
    )
    sub.epilog = "Settings that are left out are chosen to suit the model and the graph."


def _option(name: str, about: Setting) -> dict[str, Any]:
    text = about.help + (f": {', '.join(about.choices)}" if about.choices else "")
    if name == "model":
        text = (
            f"{PATHS}, {PRETRAINED} (which trains nothing), a head ({', '.join(HEADS)}), "
            f"{PATHS}+MODEL, ENCODER-HEAD with "
            f"{', '.join(ENCODERS)}, "
            f"or {OWN_MODEL} (default: {default_model(has_features=False)})"
        )
    if about.kind is bool:
        return {"help": text, "action": argparse.BooleanOptionalAction}
    if about.kind is tuple:
        return {"help": f"{text} (can be repeated)", "action": "append", "metavar": "NAME"}
    if about.kind is list:
        return {"help": text, "type": int, "nargs": "+", "metavar": "N"}
    metavar = {int: "N", float: "X"}.get(about.kind, "NAME")
    return {"help": text, "type": about.kind, "metavar": metavar}
