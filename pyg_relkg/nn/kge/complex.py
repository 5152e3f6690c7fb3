import torch
from torch import Tensor

from pyg_relkg.nn.kge.base import ScoringHead
from pyg_relkg.ops.embedding.complex import complex_product, conjugate
from pyg_relkg.ops.matmul.grouped import matmul


class ComplEx(ScoringHead):
    r"""`ComplEx <https://arxiv.org/abs/1606.06357>`_: :math:`\mathrm{Re} \sum_i h_i r_i \bar t_i`.

    ``hidden_channels`` is the rank: the number of complex coordinates. See :class:`ScoringHead`.
    """

    is_complex = True

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        sparse: bool = False,
        *,
        learn_reverse: bool = False,
    ) -> None:
        sizes = num_nodes, num_relations, hidden_channels
        super().__init__(*sizes, sparse, learn_reverse=learn_reverse)
        self.rel_emb_im = self.relation_table(hidden_channels)
        self.reset_parameters()

    def relation_tables(self) -> list[torch.nn.Embedding]:
        return [self.rel_emb, self.rel_emb_im]

    def embed_relation(self, row: Tensor) -> Tensor:
        return torch.cat([self.rel_emb(row), self.rel_emb_im(row)], dim=-1)

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        return complex_product(x, self.per_relation(self.relation, rel_type))

    def invert(self, relation: Tensor) -> Tensor:
        return conjugate(relation)

    def score_relations(self, x: Tensor, y: Tensor) -> Tensor:
        return matmul(complex_product(x, y, conjugate_first=True), self.forward_relations().T)
