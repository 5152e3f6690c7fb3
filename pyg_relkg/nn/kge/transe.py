import torch
from torch import Tensor

from pyg_relkg.nn.kge.base import ScoringHead, unit


class TransE(ScoringHead):
    r"""TransE (Bordes et al., 2013): :math:`-\lVert h + r - t \rVert_p`.

    Args:
        margin: The margin of :meth:`loss`.
        p_norm: The order :math:`p` of the norm.
        normalize: Whether entities are scaled to unit :math:`p`-norm whenever they are scored.

    See :class:`ScoringHead` for the other arguments.
    """

    p_norm: float

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        p_norm: float = 1.0,
        sparse: bool = False,
        *,
        normalize: bool = True,
        learn_reverse: bool = False,
    ) -> None:
        sizes = num_nodes, num_relations, hidden_channels
        super().__init__(*sizes, sparse, learn_reverse=learn_reverse)
        self.margin, self.p_norm, self.normalize = margin, p_norm, normalize
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        limit = 6 * self.hidden_channels**-0.5
        self.node_emb.weight.uniform_(-limit, limit)
        self.rel_emb.weight.copy_(unit(self.rel_emb.weight.uniform_(-limit, limit), self.p_norm))

    def entities(self, index: Tensor | None = None, z: Tensor | None = None) -> Tensor:
        vectors = super().entities(index, z)
        return unit(vectors, self.p_norm) if self.normalize else vectors

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        return x + self.relation(rel_type)

    def invert(self, relation: Tensor) -> Tensor:
        return -relation

    def score_relations(self, x: Tensor, y: Tensor) -> Tensor:
        return self.compare(y - x, self.forward_relations(), x.new_empty(0))
