"""The recipe of a scoring head, alone or on an encoder."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from pyg_relkg import nn
from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.settings import Settings, settings_of
from pyg_relkg.config import settings as groups
from pyg_relkg.config.defaults import benchmark_preset, embedding_defaults, section
from pyg_relkg.config.models import CUSTOM, EMBEDDING_MODELS, ENCODERS, HEADS
from pyg_relkg.config.settings import LinkLoss, Schedule
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.optim import RowOptimizer
from pyg_relkg.recipes.base import Need, Recipe
from pyg_relkg.recipes.embedding_memory import embedding_need
from pyg_relkg.training.embedding.objective import LinkObjective
from pyg_relkg.training.hiding import EdgeHiding
from pyg_relkg.training.hiding_groups import hiding_groups
from pyg_relkg.training.trainer import Stage

SPARSE_FROM = 4
"""From this many entities for each triple of a batch, it pays to update only the rows touched."""


class PredictorRecipe(Recipe):
    """What built-in embedding models share with those of the user's own."""

    has_encoder: bool
    can_sample: bool
    own_width: int | None = None
    matrices: tuple[str, ...] = ()

    def reads(self) -> set[str]:
        names = {*settings_of(groups.General, groups.Data, groups.Updating, Schedule, LinkLoss)}
        names |= {"batch_size", "optimizer", "lr"}
        return names | set(settings_of(groups.Encoding)) if self.has_encoder else names

    def choose(self, given: Mapping[str, Any]) -> Settings:
        values = embedding_defaults(self.name, given, self.sizes, self.own_width)
        Settings(values).group(LinkLoss)  # Refuses terms that do not go together.
        if values["batch_size"] < 1:
            raise ValueError("Expected 'batch_size' to be at least 1 (got 0)")
        return self.settings(values | {"model": self.name})

    def sampled(self, given: Mapping[str, Any]) -> Settings | None:
        if not self.can_sample or given.get("num_neighbors") == 0:
            return None
        return self.choose(section("link-sampled") | dict(given))

    def stage(self, model: nn.LinkPredictor, settings: Settings, world: World) -> Stage:
        objective = LinkObjective(
            model,
            self.graph.messages_on("cpu"),
            settings.group(LinkLoss),
            settings.batch_size,
            self._hiding(model, settings) if self.has_encoder else None,
            self.graph.types_for_fitting("cpu"),
            world,
        )
        return Stage(model, objective, self._optimizer(model, settings), settings.group(Schedule))

    def forgetting(self, model: nn.LinkPredictor, settings: Settings) -> nn.LinkPredictor | None:
        return model if settings.get("update_anew") else None

    def _hiding(self, model: nn.LinkPredictor, settings: Settings) -> EdgeHiding:
        graph, messages, supervision = self.graph, self.graph.messages_on("cpu"), None
        if graph.supervision is not None:
            supervised = graph.mirrored(graph.train[graph.supervision])
            supervision = messages.triples.isin(supervised, graph.num_nodes)
        hops = model.hops(settings.num_neighbors) if settings.num_neighbors else None
        return EdgeHiding(messages, hiding_groups(graph), supervision, hops)

    def _optimizer(self, model: nn.LinkPredictor, settings: Settings) -> torch.optim.Optimizer:
        # A rate of 0 stands for `lr`. Checkpoints count on one group for each parameter, in order.
        rates = dict.fromkeys(model.parameters(), settings.get("encoder_lr"))
        rates |= dict.fromkeys(model.head.parameters(), None)
        for name in self.matrices:
            rates |= dict.fromkeys(model.head.get_submodule(name).parameters(), settings.matrix_lr)
        each = [{"params": [weight], "lr": lr or settings.lr} for weight, lr in rates.items()]
        return RowOptimizer(each, settings.optimizer, settings.lr)

    def _summary(self, width: int, settings: Settings) -> str:
        return (
            f"width {width}, {settings.loss} loss, batches of {settings.batch_size:,}, "
            f"up to {settings.epochs} epochs"
        )


