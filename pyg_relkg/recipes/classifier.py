"""The recipe of the R-GCN paper's entity classifier."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg._utils.progress import begin
from pyg_relkg._utils.seeding import seeded
from pyg_relkg._utils.settings import Settings
from pyg_relkg.config.defaults import section
from pyg_relkg.config.settings import TASK_SETTINGS, Schedule
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.examples import Examples
from pyg_relkg.neighbors import NeighborSampler
from pyg_relkg.nn.models.classifier.ensemble import ClassifierEnsemble, members
from pyg_relkg.nn.models.classifier.model import EntityClassifier
from pyg_relkg.optim import MOMENTS, RowOptimizer
from pyg_relkg.recipes.base import FLOATS_PER_TRIPLE, Need, Recipe, weights_need
from pyg_relkg.training.labels.cross_validation import (
    FOLDS,
    MAX_EPOCHS,
    best_choice,
    deal_folds,
    held_out_probabilities,
)
from pyg_relkg.training.labels.objective import LabelObjective
from pyg_relkg.training.trainer import Stage

SKIP_CHOICE = {"num_bases", "with_full", "weight_decay", "embedding_channels"}
SKIP_CHOICE |= {"epochs", "minutes", "batch_size", "num_neighbors"}
"""If one of these is given, there is no cross-validation."""
FULL = {"num_bases": 0, "weight_decay": 0.0}
"""The R-GCN paper's other recipe. Decay would soon erase full weights, which few labels use."""
MIN_LABELS, MAX_FLOATS = 40, 1 << 28
CPU = torch.device("cpu")
Classifier = EntityClassifier | ClassifierEnsemble


