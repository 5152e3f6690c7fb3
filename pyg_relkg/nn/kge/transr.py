import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.losses import power_penalty
from pyg_relkg.nn.kge.base import ScoringHead
from pyg_relkg.ops.distance import pairwise_distance, recomputed
from pyg_relkg.ops.grouped import grouped_matmul

MAX_PROJECTED = 1 << 24


class TransR(ScoringHead):
    r"""TransR (Lin et al., 2015): :math:`-\lVert M_r h + r - M_r t \rVert_p`.

    A row of ``proj_emb`` is :math:`M_r^\top`, flattened. It starts as the identity. A learned
    reverse has its own :math:`r` and shares :math:`M_r`.

    Args:
        margin: The margin of :meth:`loss`.
        p_norm: The order :math:`p` of the norm.
        relation_channels: The width of the relation space. (default: ``hidden_channels``)

    See :class:`ScoringHead` for the other arguments.
    """

    p_norm: float

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        p_norm: float = 2.0,
        sparse: bool = False,
        *,
        relation_channels: int | None = None,
        learn_reverse: bool = False,
    ) -> None:
        sizes = num_nodes, num_relations, hidden_channels
        super().__init__(*sizes, sparse, learn_reverse=learn_reverse)
        self.margin, self.p_norm = margin, p_norm
        self.relation_channels = width = relation_channels or hidden_channels
        self.rel_emb = self.relation_table(width)
        self.proj_emb = torch.nn.Embedding(num_relations, hidden_channels * width, sparse=sparse)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.proj_emb.weight.copy_(
            torch.eye(self.hidden_channels, self.relation_channels).flatten()
        )

    def _projections(self, rel_type: Tensor) -> tuple[Tensor, Tensor]:
        """The matrices in use, and which of them each row takes."""
        rel, group = (rel_type % self.num_relations).unique(return_inverse=True)
        return self.proj_emb(rel).view(-1, self.hidden_channels, self.relation_channels), group

    def _project(self, x: Tensor, rel_type: Tensor) -> Tensor:
        matrices, group = self._projections(rel_type)
        return grouped_matmul(x, matrices.to(x.dtype), group)

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        return self._project(x, rel_type) + self.relation(rel_type)

    def invert(self, relation: Tensor) -> Tensor:
        return -relation

    def compare(self, query: Tensor, candidates: Tensor, rel_type: Tensor) -> Tensor:
        if candidates.dim() == 3:
            rel = rel_type.repeat_interleave(candidates.size(1))
            projected = self._project(candidates.flatten(0, 1), rel)
            return super().compare(query, projected.unflatten(0, candidates.shape[:2]), rel_type)
        if query.size(0) == 0:
            return query.new_empty(0, candidates.size(0))

        def distances(query: Tensor, candidates: Tensor, matrix: Tensor) -> Tensor:
            return pairwise_distance(query, candidates @ matrix, self.p_norm)

        # One relation's projection of the candidates exists at a time.
        matrices, group = self._projections(rel_type)
        order = group.argsort(stable=True)
        queries = query.index_select(0, order).split(group.bincount().tolist())
        parts = [
            recomputed(distances, rows, candidates, matrix)
            for rows, matrix in zip(queries, matrices, strict=True)
        ]
        return -torch.cat(parts).index_select(0, order.argsort())

    @property
    def has_factors(self) -> bool:
        return type(self).compare is TransR.compare and self.p_norm == 2

    def factors(
        self, query: Tensor, candidates: Tensor, rel_type: Tensor
    ) -> tuple[Tensor, Tensor] | None:
        """Returns factors of ``|q|^2 - 2 (M^T q) . t + |M t|^2``. A one-hot vector picks ``M``."""
        matrices, group = self._projections(rel_type)
        size = len(matrices) * len(candidates) * self.relation_channels
        if not self.has_factors or size > MAX_PROJECTED:
            return None
        projected = candidates @ matrices.transpose(0, 1).flatten(1)
        lengths = power_penalty(projected.view(-1, self.relation_channels), 2)
        left = [
            grouped_matmul(query, matrices.mT, group),
            F.one_hot(group, len(matrices)).to(query.dtype),
            query.square().sum(1, keepdim=True),
        ]
        right = F.pad(lengths.view(len(candidates), -1), (0, 1), value=1.0)
        return torch.cat(left, dim=1), torch.cat([-2 * candidates, right], dim=1)
