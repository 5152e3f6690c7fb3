"""The recipe of ``paths+<model>``: an embedding model and a path model, trained apart and mixed."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from pyg_relkg._utils.settings import Settings, settings_of
from pyg_relkg.config import settings as groups
from pyg_relkg.config.models import MIXTURES, PATHS
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.lag import Lag
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.nn import LinkModel, Mixture
from pyg_relkg.nn.models.mixture.gate import MixGate
from pyg_relkg.recipes.base import Need, Part, Recipe
from pyg_relkg.recipes.embedding import EmbeddingRecipe
from pyg_relkg.recipes.paths import PathRecipe
from pyg_relkg.training.mixing import choose_mix
from pyg_relkg.training.paces import Paces

PATH_NAMES = {
    "hidden_channels": "path_channels",
    **{name: f"path_{name}" for name in ("epochs", "batch_size", "lr", "decay", "average")},
}
"""In a mixture these settings are the embedding's. The path model has them under other names."""
EMBEDDING_TIME = 1 / 3
"""The share of ``minutes`` that the embedding may take. The path model gets all that is left."""
EVEN = 0.5
"""The weight if no facts can be held out."""
PATH_UPDATE, EMBEDDING_UPDATE = 0.5, 2.5
"""Factors on an update's length: the path model reads new facts, but an embedding learns them."""
REMIX_FROM = 0.5
"""An update keeps the old mix, unless it reaches all weights for this share of a whole run."""


class MixtureRecipe(Recipe):
    def __init__(self, name: str, graph: KnowledgeGraph, lag: Lag) -> None:
        super().__init__(name, graph)
        self.paths, self.lag = PathRecipe(graph), lag
        self.embedding = EmbeddingRecipe(MIXTURES[name], graph, lag.untrained_mask(graph.num_nodes))

    def reads(self) -> set[str]:
        return self.embedding.reads() | {*settings_of(groups.Paths, groups.Mixing), "weight_decay"}

    def choose(self, given: Mapping[str, Any]) -> Settings:
        return self._joined(self.embedding.choose(given), given)

    def sampled(self, given: Mapping[str, Any]) -> Settings | None:
        embedding = self.embedding.sampled(given)
        return None if embedding is None else self._joined(embedding, given)

    def _joined(self, embedding: Settings, given: Mapping[str, Any]) -> Settings:
        paths = self.paths.choose(_as_path_settings(given))
        values = {PATH_NAMES.get(name, name): value for name, value in paths.items()}
        values["path_epochs"] = min(paths.epochs, given.get("epochs", paths.epochs))
        return self.settings({**values, **embedding, **given, "model": self.name})

    def _split(self, settings: Settings) -> tuple[Settings, Settings]:
        paths = _as_path_settings(settings) | {"model": PATHS, "validate_every": 1}
        embedding = dict(settings)
        if (share := settings.get("update_share")) is not None:
            paths["update_share"] = share * max(PATH_UPDATE, share)
            embedding["update_share"] = min(1, EMBEDDING_UPDATE * share)
        if "update_epochs" in settings:
            paths["update_epochs"] = min(settings.update_epochs, settings.path_epochs)
        return self.paths.settings(paths), self.embedding.settings(embedding)

    def need(self, settings: Settings, device: torch.device) -> Need:
        paths, embedding = self._split(settings)
        first, second = self.embedding.need(embedding, device), self.paths.need(paths, device)
        # While the path model trains, and when both are ranked, the embedding is there too.
        options = second.options.replace("--batch-size", "--path-batch-size")
        second = second._replace(floats=second.floats + first.weights, options=options)
        return max(first, second, key=lambda need: need.floats)

    def build(self, settings: Settings) -> Mixture:
        paths, embedding = self._split(settings)
        # The embedding is drawn first, so that it starts and trains exactly as it does alone.
        first = self.embedding.build(embedding)
        gate = MixGate(self.graph.num_relations)
        untrained = self.embedding.untrained, self.lag.untrained_relations(self.graph)
        return Mixture(self.paths.build(paths), first, 1.0, gate, *untrained)

    def parts(self, model: Mixture, settings: Settings, paces: Paces | None) -> list[Part]:
        paths, embedding = self._split(settings.replace(minutes=EMBEDDING_TIME * settings.minutes))
        first = self.embedding.parts(model.embedding, embedding, paces)
        return first + self.paths.parts(model.paths, paths, paces)

    def finish(self, model: Mixture, settings: Settings, held_out: HeldOut, is_whole: bool) -> None:
        if is_whole:
            self.paths.finish(model.paths, self._split(settings)[0], held_out, is_whole)
        share, reach = settings.get("update_share"), settings.get("update_reach", 1)
        may_gain = reach == 1 and ((share or 1) >= REMIX_FROM or model.share in (0, 1))
        if not is_whole and share is None:
            model.set_weight(1.0)
        elif "mix_weight" in settings:
            model.set_weight(settings.mix_weight)
        elif len(held_out.rows("val")) == 0:
            if share is None:
                model.set_weight(EVEN)
        elif may_gain or settings.get("update_anew"):
            choose_mix(model, held_out)

    def part_weights(self, model: Mixture) -> dict[str, float]:
        return {PATHS: round(1 - model.share, 6), self.embedding.name: model.share}

    def notes(self) -> Iterator[str]:
        yield from self.embedding.preset_notes()

    def forgetting(self, model: Mixture, settings: Settings) -> LinkModel | None:
        return model.embedding if settings.get("update_anew") else None

    def adopt_choices(self, model: Mixture, other: Mixture) -> None:
        model.weight, model.gate = other.weight, other.gate

    def for_other_graphs(self, model: Mixture, settings: Settings) -> tuple[LinkModel, Settings]:
        return model.paths, self._split(settings)[0]


def _as_path_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    shared = {name: v for name, v in values.items() if name not in (*PATH_NAMES, "validate_every")}
    return shared | {name: values[own] for name, own in PATH_NAMES.items() if own in values}
