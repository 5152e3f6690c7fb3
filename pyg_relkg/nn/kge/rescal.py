import torch
from torch import Tensor

from pyg_relkg.nn.kge.base import ScoringHead, for_each_row
from pyg_relkg.ops.matmul.grouped import grouped_matmul, looked_up_matmul, matmul


class RESCAL(ScoringHead):
    r"""RESCAL (Nickel et al., 2011), the bilinear score :math:`h^\top W_r t`.

    A row of ``rel_emb`` is :math:`W_r`, flattened. ``margin`` is that of :meth:`loss`. See
    :class:`ScoringHead` for the other arguments.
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
        self.rel_emb = self.relation_table(hidden_channels**2)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.node_emb.weight)
        torch.nn.init.normal_(self.rel_emb.weight, std=self.hidden_channels**-0.5)

    def _matrices(self, relation: Tensor) -> Tensor:
        return relation.view(-1, self.hidden_channels, self.hidden_channels)

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        table, rel_type = self.rel_emb, for_each_row(rel_type, x)
        is_whole = self.learn_reverse and self.relation_shift is None and not table.sparse
        is_whole = is_whole and self.reads_plainly([table], "relation", "embed_relation")
        if is_whole and x.is_cpu and len(x) > len(table.weight):
            return grouped_matmul(x, self._matrices(table.weight).to(x.dtype), rel_type)  # No copy.

        def matrices(rel: Tensor) -> Tensor:
            return self._matrices(self.relation(rel))

        return looked_up_matmul(x, matrices, rel_type, 2 * self.num_relations)

    def invert(self, relation: Tensor) -> Tensor:
        return self._matrices(relation).mT.flatten(1)

    def score_relations(self, x: Tensor, y: Tensor) -> Tensor:
        pairs = (x.unsqueeze(2) * y.unsqueeze(1)).flatten(1)
        return matmul(pairs, self.forward_relations().T)