class EmbeddingRecipe(PredictorRecipe):
    """A built-in model, as the table of models describes it.

    ``untrained`` marks the entities that came after training, if there are any.
    """

    def __init__(self, name: str, graph: KnowledgeGraph, untrained: Tensor | None = None) -> None:
        super().__init__(name, graph)
        self.untrained = untrained
        encoder, head = EMBEDDING_MODELS[name]
        self.head, self.encoder = HEADS[head], ENCODERS[encoder] if encoder else None
        self.has_encoder = self.can_sample = encoder is not None
        self.matrices = self.head.matrices

    def reads(self) -> set[str]:
        own = *self.head.settings, *(self.encoder.settings if self.encoder else ())
        return super().reads() | {*settings_of(groups.Embedding), *own}

    def need(self, settings: Settings, device: torch.device) -> Need:
        with torch.device("meta"):
            sketch = self.build(settings)
        return embedding_need(sketch, settings, self.graph)

    def build(self, settings: Settings) -> nn.LinkPredictor:
        head = self._head(settings)
        if self.encoder is None:
            return nn.LinkPredictor(head)
        options = {argument: settings[name] for argument, name in self.encoder.options.items()}
        options |= {argument: options[argument] or None for argument in self.encoder.optional}
        width, relations = head.entity_channels, 2 * self.graph.num_relations
        cls = getattr(nn, self.encoder.cls)
        encoder = cls(width, width, settings.num_layers, relations, **options)
        for name, weight in encoder.convs.named_parameters():
            if name.rpartition(".")[2] in self.encoder.relation_weights:
                weight.data.mul_(settings.encoder_init_scale)
        features = self.graph.features_by_start
        if (untrained := self.untrained) is not None:
            # The encoder passes on what new entities have, so that must be nothing unheard of.
            for table in head.entity_tables():
                table.weight.data[untrained] = 0
            for start, x in features.items():
                old = x[~untrained[start : start + len(x)]]
                features[start] = x.clamp(old.amin(0), old.amax(0))
        return nn.LinkPredictor(head, encoder, features)

    def _head(self, settings: Settings) -> nn.ScoringHead:
        graph, names = self.graph, ("hidden_channels", *self.head.options)
        options = {name: settings[name] for name in names}
        head = getattr(nn, self.head.cls)(graph.num_nodes, graph.num_relations, **options)

        scales = dict.fromkeys(head.entity_tables(), settings.init_scale)
        scales |= dict.fromkeys(head.relation_tables(), settings.relation_init_scale)
        for table in head.children():
            if scales.get(table):
                torch.nn.init.normal_(table.weight, std=scales[table])

        looks_up_rows = self.encoder is None or settings.num_neighbors != 0
        for table in head.entity_tables():
            table.sparse = looks_up_rows and graph.num_nodes > SPARSE_FROM * settings.batch_size
        return head

    def summary(self, settings: Settings) -> str:
        return self._summary(self.head.channels(settings.hidden_channels), settings)

    def preset_notes(self) -> Iterator[str]:
        if (preset := benchmark_preset(self.name, self.sizes)) is not None:
            yield f"The graph has the sizes of {preset[0]}, so {self.name} takes that preset"

    def notes(self) -> Iterator[str]:
        yield from self.preset_notes()
        if self.graph.features and self.encoder is None:
            yield f"The node features are not used: {self.name} has no encoder to read them"


class CustomRecipe(PredictorRecipe):
    """A model that the user's own function made."""

    def __init__(self, model: nn.LinkPredictor, graph: KnowledgeGraph, factory: Any) -> None:
        super().__init__(CUSTOM, graph)
        self.factory = factory
        self.model, self.own_width = model, model.head.entity_channels
        self.has_encoder, self.can_sample = model.encoder is not None, model.runs_by_layer

    def need(self, settings: Settings, device: torch.device) -> Need:
        return embedding_need(self.model, settings, self.graph)

    def build(self, settings: Settings) -> nn.LinkPredictor:
        return self.model

    def summary(self, settings: Settings) -> str:
        return self._summary(self.model.head.entity_channels, settings)

    def notes(self) -> Iterator[str]:
        if self.graph.features and len(self.model.features) == 0:
            yield "The node features are not used: the model was not built with them"
