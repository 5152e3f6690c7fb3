"""The recipe of the R-GCN paper's entity classifier."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pyg_relkg._utils.distributed import World
from pyg_relkg._utils.seeding import seeded
from pyg_relkg._utils.settings import Settings
from pyg_relkg.config.defaults import section
from pyg_relkg.config.recipe import FLOATS_PER_TRIPLE, Need, Recipe, weights_need
from pyg_relkg.config.settings import TASK_SETTINGS
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.examples import Examples
from pyg_relkg.neighbors import NeighborSampler
from pyg_relkg.nn.models.entity_classifier import EntityClassifier
from pyg_relkg.optim import MOMENTS, RowOptimizer
from pyg_relkg.training.label_objective import LabelObjective
from pyg_relkg.training.settings import Schedule
from pyg_relkg.training.trainer import Stage


class ClassifierRecipe(Recipe):
    """The model sees the triples of all splits."""

    def __init__(self, graph: KnowledgeGraph, examples: Examples) -> None:
        super().__init__("R-GCN", graph)
        self.examples = examples
        self.classes = sorted({label for _, label in examples["train"]})
        self.train_ids = torch.tensor([entity for entity, _ in examples["train"]])
        self._samplers: dict[torch.device, NeighborSampler] = {}
        self._reached: dict[int, Tensor] = {}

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
        return self.settings(given if bases_shrink_it else {"num_bases": 0, **given})

    def sampled(self, given: Mapping[str, Any]) -> Settings | None:
        if given.get("num_neighbors") == 0:
            return None
        return self.choose(section("classify-sampled") | dict(given))

    def need(self, settings: Settings) -> Need:
        graph, cpu, trained = self.graph, torch.device("cpu"), self._trained(settings)
        with seeded(0, 0, cpu):
            with torch.device("meta"):
                sketch = self._model(settings, trained)
            batch = self.train_ids[
                torch.randperm(len(self.train_ids))[: settings.batch_size or None]
            ]
            subgraph = self.sampler(cpu)(
                batch, [settings.num_neighbors or -1] * settings.num_layers
            )
        width = max(settings.hidden_channels, settings.embedding_channels)
        looked_up = 0 if settings.embedding_channels else 12 * settings.num_bases
        working = len(subgraph.edges[0]) * (4 * width + looked_up) + 3 * graph.num_nodes * width
        working += 4 * (len(subgraph.edges[-1]) + len(batch)) * len(self.classes)
        working += FLOATS_PER_TRIPLE * len(graph.facts)
        sizes = f"{len(subgraph.nodes):,} entities in a step"
        options = "--num-neighbors, --batch-size, --num-bases or --hidden-channels"
        return weights_need(sketch, len(MOMENTS["adam"]), working, sizes, options)

    def build(self, settings: Settings) -> EntityClassifier:
        return self._model(settings, self._trained(settings))

    def _trained(self, settings: Settings) -> Tensor:
        """The entities that get weights: with one-hot input, only those that training reaches."""
        if settings.embedding_channels:
            return torch.arange(self.graph.num_nodes)
        if (hops := settings.num_layers) not in self._reached:
            self._reached[hops] = self.sampler(torch.device("cpu"))(
                self.train_ids, [-1] * hops
            ).nodes
        return self._reached[hops]

    def _model(self, settings: Settings, trained: Tensor) -> EntityClassifier:
        return EntityClassifier(
            trained,
            self.graph.num_nodes,
            2 * self.graph.num_relations,
            settings.hidden_channels,
            settings.num_layers,
            len(self.classes),
            settings.num_bases or None,
            self.graph.features_by_start,
            settings.embedding_channels,
        )

    def stage(self, model: EntityClassifier, settings: Settings, world: World) -> Stage:
        device = next(model.parameters()).device
        index = {label: i for i, label in enumerate(self.classes)}
        y = torch.tensor([index[label] for _, label in self.examples["train"]], device=device)
        batches = settings.batch_size, settings.num_neighbors
        objective = LabelObjective(
            model, self.sampler(device), self.train_ids.to(device), y, *batches, world
        )

        first = list(model.convs[0].parameters())
        rest = [weight for weight in model.parameters() if weight not in set(first)]
        groups = [{"params": first, "weight_decay": settings.weight_decay}, {"params": rest}]
        schedule = Schedule(
            settings.epochs, settings.minutes, validate_every=1, patience=0, average=0
        )
        return Stage(model, objective, RowOptimizer(groups, "adam", settings.lr), schedule)

    def summary(self, settings: Settings) -> str:
        return (
            f"{len(self.classes)} classes, {len(self.examples['train']):,} training and "
            f"{len(self.examples['test']):,} test labels, {settings.epochs} epochs"
        )
