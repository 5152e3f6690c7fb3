"""The verb ``load``."""

from pathlib import Path

from pyg_relkg._utils.contexts import own_context
from pyg_relkg._utils.devices import pick_device
from pyg_relkg._utils.seeding import without_random_weights
from pyg_relkg._utils.text import warn
from pyg_relkg.recipes.classifier import ClassifierRecipe
from pyg_relkg.recipes.lookup import Factory, as_factory, link_recipe
from pyg_relkg.runs.classifier_run import ClassifierRun
from pyg_relkg.runs.link_run import LinkRun
from pyg_relkg.runs.store.folder import RunFolder


@own_context()
def load(
    path: str | Path, device: str = "cpu", model: str | Factory | None = None
) -> LinkRun | ClassifierRun:
    """Opens a run folder. Nothing in the folder is run or imported.

    Args:
        path: The folder.
        device: Where the model goes.
        model: For a model of your own, the function that :func:`train` was given.

    Returns:
        The run. An unfinished one has its best weights so far.
    """
    folder, place = RunFolder(path), pick_device(device)
    manifest, saved, (graph, extra) = folder.manifest(), folder.settings(), folder.graph()
    if model is not None and manifest["task"] == "classify":
        raise ValueError(f"{path} is a classifier, which needs no factory. Leave --model out")
    if model is not None and as_factory(model) is None:
        raise ValueError(f"Expected --model as package.module:function (got {model!r})")
    run: LinkRun | ClassifierRun
    if manifest["task"] == "classify":
        classifier = ClassifierRecipe(graph, extra["examples"])
        with without_random_weights():
            run = ClassifierRun(classifier, classifier.settings(saved), place)
    else:
        lag = folder.lag(graph)
        recipe = link_recipe(graph, saved, as_factory(model), lag)
        with without_random_weights():
            run = LinkRun(recipe, recipe.settings(saved), place, lag)
    run.restore(folder)
    if not manifest["finished"]:
        warn(f"{path} is unfinished: these are its best weights so far")
    return run
