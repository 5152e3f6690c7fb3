import torch
from torch import Tensor

from pyg_relkg.losses import power_penalty
from pyg_relkg.nn.axes import RELATIONS, Axis
from pyg_relkg.nn.kge.base import ScoringHead, for_each_row
from pyg_relkg.ops.basic import send
from pyg_relkg.ops.embedding.blocks import Blocks, block_products
from pyg_relkg.ops.embedding.distance import projected_distance
from pyg_relkg.ops.embedding.powers import negative_root
from pyg_relkg.ops.embedding.projection import projected_lengths
from pyg_relkg.ops.matmul.grouped import looked_up_matmul, sorted_matmul

MAX_PROJECTED = 1 << 26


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

    def table_axes(self) -> dict[str, Axis]:
        """Returns the weights that have a row for each relation."""
        return super().table_axes() | {"proj_emb.weight": RELATIONS}

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.proj_emb.weight.copy_(
            torch.eye(self.hidden_channels, self.relation_channels).flatten()
        )

    def _matrices(self, rel_type: Tensor) -> Tensor:
        flat = self.proj_emb(rel_type % self.num_relations)
        return flat.view(-1, self.hidden_channels, self.relation_channels)

    def _project(self, x: Tensor, rel_type: Tensor) -> Tensor:
        count = self.num_relations
        return looked_up_matmul(x, self._matrices, for_each_row(rel_type, x) % count, count)

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        return self._project(x, rel_type) + self.relation(rel_type)

    def invert(self, relation: Tensor) -> Tensor:
        return -relation

    def compare(self, query: Tensor, candidates: Tensor, rel_type: Tensor) -> Tensor:
        rel_type = for_each_row(rel_type, query)
        if candidates.dim() == 3:
            rel = rel_type.repeat_interleave(candidates.size(1))
            projected = self._project(candidates.flatten(0, 1), rel)
            return super().compare(query, projected.unflatten(0, candidates.shape[:2]), rel_type)
        used, group = (rel_type % self.num_relations).unique(return_inverse=True)
        matrices = self._matrices(used)
        return -projected_distance(query, candidates, group, torch.mm, matrices, self.p_norm)

    @property
    def compares_by_product(self) -> bool:
        return type(self).compare is TransR.compare and self.p_norm == 2

    def compare_blocks(
        self, query: Tensor, candidates: Tensor, rel_type: Tensor, blocks: Blocks
    ) -> Tensor:
        """Returns the scores, from the squared distance ``|q|^2 - 2 (M^T q) . t + |M t|^2``.

        :meta private:
        """
        if not self.compares_by_product:
            return super().compare_blocks(query, candidates, rel_type, blocks)
        # A run is the consecutive queries of one block and relation.
        key = rel_type.cpu() * len(blocks.rows) + blocks.of_row()
        key, run, sizes = key.unique_consecutive(return_inverse=True, return_counts=True)
        if len(key) * max(blocks.columns) * self.hidden_channels > MAX_PROJECTED:
            return super().compare_blocks(query, candidates, rel_type, blocks)
        matrices = self._matrices(send(key // len(blocks.rows), query.device)).to(query.dtype)
        runs = Blocks((key % len(blocks.rows)).bincount().tolist(), blocks.columns)

        lengths = projected_lengths(matrices, candidates, runs)
        lengths = lengths.index_select(0, send(run, query.device))
        back = sorted_matmul(query, matrices.mT, sizes.tolist())
        products = block_products(back, candidates, blocks, "exact dot")
        return negative_root(lengths.add(products, alpha=-2) + power_penalty(query, 2)[:, None])

    def score_relations(self, x: Tensor, y: Tensor) -> Tensor:
        every = torch.arange(self.num_relations, device=x.device)
        difference = (x - y) @ self._matrices(every) + self.forward_relations().unsqueeze(1)
        return -difference.norm(self.p_norm, dim=2).T
