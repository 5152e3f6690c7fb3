"""What a step of entity classification minimises."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg.neighbors import NeighborSampler, Subgraph
from pyg_relkg.nn.models.classifier.model import EntityClassifier


class LabelDraw(NamedTuple):
    """One rank's part of a step."""

    subgraph: Subgraph
    y: Tensor
    batch_size: int
    """The number of labels over all ranks."""


class LabelObjective:
    """The cross-entropy of the labels ``y`` of the entities ``ids``, summed over ``models``.

    ``batch_size`` and ``num_neighbors`` are the settings of the same names.
    """

    def __init__(
        self,
        models: Sequence[EntityClassifier],
        sampler: NeighborSampler,
        ids: Tensor,
        y: Tensor,
        batch_size: int = 0,
        num_neighbors: int = 0,
        world: World = ALONE,
    ) -> None:
        self.models, self.sampler, self.ids, self.y, self.world = models, sampler, ids, y, world
        self.batch_size = batch_size or len(ids)
        self.hops = [num_neighbors or -1] * len(models[0].convs)
        self._fixed: Subgraph | None = None
        if len(self) == 1 and num_neighbors <= 0:
            self._fixed = sampler(ids[world.share], self.hops)

    def __len__(self) -> int:
        return -(-len(self.ids) // self.batch_size)

    def batches(self) -> Sequence[Tensor]:
        if len(self) == 1:
            return [torch.arange(len(self.ids), device=self.ids.device)]
        return torch.randperm(len(self.ids), device=self.ids.device).tensor_split(len(self))

    def draw(self, batch: Tensor) -> LabelDraw | None:
        if len(own := batch[self.world.share]) == 0:
            return None
        subgraph = self._fixed or self.sampler(self.ids[own], self.hops)
        return LabelDraw(subgraph, self.y[own], len(batch))

    def loss(self, draw: LabelDraw) -> Tensor:
        logits = torch.cat([model.logits(draw.subgraph) for model in self.models])
        y = draw.y.repeat(len(self.models))
        return F.cross_entropy(logits, y, reduction="sum") / draw.batch_size
