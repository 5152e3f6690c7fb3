import torch
from torch import Tensor

from pyg_relkg.nn.kge.base import ScoringHead, for_each_row
from pyg_relkg.nn.kge.normalization import QUERY_SCALE, QueryNorm, running_statistics
from pyg_relkg.ops.basic import dropout
from pyg_relkg.ops.matmul.grouped import looked_up_matmul, matmul


class TuckER(ScoringHead):
    r"""`TuckER <https://arxiv.org/abs/1901.09590>`_: :math:`\mathrm{BN}(\mathrm{BN}(h)^\top
    \sum_k r_k W_k) \, t`, where all relations share the core :math:`W`.

    Each reversed relation has a vector of its own. A row of ``core`` is a :math:`W_k`, flattened.

    Args:
        relation_channels: The width of a relation's vector. (default: ``hidden_channels``)
        query_dropout: The share of a query's channels dropped in training.

    See :class:`ScoringHead` for the other arguments.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        sparse: bool = False,
        *,
        relation_channels: int | None = None,
        query_dropout: float = 0.0,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse, learn_reverse=True)
        self.relation_channels = relation_channels or hidden_channels
        self.query_dropout = query_dropout
        self.rel_emb = self.relation_table(self.relation_channels)
        self.core = torch.nn.Embedding(self.relation_channels, hidden_channels**2)
        self.input_norm = QueryNorm(hidden_channels)
        self.query_norm = QueryNorm(hidden_channels, QUERY_SCALE)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        # A diagonal core is a DistMult, which learns much sooner than random matrices do.
        count, width = self.relation_channels, self.hidden_channels
        slices, channels = torch.arange(count).unsqueeze(1), torch.arange(width)
        diagonals = ((slices - channels) % min(count, width) == 0) * count**0.5
        self.core.weight.data.copy_(diagonals.diag_embed().flatten(1))
        self.input_norm.reset_parameters()
        self.query_norm.reset_parameters()

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        def matrices(rel: Tensor) -> Tensor:
            may_round = self.training and torch.is_grad_enabled()
            flat = matmul(self.relation(rel), self.core.weight, may_round)
            return flat.unflatten(1, (x.size(1), -1))

        rel_type = for_each_row(rel_type, x)
        query = looked_up_matmul(self.input_norm(x), matrices, rel_type, 2 * self.num_relations)
        return dropout(self.query_norm(query), self.query_dropout, self.training)

    def score_relations(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns the scores from one query for each slice of the core, as they are linear in r."""
        with running_statistics(self):
            slices = self.input_norm(x) @ self.core.weight.unflatten(1, (x.size(1), -1))
            queries = self.query_norm(slices.flatten(0, 1)).view_as(slices)
            shift = self.query_norm(torch.zeros_like(y))
        by_slice = ((queries - shift) * y).sum(2).T
        return by_slice @ self.forward_relations().T + (shift * y).sum(1, keepdim=True)
