from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.inits import glorot, zeros
from torch_geometric.typing import OptTensor
from torch_geometric.utils import degree

from pyg_relkg._utils.text import unknown
from pyg_relkg.nn.conv.edges import checked_edges
from pyg_relkg.nn.conv.planned import PlannedMixin
from pyg_relkg.ops.embedding.complex import complex_product
from pyg_relkg.ops.matmul.grouped import matmul
from pyg_relkg.ops.relational.pairs import Shape, check_edges

COMPOSITIONS = ("mult", "sub", "corr")


class CompGCNConv(PlannedMixin, MessagePassing):
    r"""The layer of `"Composition-based Multi-Relational Graph Convolutional Networks"
    <https://arxiv.org/abs/1911.03082>`_, which also gives new relation vectors.

    .. math::
        \mathbf{h}'_v = \frac{1}{3} \Big( \mathbf{W}_0 \, \phi(\mathbf{h}_v, \mathbf{z}_0) + \sum_d
        \frac{1}{c_{v,d}} \sum_{(u, r) \in \mathcal{N}_d(v)} \mathbf{W}_d \, \phi(\mathbf{h}_u,
        \mathbf{z}_r) \Big), \qquad \mathbf{z}'_r = \mathbf{W}_{\mathrm{rel}} \mathbf{z}_r

    The direction :math:`d` is forward for the first half of the relations, and backward for the
    second half, which are their reverses. :math:`c_{v,d}` counts the edges of one direction.

    Args:
        in_channels: The width of the nodes' and the relations' vectors.
        out_channels: Their width afterwards.
        num_relations: Number of relations, reverses included.
        composition: :math:`\phi` multiplies (``"mult"``), subtracts (``"sub"``), or is the
            circular correlation (``"corr"``).
        bias: Whether to add a learned bias.

    Example:
        >>> conv = CompGCNConv(16, 32, num_relations=6)
        >>> edge_index, edge_type = torch.randint(10, (2, 40)), torch.randint(6, (40,))
        >>> x, rel = conv(torch.randn(10, 16), edge_index, edge_type, torch.randn(6, 16))
        >>> x.shape, rel.shape
        (torch.Size([10, 32]), torch.Size([6, 32]))
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int,
        composition: str = "mult",
        bias: bool = True,
    ) -> None:
        if composition not in COMPOSITIONS:
            raise unknown("composition", composition, COMPOSITIONS)
        if num_relations % 2:
            raise ValueError(f"Expected each relation and its reverse (got {num_relations} in all)")
        super().__init__(aggr="add", node_dim=0)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.num_relations, self.composition = num_relations, composition
        self.weight = Parameter(torch.empty(2, in_channels, out_channels))
        self.root = Parameter(torch.empty(in_channels, out_channels))
        self.root_rel = Parameter(torch.empty(1, in_channels))
        self.rel_weight = Parameter(torch.empty(in_channels, out_channels))
        self.register_parameter("bias", Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws all weights anew."""
        super().reset_parameters()
        for weight in self.weight, self.root, self.root_rel, self.rel_weight:
            glorot(weight)
        zeros(self.bias)

    @torch.compiler.disable  # Shapes depend on the edges, and the kernels are fused already.
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor,
        edge_type: Tensor,
        rel: Tensor,
        edge_weight: OptTensor = None,
        edge_norm: OptTensor = None,
    ) -> tuple[Tensor, Tensor]:
        """Runs the layer.

        Args:
            x: Features ``[nodes, in_channels]``, or a (source, target) pair of these.
            edge_index: ``[2, edges]``, with the reversed edges.
            edge_type: ``[edges]``, in ``[0, num_relations)``.
            rel: ``[num_relations, in_channels]``.
            edge_weight: ``[edges]``. Scales each message.
            edge_norm: ``[edges]``. Takes the place of :math:`1 / c_{v,d}`.

        Returns:
            The new vectors of the targets, and those of the relations.
        """
        (src, dst), edge_type = checked_edges(edge_index, edge_type, edge_weight, edge_norm)
        x_src, x_dst = self.feature_pair(x, self.in_channels)
        if rel.shape != (expected := (self.num_relations, self.in_channels)):
            raise ValueError(f"Expected 'rel' of shape {list(expected)} (got {list(rel.shape)})")
        check_edges(src, dst, edge_type, Shape(len(x_src), len(x_dst), self.num_relations, False))

        # Each target has a sum for each direction, so the weights apply after all summing.
        slot, size = 2 * dst.long() + (edge_type >= self.num_relations // 2), 2 * len(x_dst)
        if edge_norm is None:
            edge_norm = (
                1 / degree(slot, size, torch.long).to(torch.promote_types(rel.dtype, torch.float32))
            )[slot]
        factor = edge_norm if edge_weight is None else edge_norm * edge_weight
        x_src, z = self._encode(x_src, is_node=True), self._encode(rel.to(x_dst.dtype))
        if self.needs_messages(CompGCNConv):
            edges, inputs = torch.stack([src.long(), slot]), {"edge_type": edge_type, "z": z}
            sums = self.propagate(
                edges, (len(x_src), size), x=(x_src, None), factor=factor, **inputs
            )
        else:
            shape = Shape(len(x_src), size, self.num_relations, False)
            sums = self.propagate_fused(src, slot, edge_type, shape, x=x_src, z=z, factor=factor)

        own_rel = self._encode(self.root_rel.to(x_dst.dtype))
        own = self._compose(self._encode(x_dst, is_node=True), own_rel)
        sums = sums.view(len(x_dst), 2 * own.size(1))
        weight, root = (self._decoding(w / 3).to(own.dtype) for w in (self.weight, self.root))
        out = matmul(sums, weight.flatten(0, 1)) + matmul(own, root)
        return out if self.bias is None else out + self.bias.to(out.dtype), self.relations(rel)

    def relations(self, rel: Tensor) -> Tensor:
        """Returns the new relation vectors, which do not depend on the graph."""
        return rel @ self.rel_weight.to(rel.dtype)

    def message(self, x_j: Tensor, edge_type: Tensor, z: Tensor, factor: Tensor) -> Tensor:
        """Returns each edge's composition, before its direction's weight."""
        return self._compose(x_j, z.index_select(0, edge_type)) * factor.to(z.dtype).unsqueeze(1)

    def message_and_aggregate(
        self, edge_index: EdgeIndex, plan: Any, planned: Any, x: Tensor, z: Tensor, factor: Tensor
    ) -> Tensor:
        """Returns the sums of the compositions, from one for each (node, relation) pair."""
        self.check_planned(edge_index, planned)
        of_rows = z.index_select(0, plan.row_relations)
        return plan.aggregate(x, lambda rows: self._compose(rows, of_rows), factor, False)

    # These three make every composition linear in the node's vector, as the plan needs.

    def _encode(self, x: Tensor, is_node: bool = False) -> Tensor:
        """Correlation is a product of spectra. For subtraction, a node carries its own weight."""
        if self.composition == "corr":
            return x @ _fourier(x.size(1), x.dtype, x.device)[0]
        return F.pad(x, (0, 1), value=1.0) if is_node and self.composition == "sub" else x

    def _compose(self, x: Tensor, z: Tensor) -> Tensor:
        if self.composition == "corr":
            return complex_product(x, z.expand_as(x), conjugate_first=True)
        return x * z if self.composition == "mult" else x[:, :-1] - x[:, -1:] * z

    def _decoding(self, weight: Tensor) -> Tensor:
        """``weight``, for compositions that are still encoded."""
        if self.composition != "corr":
            return weight
        return _fourier(self.in_channels, weight.dtype, weight.device)[1] @ weight

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, num_relations={self.num_relations}"
        return f"{type(self).__name__}({sizes}, composition={self.composition!r})"


@lru_cache(8)
@torch.inference_mode(False)
def _fourier(width: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The matrices to a spectrum, as real and then imaginary parts, and back."""
    spectra = torch.fft.rfft(torch.eye(width, dtype=torch.float64))
    units = torch.eye(spectra.size(1), dtype=torch.complex128)
    back = torch.fft.irfft(torch.cat([units, 1j * units]), width)
    return torch.cat([spectra.real, spectra.imag], 1).to(device, dtype), back.to(device, dtype)
