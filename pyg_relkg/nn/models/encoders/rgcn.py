from typing import Any

from pyg_relkg.nn.conv.rgcn_conv import RGCNConv
from pyg_relkg.nn.models.encoders.stack import RelationalGNN


class RGCN(RelationalGNN):
    """A stack of :class:`RGCNConv` layers, as in `"Modeling Relational Data with Graph
    Convolutional Networks" <https://arxiv.org/abs/1703.06103>`_.

    It takes the arguments of :class:`RelationalGNN`. Others, such as ``num_bases``, go to the
    layers.

    Example:
        >>> model = RGCN(16, 32, num_layers=2, num_relations=3, num_bases=2)
        >>> edge_index, edge_type = torch.randint(10, (2, 40)), torch.randint(3, (40,))
        >>> model(torch.randn(10, 16), edge_index, edge_type).shape
        torch.Size([10, 32])
    """

    def init_conv(
        self, in_channels: int, out_channels: int, num_relations: int, **kwargs: Any
    ) -> RGCNConv:
        """Returns one new :class:`RGCNConv`."""
        return RGCNConv(in_channels, out_channels, num_relations, **kwargs)
