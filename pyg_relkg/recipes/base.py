"""What a run needs to know about its model: the one thing that differs between kinds of model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.settings import Settings
from pyg_relkg.config.defaults import Sizes
from pyg_relkg.config.settings import DEFAULTS, SETTINGS
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.nn import LinkModel
from pyg_relkg.training.paces import Paces, set_paces
from pyg_relkg.training.trainer import Stage, Trainer

FLOATS_PER_TRIPLE = 40
"""The indexes of the queries, the messages and the known triples, and room to sort them."""


class Need(NamedTuple):
    """The memory that training takes at its peak."""

    floats: int
    weights: int
    sizes: str
    """What makes it so large, in words."""
    options: str
    """The options that would lower it."""

    @property
    def bytes(self) -> int:
        return 4 * self.floats

    def check_fits(self, free: int, device: torch.device) -> None:
        if self.bytes > free:
            raise MemoryError(
                f"Training needs about {self.bytes / 1e9:,.1f} GB ({self.sizes}), but "
                f"{device} has {free / 1e9:,.1f} GB free. Lower {self.options}"
            )


class Part(NamedTuple):
    """A model that trains by itself, with the settings of that training."""

    recipe: "Recipe"
    model: Any
    settings: Settings
    paces: Paces | None = None

    def trainer(self, held_out: HeldOut | None, world: World) -> Trainer:
        recipe, model, settings, paces = self
        stage = recipe.stage(model, settings, world)
        if paces:
            set_paces(stage.optimizer, paces)
        validate = held_out.validator(model, settings.get("val_triples")) if held_out else None
        return Trainer(stage, settings.seed, validate, world, recipe.name)


class Recipe(ABC):
    """Chooses a model's settings for one graph, and builds the model and its training from them."""

    factory: Any = None
    """The user's function that makes the model, if it is not a built-in one."""
    trains = True

    def __init__(self, name: str, graph: KnowledgeGraph) -> None:
        self.name, self.graph = name, graph
        self.sizes = Sizes(graph.num_nodes, graph.num_relations, len(graph.train))

    @abstractmethod
    def reads(self) -> set[str]:
        """Returns the names of the settings that the model reads."""

    @abstractmethod
    def choose(self, given: Mapping[str, Any]) -> Settings:
        """Returns the ``given`` settings, completed to suit the graph."""

    def sampled(self, given: Mapping[str, Any]) -> Settings | None:
        """Returns settings that need less memory than :meth:`choose` gives, if there are any."""
        return None

    @abstractmethod
    def need(self, settings: Settings, device: torch.device) -> Need:
        """Returns the memory that training needs, without allocating anything large."""

    @abstractmethod
    def build(self, settings: Settings) -> torch.nn.Module:
        """Returns a new model on the CPU."""

    def parts(self, model: Any, settings: Settings, paces: Paces | None) -> list[Part]:
        """Returns what is trained, in its order. With ``paces``, it goes on for an update."""
        if self.forgetting(model, settings) is not None:
            epochs = settings.get("update_epochs", settings.epochs)
            return [Part(self, model, settings.replace(epochs=epochs))]
        if paces is not None:
            has_new_rows = any(weight in paces for weight in model.parameters())
            settings = settings.replace(**self.for_update(settings, has_new_rows))
        return [Part(self, model, settings, paces)]

    def stage(self, model: Any, settings: Settings, world: World) -> Stage:
        """Returns how ``model``, which :meth:`build` made, is trained."""
        raise NotImplementedError

    def finish(self, model: Any, settings: Settings, held_out: Any, is_whole: bool) -> None:
        """Does what is left once all parts are trained, or a callback has stopped one."""
        return None

    def for_update(self, settings: Settings, has_new_rows: bool) -> dict[str, Any]:
        """Returns what changes when a trained model goes on for a share of its epochs."""
        rate = settings.update_rate * settings.get("update_reach", 1)
        names = "lr", "encoder_lr", "matrix_lr"
        rates = {name: rate * settings[name] for name in names if name in settings}
        if epochs := settings.get("update_epochs"):
            return rates | {
                "epochs": epochs,
                "validate_every": min(epochs, settings.validate_every),
            }
        # The old validation facts cannot tell when the change is learned, so the last epoch stays.
        epochs = math.ceil(settings.update_share * settings.epochs)
        return {"epochs": epochs, "validate_every": epochs, **rates}

    def forgetting(self, model: Any, settings: Settings) -> torch.nn.Module | None:
        """Returns the part of ``model`` that an update trains from nothing, if there is one."""
        return None

    def adopt_choices(self, model: Any, other: Any) -> None:
        """Gives ``model`` what validation chose for ``other``, which was trained like it."""
        return None

    def part_weights(self, model: Any) -> dict[str, float]:
        """Returns the name and the share of each part, if ``model`` is a mixture."""
        return {}

    def for_other_graphs(self, model: Any, settings: Settings) -> tuple[LinkModel, Settings]:
        """Returns the part of ``model`` that knows no entity, with its settings."""
        raise ValueError(
            f"{self.name} has a vector for each entity that it was trained on, so it cannot answer "
            "on another graph. Train --model paths, or a mixture such as paths+complex"
        )

    def summary(self, settings: Settings) -> str:
        """Returns the main settings of a :class:`Part` in a few words."""
        raise NotImplementedError

    def notes(self) -> Iterator[str]:
        """Yields what the user should know about how the settings were chosen."""
        yield from ()

    def settings(self, values: Mapping[str, Any]) -> Settings:
        """Returns those of ``values`` that the model reads. Missing ones take their default."""
        values, names = DEFAULTS | dict(values), self.reads()

        def is_read(name: str) -> bool:
            other, choices = SETTINGS[name].only_with or (None, ())
            return name in names and name in values and (other is None or values[other] in choices)

        return Settings({name: values[name] for name in SETTINGS if is_read(name)})


def weights_need(
    model: torch.nn.Module, copies: int, working: int, sizes: str, options: str
) -> Need:
    """Adds the weights, the best weights, ``copies`` more, and a dense gradient with its parts."""
    total = sum(weight.numel() for weight in model.parameters())
    tables = (each for each in model.modules() if isinstance(each, torch.nn.Embedding))
    dense = total - sum(table.weight.numel() for table in tables if table.sparse)
    floats = (copies + 2) * total + 2 * dense + working
    return Need(floats, total, f"{total:,} parameters; {sizes}", options)
