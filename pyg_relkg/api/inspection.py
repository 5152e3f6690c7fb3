"""The verb ``inspect``, which needs no PyG."""

from typing import Any

from pyg_relkg._utils.contexts import own_context
from pyg_relkg._utils.text import say
from pyg_relkg.config.models import HEADS
from pyg_relkg.data.inspection import describe
from pyg_relkg.opening import open_graph


@own_context()
def inspect(data: Any, verbose: bool = True, **options: Any) -> dict[str, Any]:
    """Describes a graph, to help with choosing a model.

    Args:
        data: The graph, as for :func:`train`.
        verbose: Whether to say on stderr how the data was read.
        **options: The options of :func:`read_triples`.

    Returns:
        Counts, degrees, relation patterns, the test triples that training gives away, and the
        heads that suit, as plain values.
    """
    graph = open_graph(data, **options)
    if verbose and graph.origin:
        say(graph.origin)
    return describe(graph, {name: head.cannot_express for name, head in HEADS.items()})
