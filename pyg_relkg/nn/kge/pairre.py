import torch
from torch import Tensor

from pyg_relkg.losses import power_penalty
from pyg_relkg.nn.kge.base import ScoringHead, for_each_row, unit
from pyg_relkg.ops.embedding.blocks import Blocks, block_products
from pyg_relkg.ops.embedding.distance import projected_distance
from pyg_relkg.ops.embedding.powers import negative_root


class PairRE(ScoringHead):
    r"""`PairRE <https://arxiv.org/abs/2011.03798>`_: :math:`-\lVert h \circ r^H - t \circ r^T
    \rVert_p`. A row of ``rel_emb`` is :math:`r^H` and then :math:`r^T`.

    Args:
        margin: The margin of :meth:`loss`.
        p_norm: The order :math:`p` of the norm. The paper's is 1, and 2 is many times as fast.
        normalize: Whether entities are scaled to unit length whenever they are scored.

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
        self.rel_emb = self.relation_table(2 * hidden_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.rel_emb.weight.data.sign_()  # As reflections, relations start by keeping all lengths.

    def entities(self, index: Tensor | None = None, z: Tensor | None = None) -> Tensor:
        vectors = super().entities(index, z)
        return unit(vectors, 2) if self.normalize else vectors

    def _factor(self, rel_type: Tensor, end: int) -> Tensor:
        return self.per_relation(lambda rel: self.relation(rel).chunk(2, 1)[end], rel_type)

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        return x * self._factor(rel_type, 0)

    def invert(self, relation: Tensor) -> Tensor:
        return relation.roll(self.hidden_channels, 1)

    def compare(self, query: Tensor, candidates: Tensor, rel_type: Tensor) -> Tensor:
        if candidates.dim() == 3:
            scaled = candidates * self._factor(rel_type, 1).unsqueeze(1)
            return super().compare(query, scaled, rel_type)
        used, group = for_each_row(rel_type, query).unique(return_inverse=True)
        factors = self._factor(used, 1)
        return -projected_distance(query, candidates, group, torch.mul, factors, self.p_norm)

    @property
    def compares_by_product(self) -> bool:
        return type(self).compare is PairRE.compare and self.p_norm == 2

    def compare_blocks(
        self, query: Tensor, candidates: Tensor, rel_type: Tensor, blocks: Blocks
    ) -> Tensor:
        """Returns the scores, from the squared distance ``|q|^2 - 2 (q r) . t + r^2 . t^2``.

        :meta private:
        """
        if not self.compares_by_product:
            return super().compare_blocks(query, candidates, rel_type, blocks)
        factor = self._factor(rel_type, 1)
        products = block_products(query * factor, candidates, blocks, "exact dot")
        lengths = block_products(factor * factor, candidates * candidates, blocks, "exact dot")
        return negative_root(lengths.add(products, alpha=-2) + power_penalty(query, 2)[:, None])
