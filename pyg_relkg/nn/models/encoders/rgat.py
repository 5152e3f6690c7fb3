from typing import Any

from torch import Tensor

from pyg_relkg.nn.conv.rgat_conv import RGATConv
from pyg_relkg.nn.models.encoders.stack import RelationalGNN


class RGAT(RelationalGNN):
    """A stack of :class:`RGATConv` layers, whose ``heads`` share each layer's width.

    It takes the arguments of :class:`RelationalGNN`. Others, such as ``num_blocks``, go to the
    layers. Attention sets the weight of each edge, so ``edge_weight`` and ``edge_norm`` are unused.

    Example:
        >>> model = RGAT(16, 32, num_layers=2, num_relations=3, heads=2)
        >>> edge_index, edge_type = torch.randint(10, (2, 40)), torch.randint(3, (40,))
        >>> model(torch.randn(10, 16), edge_index, edge_type).shape
        torch.Size([10, 32])
    """

    def init_conv(
        self, in_channels: int, out_channels: int, num_relations: int, heads: int = 1, **kwargs: Any
    ) -> RGATConv:
        """Returns one new :class:`RGATConv`."""
        if out_channels % heads:
            raise ValueError(f"Expected 'heads' ({heads}) to divide the width (got {out_channels})")
        return RGATConv(in_channels, out_channels // heads, num_relations, heads=heads, **kwargs)

    def convolve(self, depth: int, x: Any, *edges: Tensor | None) -> Tensor:
        """Returns the output of one layer."""
        return self.convs[depth](x, *edges[:2])
