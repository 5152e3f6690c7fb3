"""The verb ``compare``."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from pyg_relkg._utils.text import say
from pyg_relkg.api.training import train
from pyg_relkg.config.settings import checked
from pyg_relkg.recipes.lookup import as_factory
from pyg_relkg.recipes.resolving import given_settings
from pyg_relkg.runs.link_run import LinkRun

COLUMNS = "mrr", "mrr_interval_low", "mrr_interval_high", "hits@1", "hits@10"
MINUTES = 2.0


def compare(
    data: Any,
    models: Sequence[str],
    out: str | Path | None = None,
    *,
    minutes: float | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Trains several models on one split, each for at most the same time.

    Args:
        data: The graph, as for :func:`train`.
        models: The models' names, or those of functions as ``"package.module:function"``.
        out: A folder that gets a run folder for each model. After an interruption, the same call
            keeps the finished runs and resumes the other one.
        minutes: The limit on each model's training, or 0 for none. (default: 2)
        **options: The other arguments of :func:`train`, which all models get.

    Returns:
        A row for each model, the best on validation first, and one for the frequency baseline.
        It has the test metrics, or else those of validation, and the seconds of training.
    """
    models = list(dict.fromkeys([models] if isinstance(models, str) else models))
    if not models or options.get("all_facts"):
        raise ValueError("Expected at least one model, and held-out facts to compare them on")
    for model in models:  # A misspelt name should not show only after the others have trained.
        if not isinstance(model, str):
            raise ValueError("Expected each model's name; for a function, 'module:function'")
        if as_factory(model) is None:
            checked("link", {"model": model})
    given = given_settings("link", options.get("config"), {"minutes": minutes})
    options |= {"minutes": given.get("minutes", MINUTES)}
    options["resume"] = options.get("resume") or (out is not None and not options.get("overwrite"))
    if options.get("verbose", True) and (total := len(models) * options["minutes"]):
        say(
            f"Training all {len(models)} models takes at most {total:g} minutes, and measuring more"
        )
    rows, splits = [], []
    for model in models:
        folder = None if out is None else Path(out, re.sub(r"[^\w.+-]", "-", model))
        run = train(data, model, folder, **options)
        splits.append(_split_of(run))
        if not all(map(torch.equal, splits[0], splits[-1])):
            raise ValueError(
                f"The runs of {models[0]} and {model} in {out} hold out different facts, as they "
                "were started with other options. Repeat those options, or choose a new folder"
            )
        rows.append(_row(model, run))
        del run  # The next model may need its memory.
    table = pd.DataFrame(rows).sort_values("val_mrr", ascending=False, kind="stable")
    baseline = pd.DataFrame([{"model": "baseline", "mrr": table.pop("baseline").iloc[0]}])
    return pd.concat([table, baseline], ignore_index=True)


def _split_of(run: LinkRun) -> tuple[torch.Tensor, ...]:
    return run.graph.val.stack(), run.graph.test.stack(), torch.tensor(run.targets)


def _row(model: str, run: LinkRun) -> dict[str, Any]:
    if (metrics := run.metrics.get("test", run.metrics.get("val"))) is None:
        raise ValueError("Expected held-out facts to compare the models on (got none)")
    return {
        "model": model,
        **{name: metrics[name] for name in COLUMNS},
        "val_mrr": run.metrics.get("val", {}).get("mrr", float("nan")),
        "seconds": run.history[-1]["seconds"] if run.history else float("nan"),
        "baseline": metrics["baseline_mrr"],
    }
