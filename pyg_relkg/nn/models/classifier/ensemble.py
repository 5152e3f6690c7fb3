from collections.abc import Callable

import torch
from torch import Tensor

from pyg_relkg.neighbors import NeighborSampler
from pyg_relkg.nn.models.classifier.model import EntityClassifier


class ClassifierEnsemble(torch.nn.ModuleList):
    """Several of :class:`EntityClassifier`, which train apart and average their probabilities."""

    def exact_logits(
        self,
        graph: NeighborSampler,
        nodes: Tensor,
        finish: Callable[[Tensor], Tensor] = lambda logits: logits,
    ) -> Tensor:
        """Returns the logarithms of the mean probabilities, after ``finish``."""
        each = torch.stack([member.exact_logits(graph, nodes) for member in members(self)])
        return finish(each.log_softmax(2).logsumexp(0).log_softmax(1))


def members(model: EntityClassifier | ClassifierEnsemble) -> list[EntityClassifier]:
    return [each for each in model.modules() if isinstance(each, EntityClassifier)]
