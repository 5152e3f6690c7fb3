import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.nn.kge.base import ScoringHead
from pyg_relkg.nn.kge.normalization import QUERY_SCALE, QueryNorm
from pyg_relkg.ops.basic import dropout
from pyg_relkg.ops.matmul.products import rounding

KERNEL = 3


class ConvE(ScoringHead):
    r"""`ConvE <https://arxiv.org/abs/1707.01476>`_: :math:`f(\mathrm{vec}(f([\bar h; \bar r] *
    \omega)) W) \, t + b_t`, where :math:`f` is batch normalisation and a ReLU.

    :math:`\bar h` and :math:`\bar r` are the vectors as images, as nearly square as their width
    allows, and are normalised too. An entity's row has :math:`b` as one more channel, so an
    encoder gives that as well. Each reversed relation has a vector of its own.

    Args:
        num_filters: The number of 3 x 3 filters.
        query_dropout: The share of a query's channels, and of the filters, dropped in training.

    See :class:`ScoringHead` for the other arguments.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        sparse: bool = False,
        *,
        num_filters: int = 32,
        query_dropout: float = 0.0,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse, learn_reverse=True)
        self.node_emb = torch.nn.Embedding(num_nodes, hidden_channels + 1, sparse=sparse)
        self.query_dropout = query_dropout
        rows = max(n for n in range(1, int(hidden_channels**0.5) + 1) if hidden_channels % n == 0)
        self.image_size = height, width = 2 * rows, hidden_channels // rows
        if min(height, width) < KERNEL:
            raise ValueError(
                "Expected 'hidden_channels' to make an image of at least 2 x 3, as 8 or 200 do "
                f"(got {hidden_channels})"
            )
        # The normalisation after each of these would cancel a bias.
        self.conv = torch.nn.Conv2d(1, num_filters, KERNEL, bias=False)
        pixels = (height - KERNEL + 1) * (width - KERNEL + 1)
        self.inner_channels = num_filters * pixels
        self.lin = torch.nn.Linear(self.inner_channels, hidden_channels, bias=False)
        self.input_norm, self.conv_norm = QueryNorm(1), QueryNorm(num_filters)
        self.query_norm = QueryNorm(hidden_channels, QUERY_SCALE)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for module in self.conv, self.lin, self.input_norm, self.conv_norm, self.query_norm:
            module.reset_parameters()

    @property
    def entity_channels(self) -> int:
        return self.hidden_channels + 1

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        image = torch.cat([x[:, :-1], self.relation(rel_type)], 1).view(-1, 1, *self.image_size)
        image = self.input_norm(image)
        with rounding(image, len(x) * self.lin.weight.numel(), self.training):
            maps = self.conv_norm(self.conv(image)).relu_()
            hidden = self.lin(F.dropout2d(maps, self.query_dropout, self.training).flatten(1))
        hidden = dropout(hidden.to(image.dtype), self.query_dropout, self.training)
        return F.pad(self.query_norm(hidden).relu(), (0, 1), value=1.0)
