"""How a module says which of its tables have a row for each entity, relation or node type.

It defines ``table_axes()``, which returns an :class:`Axis` for the name of each such weight.
"""

from typing import NamedTuple


class Axis(NamedTuple):
    """What one axis of a weight runs over."""

    kind: str
    dim: int = 0


ENTITIES, NODE_TYPES = Axis("entities"), Axis("node types")
RELATIONS = Axis("relations")
"""The reverses may follow, in the same order."""
