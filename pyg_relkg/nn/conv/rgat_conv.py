from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter
from torch_geometric import EdgeIndex
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.inits import constant, glorot, ones, zeros
from torch_geometric.typing import OptTensor
from torch_geometric.utils import degree, softmax

from pyg_relkg._utils.text import unknown
from pyg_relkg.nn.axes import RELATIONS, Axis
from pyg_relkg.nn.conv.edges import checked_edges
from pyg_relkg.nn.conv.planned import OptInt, PlannedMixin
from pyg_relkg.ops.matmul.grouped import grouped_matmul, matmul
from pyg_relkg.ops.relational.pairs import Shape, check_edges

MECHANISMS = ("across-relation", "within-relation")
ADDITIVE, MULTIPLICATIVE = "additive-self-attention", "multiplicative-self-attention"
MODS = ("additive", "scaled", "f-additive", "f-scaled")


class RGATConv(PlannedMixin, MessagePassing):
    r"""The layer of `"Relational Graph Attention Networks" <https://arxiv.org/abs/1904.05811>`_,
    with the interface and parameters of PyG's.

    .. math::
        \mathbf{h}'_v = \sum_r \sum_{u \in \mathcal{N}_r(v)} \alpha_{u,r,v} \mathbf{W}_r
        \mathbf{h}_u, \qquad \alpha = \mathrm{softmax}(\mathrm{LeakyReLU}(\mathbf{Q}^\top
        \mathbf{W}_r \mathbf{h}_v + \mathbf{K}^\top \mathbf{W}_r \mathbf{h}_u))

    Args:
        in_channels: Input width.
        out_channels: Output width of one head.
        num_relations: Number of relations.
        num_bases: As in :class:`RGCNConv`.
        num_blocks: As in :class:`RGCNConv`.
        mod: How the output keeps the number of neighbours: ``"additive"``, ``"scaled"``,
            ``"f-additive"``, ``"f-scaled"``, or not at all.
        attention_mechanism: The softmax is ``"across-relation"`` or ``"within-relation"``.
        attention_mode: ``"additive-self-attention"``, or ``"multiplicative-self-attention"`` for
            the product of the two terms.
        heads: Number of attention heads.
        dim: Attention weights for each head. Above 1, it needs the multiplicative mode.
        concat: Whether the heads are concatenated, and not averaged.
        negative_slope: That of the LeakyReLU.
        dropout: The share of attention weights dropped in training. It excludes ``mod``.
        edge_dim: The width of ``edge_attr``, which adds a third term to the attention.
        bias: Whether to add a learned bias.
        **kwargs: Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Example:
        >>> conv = RGATConv(16, 8, num_relations=3, heads=4)
        >>> edge_index, edge_type = torch.randint(10, (2, 40)), torch.randint(3, (40,))
        >>> conv(torch.randn(10, 16), edge_index, edge_type).shape
        torch.Size([10, 32])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        mod: str | None = None,
        attention_mechanism: str = "across-relation",
        attention_mode: str = ADDITIVE,
        heads: int = 1,
        dim: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(node_dim=0, **{"aggr": "add", **kwargs})
        self.in_channels, self.out_channels = in_channels, out_channels
        self.num_relations, self.num_bases, self.num_blocks = num_relations, num_bases, num_blocks
        self.attention_mechanism, self.attention_mode = attention_mechanism, attention_mode
        self.mod, self.heads, self.dim, self.concat = mod, heads, dim, concat
        self.negative_slope, self.dropout, self.edge_dim = negative_slope, dropout, edge_dim
        self._alpha: Tensor | None = None
        self._check_arguments()

        width, scores = heads * out_channels, heads * dim
        self.q, self.k = _parameter(width, scores), _parameter(width, scores)
        out_width = (heads if concat else 1) * dim * out_channels
        self.register_parameter("bias", _parameter(out_width) if bias else None)
        self.lin_edge = None if edge_dim is None else Linear(edge_dim, width, False, "glorot")
        self.register_parameter("e", None if edge_dim is None else _parameter(width, scores))
        if num_bases is not None:
            self.att = _parameter(num_relations, num_bases)
            self.basis = _parameter(num_bases, in_channels, width)
        elif num_blocks is not None:
            block = in_channels // num_blocks, width // num_blocks
            self.weight = _parameter(num_relations, num_blocks, *block)
        else:
            self.weight = _parameter(num_relations, in_channels, width)
        self.w = _parameter(out_channels)
        self.l1, self.b1 = _parameter(1, out_channels), _parameter(1, out_channels)
        self.l2, self.b2 = _parameter(out_channels, out_channels), _parameter(1, out_channels)
        self.reset_parameters()

    def table_axes(self) -> dict[str, Axis]:
        """Returns the weights that have a row for each relation."""
        return {"weight" if self.num_bases is None else "att": RELATIONS}

    def _check_arguments(self) -> None:
        if self.attention_mechanism not in MECHANISMS:
            raise unknown("attention mechanism", self.attention_mechanism, MECHANISMS)
        if self.attention_mode not in (ADDITIVE, MULTIPLICATIVE):
            raise unknown("attention mode", self.attention_mode, (ADDITIVE, MULTIPLICATIVE))
        if self.mod not in (None, *MODS):
            raise unknown("mod", str(self.mod), MODS)
        if self.dim > 1 and self.attention_mode == ADDITIVE:
            raise ValueError(f"A 'dim' above 1 needs attention_mode={MULTIPLICATIVE!r}")
        if self.dropout > 0 and self.mod is not None:
            raise ValueError("Expected at most one of 'dropout' and 'mod' (got both)")
        if self.num_bases is not None and self.num_blocks is not None:
            raise ValueError("Expected at most one of 'num_bases' and 'num_blocks' (got both)")
        widths = self.in_channels, self.heads * self.out_channels
        if self.num_blocks is not None and any(width % self.num_blocks for width in widths):
            raise ValueError(
                f"Expected 'num_blocks' ({self.num_blocks}) to divide both the input width and "
                f"that of all heads (got {widths[0]} and {widths[1]})"
            )

    def reset_parameters(self) -> None:
        """Draws all weights anew."""
        super().reset_parameters()
        matrices = [self.weight] if self.num_bases is None else [self.basis, self.att]
        for weight in *matrices, self.q, self.k, self.e:
            glorot(weight)
        for weight in self.bias, self.b1, self.b2:
            zeros(weight)
        ones(self.w)
        ones(self.l1)
        constant(self.l2, 1 / self.out_channels)
        if self.lin_edge is not None:
            self.lin_edge.reset_parameters()

    @torch.compiler.disable  # Shapes depend on the edges, and the kernels are fused already.
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor,
        edge_type: OptTensor = None,
        edge_attr: OptTensor = None,
        size: Any = None,
        return_attention_weights: Any = None,
    ) -> Any:
        """Runs the layer.

        Args:
            x: Features ``[nodes, in_channels]``, or a (source, target) pair of these.
            edge_index: ``[2, edges]``.
            edge_type: ``[edges]``, in ``[0, num_relations)``.
            edge_attr: ``[edges, edge_dim]``.
            size: Accepted as in PyG. The sizes are those of ``x``.
            return_attention_weights: As in PyG, either truth value asks for the weights.

        Returns:
            The targets' new features. If asked, it is paired with ``edge_index`` and the
            ``[edges, heads * dim]`` attention weights.
        """
        edges, rel = checked_edges(edge_index, edge_type, None, None)
        pair = self.feature_pair(x, self.in_channels)
        step = 1 if self.flow == "source_to_target" else -1
        (x_src, x_dst), (src, dst) = pair[::step], edges.unbind()[::step]
        shape = Shape(len(x_src), len(x_dst), self.num_relations, False)
        if self.aggr in ("add", "sum") and not self.needs_messages(RGATConv):
            inputs = {"x": (x_src, x_dst), "dst": dst.long(), "rel": rel.long()}
            out = self.propagate_fused(src, dst, rel, shape, edge_attr=edge_attr, **inputs)
        else:
            check_edges(src, dst, rel, shape)
            out = self.propagate(edges.long(), x=pair, edge_type=rel.long(), edge_attr=edge_attr)
        alpha, self._alpha = self._alpha, None
        return (out, (edge_index, alpha)) if isinstance(return_attention_weights, bool) else out

    def message_and_aggregate(
        self,
        edge_index: EdgeIndex,
        plan: Any,
        planned: Any,
        x: Any,
        dst: Tensor,
        rel: Tensor,
        edge_attr: OptTensor,
    ) -> Tensor:
        """Returns the sum of all messages at each target, without building the messages."""
        self.check_planned(edge_index, planned)
        (x_src, x_dst), weight = x, self._matrices(x[0].dtype)
        # (x W) Q is x (W Q), which takes a few numbers for each edge in place of a vector.
        query = plan.edge_dots(x_dst, _times(weight, self.q), of_targets=True)
        key = plan.edge_dots(x_src, _times(weight, self.k), of_targets=False)
        alpha = self._attend(query, key, edge_attr, rel, dst, len(x_dst))

        def sums(head: int, edge_weight: OptTensor) -> Tensor:
            columns = slice(head * self.out_channels, (head + 1) * self.out_channels)
            if self.num_blocks is None:
                return plan.convolve(x_src, weight[..., columns], edge_weight, False)
            return plan.convolve(x_src, weight, edge_weight, False)[:, columns]

        each = [sums(i // self.dim, column) for i, column in enumerate(alpha.unbind(1))]
        out = torch.stack(each, 1).unflatten(1, (self.heads, self.dim))
        if self.mod == "additive":
            plain = torch.stack([sums(head, None) for head in range(self.heads)], 1)
            out = out + self.w * plain.unsqueeze(2)
        return out * self._scale(dst, len(x_dst)) if self.mod == "scaled" else out

    def message(
        self,
        x_i: Tensor,
        x_j: Tensor,
        edge_type: Tensor,
        edge_attr: OptTensor,
        index: Tensor,
        ptr: OptTensor,
        size_i: OptInt,
    ) -> Tensor:
        """Returns each edge's weighted message, in PyG's shape."""
        assert size_i is not None
        weight = self._matrices(x_j.dtype)
        query = grouped_matmul(x_i, _times(weight, self.q), edge_type)
        value = grouped_matmul(x_j, weight, edge_type)
        alpha = self._attend(query, value @ self.k, edge_attr, edge_type, index, size_i)
        value = value.view(-1, self.heads, 1, self.out_channels)
        out = value * alpha.view(-1, self.heads, self.dim, 1)
        if self.mod == "additive":
            out = out + self.w * value
        if self.mod == "scaled":
            out = out * self._scale(index, size_i).index_select(0, index)
        return out.squeeze(2) if self.attention_mode == ADDITIVE else out

    def update(self, aggr_out: Tensor) -> Tensor:
        """Returns the heads joined or averaged, plus the bias."""
        out = (aggr_out if self.concat else aggr_out.mean(1)).flatten(1)
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def _attend(
        self, query: Tensor, key: Tensor, edge_attr: OptTensor, rel: Tensor, dst: Tensor, size: int
    ) -> Tensor:
        """The ``[edges, heads * dim]`` factors of the messages."""
        is_additive = self.attention_mode == ADDITIVE
        logit = query + key if is_additive else query * key
        if edge_attr is not None:
            if self.lin_edge is None:
                raise ValueError("'edge_attr' needs a layer that was made with 'edge_dim'")
            own = self.lin_edge(edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr) @ self.e
            logit = logit + own if is_additive else logit * own
        logit = F.leaky_relu(logit, self.negative_slope) if is_additive else logit

        group, num_groups = dst, size
        if self.attention_mechanism == "within-relation":
            pairs, group = (dst * self.num_relations + rel).unique(return_inverse=True)
            num_groups = len(pairs)
        exact = logit.to(torch.promote_types(logit.dtype, torch.float32))  # Half sums stall.
        alpha = self._alpha = softmax(exact, group, num_nodes=num_groups).to(logit.dtype)
        if self.mod == "f-additive":
            return (alpha + 1).where(alpha > 0, alpha)
        if self.mod == "f-scaled":
            return alpha * degree(dst, size, torch.long)[dst].unsqueeze(1)
        return F.dropout(alpha, self.dropout, self.training)

    def _scale(self, dst: Tensor, size: int) -> Tensor:
        """A small network of each target's degree, as ``[targets, 1, 1, out_channels]``."""
        count = degree(dst, size, torch.long).to(self.l1.dtype).view(-1, 1, 1, 1)
        return (count * self.l1 + self.b1).relu() @ self.l2 + self.b2

    def _matrices(self, dtype: torch.dtype) -> Tensor:
        if self.num_bases is None:
            return self.weight.to(dtype)
        return matmul(self.att, self.basis.flatten(1)).unflatten(1, self.basis.shape[1:]).to(dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def _parameter(*shape: int) -> Parameter:
    return Parameter(torch.empty(shape))


def _times(weight: Tensor, matrix: Tensor) -> Tensor:
    """Each relation's full or block-diagonal weight times ``matrix``."""
    matrix = matrix.to(weight.dtype)
    if weight.dim() == 3:
        return weight @ matrix
    return (weight @ matrix.unflatten(0, (weight.size(1), -1))).flatten(1, 2)
