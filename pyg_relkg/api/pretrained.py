"""The verb ``pretrained``."""

from typing import Any

from pyg_relkg._utils.contexts import own_context
from pyg_relkg._utils.devices import pick_device
from pyg_relkg._utils.distributed import ALONE
from pyg_relkg._utils.text import say
from pyg_relkg.api.training import read_data, reading_and_settings
from pyg_relkg.config.settings import DEFAULTS, RATIOS
from pyg_relkg.data.annotation import Annotations
from pyg_relkg.data.preparation import split_ratios, with_splits
from pyg_relkg.opening import data_name
from pyg_relkg.recipes.pretrained import PretrainedRecipe
from pyg_relkg.recipes.resolving import chosen_settings, given_settings
from pyg_relkg.runs.layout import Layout
from pyg_relkg.runs.link_run import LinkRun


@own_context()
def pretrained(data: Any, *, verbose: bool = True, **options: Any) -> LinkRun:
    """Puts the pretrained path model on a graph, which then answers without any training.

    Args:
        data: The graph, as for :func:`train`. Data without splits is split, but only to fit the
            probabilities and to evaluate. The answers rest on all of its facts.
        verbose: Whether to say on stderr how the data was read.
        **options: The options of :func:`read_triples`; ``names`` as for :func:`train`; and
            settings such as ``symmetric``, ``device``, ``seed`` and ``eval_factor``.

    Returns:
        A run in memory.
    """
    annotations, options = Annotations.among(options)
    reading, settings = reading_and_settings(options)
    given = given_settings("link", None, settings)
    whole = annotations.added_to(read_data(data, reading))
    values = DEFAULTS | given
    if whole.is_split:  # The model is to see all of the training facts that the user gave.
        values = dict.fromkeys(RATIOS, 0.0) | values
    ratios = {name: share for name, share in split_ratios(whole, values).items() if share > 0}
    recipe, device = PretrainedRecipe(with_splits(whole, values)), pick_device(values["device"])
    run = LinkRun(recipe, chosen_settings(recipe, given, ratios, device, ALONE), device)
    run.source, run.layout = data_name(data), Layout.of(whole, reading)
    if verbose and whole.origin:
        say(whole.origin)
    return run
