"""The recipe of ``paths+<model>``: an embedding model and a path model, trained apart and mixed."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from torch import Tensor

from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.settings import Settings, settings_of
from pyg_relkg.config import settings as groups
from pyg_relkg.config.models import MIXTURES, PATHS
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.evaluation.held_out import HeldOut
from pyg_relkg.nn import LinkModel, Mixture
from pyg_relkg.nn.models.mixture.gate import MixGate
from pyg_relkg.recipes.base import Need, Recipe
from pyg_relkg.recipes.embedding import EmbeddingRecipe
from pyg_relkg.recipes.paths import PathRecipe
from pyg_relkg.training.chain import Part, TrainerChain
from pyg_relkg.training.mixing import choose_mix
from pyg_relkg.training.paces import Paces
from pyg_relkg.training.trainer import Trainer

PATH_NAMES = {
    "hidden_channels": "path_channels",
    **{name: f"path_{name}" for name in ("epochs", "batch_size", "lr", "decay", "average")},
}
"""In a mixture these settings are the embedding's. The path model has them under other names."""
EMBEDDING_TIME = 1 / 3
"""The share of ``minutes`` that the embedding may take. The path model gets all that is left."""
EVEN = 0.5
"""The weight if no facts can be held out."""
REMIX_FROM = 0.5
"""An update keeps the old mix, unless it reaches all weights for this share of a whole run."""


class MixtureRecipe(Recipe):
    has_paths = True

    def __init__(self, name: str, graph: KnowledgeGraph, untrained: Tensor | None = None) -> None:
        super().__init__(name, graph)
        self.paths = PathRecipe(graph)
        self.embedding = EmbeddingRecipe(MIXTURES[name], graph, untrained)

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

    def _parts(self, settings: Settings) -> tuple[Settings, Settings]:
        paths = _as_path_settings(settings) | {"model": PATHS, "validate_every": 1}
        embedding = dict(settings)
        if (share := settings.get("update_share")) is not None:
            # The path model reads new facts from the graph, while the embedding has to learn them.
            paths["update_share"] = share * max(0.5, share)
            embedding["update_share"] = min(1, 2.5 * share)
        if "update_epochs" in settings:
            paths["update_epochs"] = min(settings.update_epochs, settings.path_epochs)
        return self.paths.settings(paths), self.embedding.settings(embedding)

    def need(self, settings: Settings) -> Need:
        paths, embedding = self._parts(settings)
        first, second = self.embedding.need(embedding), self.paths.need(paths)
        # While the path model trains, and when both are ranked, the embedding is there too.
        second = second._replace(floats=second.floats + first.weights, options=first.options)
        return max(first, second, key=lambda need: need.floats)

    def build(self, settings: Settings) -> Mixture:
        paths, embedding = self._parts(settings)
        # The embedding is drawn first, so that it starts and trains exactly as it does alone.
        first = self.embedding.build(embedding)
        return Mixture(
            self.paths.build(paths),
            first,
            1.0,
            MixGate(self.graph.num_relations),
            self.embedding.untrained,
        )

    def trainer(
        self,
        model: Mixture,
        settings: Settings,
        held_out: HeldOut | None,
        world: World,
        paces: Paces | None = None,
    ) -> TrainerChain:
        paths, embedding = self._parts(settings)
        limit = settings.minutes

        def embedding_trainer(_: float) -> Trainer:
            own = Settings({**embedding, "minutes": limit * EMBEDDING_TIME})
            return self.embedding.trainer(model.embedding, own, held_out, world, paces)

        def path_trainer(seconds: float) -> Trainer:
            left = max(limit - seconds / 60, limit * EMBEDDING_TIME)
            return self.paths.trainer(
                model.paths, Settings({**paths, "minutes": left}), held_out, world, paces
            )

        parts = [
            Part(self.embedding.name, "embedding", embedding_trainer),
            Part(PATHS, "paths", path_trainer),
        ]
        return TrainerChain(model, parts, partial(_settle_mix, model, settings, held_out), world)

    def part_weights(self, model: Mixture) -> dict[str, float]:
        return {PATHS: round(1 - model.share, 6), self.embedding.name: model.share}

    def summary(self, settings: Settings) -> str:
        paths, embedding = self._parts(settings)
        first = f"{self.embedding.name} ({self.embedding.summary(embedding)})"
        return f"first {first}, then {PATHS} ({self.paths.summary(paths)})"

    def notes(self) -> Iterator[str]:
        yield from self.embedding.preset_notes()

    def embedding_of(self, model: Mixture) -> LinkModel:
        return model.embedding

    def adopt_choices(self, model: Mixture, other: Mixture) -> None:
        model.weight, model.gate = other.weight, other.gate

    def for_other_graphs(self, model: Mixture, settings: Settings) -> tuple[LinkModel, Settings]:
        return model.paths, self._parts(settings)[0]


def _settle_mix(
    model: Mixture, settings: Settings, held_out: HeldOut | None, has_paths: bool
) -> None:
    share, reach = settings.get("update_share"), settings.get("update_reach", 1)
    may_gain = reach == 1 and ((share or 1) >= REMIX_FROM or model.share in (0, 1))
    if not has_paths and share is None:
        model.set_weight(1.0)
    elif "mix_weight" in settings:
        model.set_weight(settings.mix_weight)
    elif held_out is None or len(held_out.rows("val")) == 0:
        if share is None:
            model.set_weight(EVEN)
    elif may_gain or settings.get("update_anew"):
        choose_mix(model, held_out)


def _as_path_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    shared = {name: v for name, v in values.items() if name not in (*PATH_NAMES, "validate_every")}
    return shared | {name: values[own] for name, own in PATH_NAMES.items() if own in values}
