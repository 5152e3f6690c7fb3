"""How a group of settings is declared: as a dataclass whose fields come from :func:`setting`."""

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, TypeVar

from pyg_relkg._utils.text import clean, unknown

G = TypeVar("G")


@dataclass(frozen=True)
class Setting:
    """One setting's meaning and range. A ``default`` of ``None`` follows from the graph."""

    default: Any
    help: str
    kind: type
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()
    only_with: tuple[str, tuple[str, ...]] | None = None
    """Another setting, and those of its values under which this one is read."""

    def checked(self, name: str, value: Any) -> Any:
        """Returns ``value`` in the setting's type, or raises if it is out of range."""
        if self.kind is tuple:
            return _checked_names(name, value)
        if self.kind is list:  # Of counts, each within the limits.
            counts = value if isinstance(value, list | tuple) and value else [value]
            return tuple(replace(self, kind=int).checked(name, count) for count in counts)
        if self.kind is str and not self.choices:
            return str(value)
        accepted = {int: numbers.Integral, float: numbers.Real}.get(self.kind, self.kind)
        if not isinstance(value, accepted) or isinstance(value, bool) != (self.kind is bool):
            raise ValueError(
                f"Expected '{name}' to be of type {self.kind.__name__} (got {value!r})"
            )
        if isinstance(value, str):
            if value.lower() not in self.choices:
                raise unknown(name, value, self.choices)
            return value.lower()
        number: Any = value
        if not (self.low <= number <= self.high and number < 2**63):
            raise ValueError(f"Expected '{name}' to be {self.limits} (got {value})")
        return self.kind(value)

    @property
    def limits(self) -> str:
        if self.high == math.inf:
            return f"at least {self.low}"
        return f"from {self.low} to {self.high}"


def setting(default: Any, text: str, *limits: float, **more: Any) -> Any:
    """Returns a dataclass field. ``limits`` are its lowest and its highest value."""
    about = Setting(default, text, more.pop("kind", type(default)), *limits, **more)  # type: ignore[arg-type]
    return field(default=default, metadata={"setting": about})


def settings_of(*groups: type) -> dict[str, Setting]:
    """Returns the settings of these groups, by name."""
    entries: list[Field] = [entry for group in groups for entry in fields(group)]
    return {entry.name: entry.metadata["setting"] for entry in entries}


def _checked_names(name: str, value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
        raise ValueError(f"Expected '{name}' to list relations by name (got {value!r})")
    return tuple(sorted(set(map(clean, names))))


class Settings(Mapping[str, Any]):
    """The settings that a run reads, as attributes and as a mapping. They cannot be changed."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"This run's model reads no setting {name!r}")
        return self._values[name]

    def __repr__(self) -> str:
        return f"Settings({self._values})"

    def replace(self, **changes: Any) -> "Settings":
        return Settings(self._values | changes)

    def group(self, cls: type[G]) -> G:
        """Returns one group of the settings. Those that are not read keep their default."""
        return cls(**{name: self[name] for name in settings_of(cls) if name in self})
