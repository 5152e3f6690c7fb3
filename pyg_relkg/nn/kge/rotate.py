import math

import torch
from torch import Tensor

from pyg_relkg.nn.kge.base import ScoringHead
from pyg_relkg.ops.embedding.complex import complex_product
from pyg_relkg.ops.embedding.distance import in_tiles, sum_of_moduli


class RotatE(ScoringHead):
    r"""`RotatE <https://arxiv.org/abs/1902.10197>`_: :math:`\gamma - \lVert h \circ r - t \rVert`,
    where each :math:`r_i = e^{i \theta_i}` is a rotation.

    Args:
        margin: The constant :math:`\gamma`.
        moduli: Whether the norm is the paper's sum of moduli, in place of PyG's L2 norm.

    See :class:`ScoringHead` for the other arguments.
    """

    is_complex = True
    p_norm = 2.0

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        sparse: bool = False,
        *,
        moduli: bool = False,
        learn_reverse: bool = False,
    ) -> None:
        sizes = num_nodes, num_relations, hidden_channels
        super().__init__(*sizes, sparse, learn_reverse=learn_reverse)
        self.margin, self.moduli = margin, moduli
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.uniform_(self.rel_emb.weight, 0, math.tau)

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        return complex_product(x, self.per_relation(self._rotation, rel_type))

    def _rotation(self, rel_type: Tensor) -> Tensor:
        angle = self.relation(rel_type)
        return torch.cat([angle.cos(), angle.sin()], dim=-1)

    def invert(self, relation: Tensor) -> Tensor:
        return -relation

    def compare(self, query: Tensor, candidates: Tensor, rel_type: Tensor) -> Tensor:
        if not self.moduli:
            return super().compare(query, candidates, rel_type)
        if candidates.dim() == 2:
            return -in_tiles(sum_of_moduli, query, candidates)
        return -sum_of_moduli(query.unsqueeze(1) - candidates)

    @property
    def compares_by_product(self) -> bool:
        return type(self).compare is RotatE.compare and not self.moduli

    @property
    def offset(self) -> float:
        return self.margin

    def relation_penalty(self, rel_type: Tensor, p: int) -> Tensor:
        return self.rel_emb.weight.new_zeros(len(rel_type))  # Every rotation has modulus 1.