class ClassifierRecipe(Recipe):
    """The model sees the triples of all splits."""

    def __init__(self, graph: KnowledgeGraph, examples: Examples, world: World = ALONE) -> None:
        super().__init__("R-GCN", graph)
        self.examples, self.world = examples, world
        self.classes = sorted({label for _, label in examples["train"]})
        self.train_ids = torch.tensor([entity for entity, _ in examples["train"]])
        self._samplers: dict[torch.device, NeighborSampler] = {}
        self._reached: dict[int, Tensor] = {}
        self._is_cross_validated = False

    def sampler(self, device: torch.device) -> NeighborSampler:
        """Returns the graph's sampler, which is built once for each device."""
        if device not in self._samplers:
            self._samplers[device] = self.graph.message_graph(self.graph.facts.to(device)).sampler
        return self._samplers[device]

    def reads(self) -> set[str]:
        return set(TASK_SETTINGS["classify"])

    def settings(self, values: Mapping[str, Any]) -> Settings:
        return super().settings(section("classify") | dict(values))

    def choose(self, given: Mapping[str, Any]) -> Settings:
        bases_shrink_it = 2 * self.graph.num_relations > section("classify")["num_bases"]
        settings = self.settings(given if bases_shrink_it else {"num_bases": 0, **given})
        options = [settings, self.settings({**settings, **FULL})]
        if given.keys() & SKIP_CHOICE or not self._can_cross_validate(options):
            return settings
        # The first rank chooses for all, since others may round differently.
        chosen = self.world.broadcast(
            partial(self._cross_validated, options if bases_shrink_it else options[1:])
        )
        self._is_cross_validated = True
        return self.settings({**settings, **chosen})

    def _can_cross_validate(self, options: list[Settings]) -> bool:
        labels = len(self.train_ids)
        is_enough = labels >= max(MIN_LABELS, FOLDS * len(self.classes))
        scores = 8 * max(self.graph.num_nodes, MAX_EPOCHS * labels) * len(self.classes)
        needs = (self.need(option, CPU).floats for option in options)
        return is_enough and scores < MAX_FLOATS and max(needs) < MAX_FLOATS

    def _cross_validated(self, options: list[Settings]) -> dict[str, Any]:
        """``options`` are the settings with bases and with full weights, or only the latter."""
        settings, y = options[0], self._labels()
        begin("Cross-validation")

        def start(option: Settings) -> tuple[EntityClassifier, torch.optim.Optimizer]:
            model = self._member(option, self._trained(option), option.num_bases)
            return model, self._optimizer(model, option)

        with seeded(settings.seed, 0, CPU):
            shared = self.sampler(CPU)(self.train_ids, [-1] * settings.num_layers), y, deal_folds(y)
            found = [held_out_probabilities(partial(start, o), *shared) for o in options]
        kept, epochs = best_choice([found[0], found[-1]], y)
        has_both = len(kept) == len(options) == 2
        chosen = options[min(kept[0], len(options) - 1)]
        return {name: chosen[name] for name in FULL} | {"epochs": epochs, "with_full": has_both}

    def _labels(self) -> Tensor:
        index = {label: i for i, label in enumerate(self.classes)}
        return torch.tensor([index[label] for _, label in self.examples["train"]])

    def notes(self) -> Iterator[str]:
        if self._is_cross_validated:
            yield "Cross-validation on the training labels chose the weights and the epochs"

    def sampled(self, given: Mapping[str, Any]) -> Settings | None:
        if given.get("num_neighbors") == 0:
            return None
        self._is_cross_validated = False
        return self.choose(section("classify-sampled") | dict(given))

    def need(self, settings: Settings, device: torch.device) -> Need:
        graph, trained = self.graph, self._trained(settings)
        with seeded(0, 0, CPU):
            with torch.device("meta"):
                sketch = self._model(settings, trained)
            batch = torch.randperm(len(self.train_ids))[: settings.batch_size or None]
            hops = [settings.num_neighbors or -1] * settings.num_layers
            subgraph = self.sampler(CPU)(self.train_ids[batch], hops)
        width = max(settings.hidden_channels, settings.embedding_channels)
        looked_up = 0 if settings.embedding_channels else 12 * settings.num_bases
        working = len(subgraph.edges[0]) * (4 * width + looked_up) + 3 * graph.num_nodes * width
        working += 4 * (len(subgraph.edges[-1]) + len(batch)) * len(self.classes)
        working += FLOATS_PER_TRIPLE * len(graph.facts)
        sizes = f"{len(subgraph.nodes):,} entities in a step"
        options = "--num-neighbors, --batch-size, --num-bases or --hidden-channels"
        return weights_need(sketch, len(MOMENTS["adam"]), working, sizes, options)

    def build(self, settings: Settings) -> Classifier:
        return self._model(settings, self._trained(settings))

    def _trained(self, settings: Settings) -> Tensor:
        """The entities that get weights: with one-hot input, only those that training reaches."""
        if settings.embedding_channels:
            return torch.arange(self.graph.num_nodes)
        if (hops := settings.num_layers) not in self._reached:
            self._reached[hops] = self.sampler(CPU)(self.train_ids, [-1] * hops).nodes
        return self._reached[hops]

    def _model(self, settings: Settings, trained: Tensor) -> Classifier:
        first = self._member(settings, trained, settings.num_bases)
        if not settings.with_full:
            return first
        return ClassifierEnsemble([first, self._member(settings, trained, 0)])

    def _member(self, settings: Settings, trained: Tensor, num_bases: int) -> EntityClassifier:
        return EntityClassifier(
            trained,
            self.graph.num_nodes,
            2 * self.graph.num_relations,
            settings.hidden_channels,
            settings.num_layers,
            len(self.classes),
            num_bases or None,
            self.graph.features_by_start,
            settings.embedding_channels,
        )

    def stage(self, model: Classifier, settings: Settings, world: World) -> Stage:
        device = next(model.parameters()).device
        y = self._labels().to(device)
        batches = settings.batch_size, settings.num_neighbors
        objective = LabelObjective(
            members(model), self.sampler(device), self.train_ids.to(device), y, *batches, world
        )
        schedule = Schedule(
            settings.epochs, settings.minutes, validate_every=1, patience=0, average=0
        )
        return Stage(model, objective, self._optimizer(model, settings), schedule)

    def _optimizer(self, model: Classifier, settings: Settings) -> RowOptimizer:
        first = list(members(model)[0].convs[0].parameters())  # A second member has no decay.
        rest = [weight for weight in model.parameters() if weight not in set(first)]
        groups = [{"params": first, "weight_decay": settings.weight_decay}, {"params": rest}]
        return RowOptimizer(groups, "adam", settings.lr)

    def summary(self, settings: Settings) -> str:
        weights = f"{settings.num_bases} bases" if settings.num_bases else "full weights"
        weights += " averaged with full weights" if settings.with_full else ""
        return (
            f"{len(self.classes)} classes, {len(self.examples['train']):,} training and "
            f"{len(self.examples['test']):,} test labels, {weights}, {settings.epochs} epochs"
        )
