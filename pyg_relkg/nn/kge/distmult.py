from torch import Tensor

from pyg_relkg.nn.kge.base import ScoringHead
from pyg_relkg.ops.matmul.grouped import matmul


class DistMult(ScoringHead):
    r"""`DistMult <https://arxiv.org/abs/1412.6575>`_: :math:`\sum_i h_i r_i t_i`.

    ``margin`` is that of :meth:`loss`. See :class:`ScoringHead` for the other arguments.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        sparse: bool = False,
        *,
        learn_reverse: bool = False,
    ) -> None:
        sizes = num_nodes, num_relations, hidden_channels
        super().__init__(*sizes, sparse, learn_reverse=learn_reverse)
        self.margin = margin
        self.reset_parameters()

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        return x * self.relation(rel_type)

    def invert(self, relation: Tensor) -> Tensor:
        return relation

    def score_relations(self, x: Tensor, y: Tensor) -> Tensor:
        return matmul(x * y, self.forward_relations().T)
