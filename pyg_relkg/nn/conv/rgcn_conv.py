from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedParameter
from torch.nn.parameter import is_lazy
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.inits import glorot, zeros
from torch_geometric.typing import OptTensor  # PyG's inspector cannot read `Tensor | None`.
from torch_geometric.utils import scatter

from pyg_relkg.nn.axes import RELATIONS, Axis
from pyg_relkg.nn.conv import subclassing
from pyg_relkg.nn.conv.edges import checked_edges
from pyg_relkg.nn.conv.planned import OptInt, PlannedMixin
from pyg_relkg.ops.basic import check_range
from pyg_relkg.ops.matmul.grouped import grouped_matmul, matmul
from pyg_relkg.ops.relational.dense import DensePlan, suits_dense
from pyg_relkg.ops.relational.pairs import Shape, check_edges
from pyg_relkg.ops.relational.plan import table_pattern, table_rows
from pyg_relkg.triples import Triples

Pair = tuple[Tensor, Tensor]
AGGREGATIONS = ("mean", "add", "sum", "max", "min")
NO_TORCHSCRIPT = "RGCNConv cannot be scripted or traced; use it as it is, or with torch.compile"


class RGCNConv(PlannedMixin, MessagePassing):
    r"""The relational graph convolution of `"Modeling Relational Data with Graph Convolutional
    Networks" <https://arxiv.org/abs/1703.06103>`_, with the interface and parameters of PyG's.

    .. math::
        \mathbf{h}'_v = \mathbf{W}_0 \mathbf{h}_v + \sum_r \sum_{u \in \mathcal{N}_r(v)}
        \frac{1}{c_{v,r}} \mathbf{W}_r \mathbf{h}_u, \qquad c_{v,r} = |\mathcal{N}_r(v)|

    Args:
        in_channels: Input width, or the (source, target) widths. ``-1`` takes it from the first
            input. Without features, the number of nodes.
        out_channels: Output width.
        num_relations: Number of relations.
        num_bases: If set, :math:`\mathbf{W}_r = \sum_b a_{rb} \mathbf{V}_b`.
        num_blocks: If set, :math:`\mathbf{W}_r` is block-diagonal.
        aggr: ``"mean"``, ``"add"``/``"sum"``, ``"max"`` or ``"min"``, within each relation.
        root_weight: Whether to add :math:`\mathbf{W}_0 \mathbf{h}_v`.
        is_sorted: Accepted as in PyG. The order of the edges never matters here.
        bias: Whether to add a learned bias.
        **kwargs: Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`, such as ``flow``.

    Example:
        >>> conv = RGCNConv(16, 32, num_relations=3)
        >>> edge_index, edge_type = torch.randint(10, (2, 40)), torch.randint(3, (40,))
        >>> conv(torch.randn(10, 16), edge_index, edge_type).shape
        torch.Size([10, 32])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: str = "mean",
        root_weight: bool = True,
        is_sorted: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        if aggr not in AGGREGATIONS:
            raise ValueError(f"Expected 'aggr' to be one of {AGGREGATIONS} (got {aggr!r})")
        if num_bases is not None and num_blocks is not None:
            raise ValueError("Expected at most one of 'num_bases' and 'num_blocks' (got both)")
        for name, count in ("num_bases", num_bases), ("num_blocks", num_blocks):
            if count is not None and count < 1:
                raise ValueError(f"Expected '{name}' to be positive or None (got {count})")
        kwargs.pop("decomposed_layers", None)  # It splits messages, which we do not build.
        super().__init__(aggr=aggr, node_dim=0, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.num_relations, self.num_bases, self.num_blocks = num_relations, num_bases, num_blocks
        self.is_sorted = is_sorted
        subclassing.check_signatures(self)

        source, target = (in_channels,) * 2 if isinstance(in_channels, int) else in_channels
        self.weight = _parameter(*self._weight_shape(source))
        self.register_parameter("comp", _parameter(num_relations, num_bases) if num_bases else None)
        self.register_parameter("root", _parameter(target, out_channels) if root_weight else None)
        self.register_parameter("bias", _parameter(out_channels) if bias else None)
        self.reset_parameters()

    def table_axes(self) -> dict[str, Axis]:
        """Returns the weights that have a row for each relation."""
        return {"weight" if self.comp is None else "comp": RELATIONS}

    def reset_parameters(self) -> None:
        """Draws all weights anew."""
        super().reset_parameters()
        for parameter in self.weight, self.comp, self.root:
            if not is_lazy(parameter):
                glorot(parameter)
        zeros(self.bias)

    @property
    def in_channels_l(self) -> int:
        """The width of the source features."""
        return -1 if is_lazy(self.weight) else self.weight.size(-2) * (self.num_blocks or 1)

    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor | None] | None,
        edge_index: Tensor,
        edge_type: OptTensor = None,
        edge_weight: OptTensor = None,
        edge_norm: OptTensor = None,
    ) -> Tensor:
        r"""Runs the layer.

        Args:
            x: Features ``[nodes, in_channels]``; node ids ``[nodes]`` that stand for one-hot
                features; ``None`` for the ids ``0 .. in_channels - 1``; or a (source, target)
                pair of these.
            edge_index: ``[2, edges]``.
            edge_type: ``[edges]``, in ``[0, num_relations)``.
            edge_weight: ``[edges]``. Scales each message; :math:`c_{v,r}` still counts edges.
            edge_norm: ``[edges]``. Takes the place of :math:`1 / c_{v,r}`.

        Returns:
            ``[targets, out_channels]``, in the dtype of ``x`` or of autocast.
        """
        return self._forward(x, edge_index, edge_type, edge_weight, edge_norm)

    @torch.compiler.disable  # Shapes depend on the edges, and the kernels are fused already.
    def _forward(
        self,
        x: Any,
        edge_index: Tensor,
        edge_type: Any,
        edge_weight: OptTensor,
        edge_norm: OptTensor,
    ) -> Tensor:
        if torch.jit.is_tracing():  # A trace would keep these edges for good.
            raise NotImplementedError(NO_TORCHSCRIPT)
        edge_index, edge_type = checked_edges(edge_index, edge_type, edge_weight, edge_norm)
        x_src, x_dst = self._checked_features(*(x if isinstance(x, tuple | list) else (x, x)))
        reduce = "sum" if self.aggr == "add" else self.aggr
        if edge_norm is not None:
            if reduce in ("max", "min"):
                raise ValueError(f"'edge_norm' needs aggr='mean' or 'add' (got '{reduce}')")
            edge_weight = edge_norm if edge_weight is None else edge_norm * edge_weight
            reduce = "sum"

        dtype = x_src.dtype if x_src.is_floating_point() else self.weight.dtype
        if torch.is_autocast_enabled(x_src.device.type) and dtype != torch.float64:
            dtype = torch.get_autocast_dtype(x_src.device.type)
        if x_src.is_floating_point():
            x_src = x_src.to(dtype)
        src, dst = edge_index if self.flow == "source_to_target" else edge_index.flip(0)
        if subclassing.needs_relation_loop(self, RGCNConv, not x_src.is_floating_point()):
            shape = Shape(len(x_src), len(x_dst), self.num_relations, False)
            check_edges(src, dst, edge_type, shape)
            matrices = self._matrices(dtype if x_src.is_floating_point() else self.weight.dtype)
            inputs = (x_src, x_dst), (src, dst), edge_type, edge_weight
            out = subclassing.relation_loop(self, matrices, *inputs).to(dtype)
        else:
            per_edge = reduce in ("max", "min") or self.needs_messages(RGCNConv)
            run = self._per_edge if per_edge else self._fused
            out = run((x_src, x_dst), Triples(src, edge_type, dst), edge_weight, reduce).to(dtype)

        if self.root is None:
            return out if self.bias is None else out + self.bias.to(dtype)
        if x_dst.is_floating_point():
            root = matmul(x_dst.to(dtype), self.root.to(dtype))
        else:
            root = self.root.index_select(0, x_dst).to(dtype)
        root += out
        return root if self.bias is None else root.add_(self.bias.to(dtype))

    # The fused path ##########################################################################

    def _fused(self, x: Pair, edges: Triples, edge_weight: OptTensor, reduce: str) -> Tensor:
        (x_src, x_dst), src, edge_type, dst = x, edges.head, edges.rel, edges.tail
        if featureless := not x_src.is_floating_point():
            check_range("edge_index", src, x_src.size(0))
            src = x_src.index_select(0, src.long())
        num_sources = self.in_channels_l if featureless else x_src.size(0)
        shape = Shape(num_sources, x_dst.size(0), self.num_relations, featureless)
        is_small = suits_dense(shape, src.numel(), self.in_channels_l)
        plan = DensePlan(src, dst, edge_type, shape) if is_small else None
        inputs = {"x": x_src, "edge_weight": edge_weight, "reduce": reduce}
        return self.propagate_fused(src, dst, edge_type, shape, plan, **inputs)

    def message_and_aggregate(
        self,
        edge_index: EdgeIndex,
        x: Tensor,
        plan: Any,
        planned: Any,
        edge_weight: OptTensor,
        reduce: str,
    ) -> Tensor:
        """Returns the sum of all messages at each target, without building the messages."""
        self.check_planned(edge_index, planned)
        if plan.shape.featureless:
            return plan.look_up(self.weight, self.comp, edge_weight, reduce == "mean")
        return plan.convolve(x, self._matrices(x.dtype), edge_weight, reduce == "mean")

    # The per-edge path #######################################################################

    def _per_edge(self, x: Pair, edges: Triples, edge_weight: OptTensor, reduce: str) -> Tensor:
        (x_src, x_dst), src, edge_type, dst = x, edges.head, edges.rel, edges.tail
        check_edges(src, dst, edge_type, Shape(len(x_src), len(x_dst), self.num_relations, False))
        src, dst, edge_type = src.long(), dst.long(), edge_type.long()
        transformed = not x_src.is_floating_point()
        if transformed:  # The rows W_r[u] become the sources, so a message is always a vector.
            key = x_src.long()[src] * self.num_relations + edge_type
            key, src = key.unique(return_inverse=True)
            node, rel = key // self.num_relations, key % self.num_relations
            pattern = table_pattern(node, rel, self.weight, self.comp)
            x_src = table_rows(pattern, rel, self.weight, self.comp)
        step = 1 if self.flow == "source_to_target" else -1
        return self.propagate(
            torch.stack([src, dst][::step]),
            size=(x_src.size(0), x_dst.size(0))[::step],
            x=(x_src, x_dst)[::step],
            edge_type=edge_type,
            edge_type_ptr=None,
            edge_weight=edge_weight,
            reduce=reduce,
            transformed=transformed,
        )

    def message(self, x_j: Tensor, edge_type_ptr: OptTensor = None) -> Tensor:
        """Returns the source's features, before :math:`W_r`. The signature is PyG's."""
        return x_j

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        ptr: OptTensor = None,
        dim_size: OptInt = None,
        call: Any = None,
    ) -> Tensor:
        """Reduces within each (target, relation), applies :math:`W_r`, and returns their sum.

        With PyG's arguments alone, it is PyG's plain aggregation.
        """
        if call is None or "transformed" not in call:
            return super().aggregate(inputs, index, ptr, dim_size)
        edge_type, edge_weight, reduce = call["edge_type"], call["edge_weight"], call["reduce"]
        dtype = inputs.dtype
        inputs = inputs.to(torch.promote_types(dtype, torch.float32))  # Half sums stall at hubs.
        if edge_weight is not None:
            inputs = inputs * edge_weight.to(inputs.dtype).unsqueeze(1)
        pair, slot = (index * self.num_relations + edge_type).unique(return_inverse=True)
        rows = scatter(inputs, slot, dim=0, dim_size=pair.numel(), reduce=reduce)
        if not call["transformed"]:
            rows = grouped_matmul(rows.to(dtype), self._matrices(dtype), pair % self.num_relations)
        target = pair // self.num_relations
        return scatter(rows.to(inputs.dtype), target, dim=0, dim_size=dim_size).to(dtype)

    # Parameters and input ####################################################################

    def _matrices(self, dtype: torch.dtype) -> Tensor:
        if self.comp is None:
            return self.weight.to(dtype)
        mixed = matmul(self.comp, self.weight.flatten(1))
        return mixed.view(self.num_relations, *self.weight.shape[1:]).to(dtype)

    def _weight_shape(self, width: int) -> tuple[int, ...]:
        blocks = self.num_blocks
        if blocks is None:
            return self.num_bases or self.num_relations, width, self.out_channels
        if max(width, 0) % blocks or self.out_channels % blocks:
            raise ValueError(
                f"Expected 'num_blocks' ({blocks}) to divide both the input and the output "
                f"width (got {width} and {self.out_channels})"
            )
        return self.num_relations, blocks, width // blocks, self.out_channels // blocks

    def _checked_features(
        self, x_src: Tensor | None, x_dst: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if is_lazy(self.weight):
            _materialize(self.weight, self._weight_shape(_width(x_src)))
        if is_lazy(self.root):
            _materialize(self.root, (_width(x_dst), self.out_channels))
        if x_dst is None and x_src is not None:
            raise ValueError("Expected target features or ids as the second item of 'x' (got None)")
        x_src = self._checked(x_src, self.in_channels_l)
        x_dst = x_src if x_dst is None else x_dst
        if self.num_blocks is not None and not x_src.is_floating_point():
            raise ValueError("'num_blocks' needs node features; use 'num_bases' without them")
        if self.root is None:
            return x_src, x_dst
        return x_src, self._checked(x_dst, self.root.size(0))

    def _checked(self, x: Tensor | None, width: int) -> Tensor:
        if x is None:
            return torch.arange(width, device=self.weight.device)
        if x.layout == torch.strided and x.is_floating_point() and x.shape[1:] == (width,):
            return x
        if x.layout == torch.strided and not x.is_floating_point() and x.dim() == 1:
            check_range("x", x, width)
            return x.long()
        raise ValueError(
            f"Expected 'x' to be dense float features [nodes, {width}] or integer node ids "
            f"[nodes] (got {x.dtype} {list(x.shape)}, {x.layout})"
        )

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        # A lazy parameter cannot be detached.
        keep_vars = keep_vars or is_lazy(self.weight) or is_lazy(self.root)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        for name, value in self.named_parameters(recurse=False):
            saved = state_dict.get(prefix + name)
            if saved is not None and is_lazy(value) and not is_lazy(saved):
                width = saved.size(-2)  # The rest of the shape is then checked as usual.
                if name == "weight":
                    _materialize(value, self._weight_shape(width * (self.num_blocks or 1)))
                else:
                    _materialize(value, (width, self.out_channels))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def __prepare_scriptable__(self) -> None:
        raise NotImplementedError(NO_TORCHSCRIPT)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, "
            f"num_relations={self.num_relations})"
        )


FastRGCNConv = RGCNConv


def _parameter(*shape: int) -> Any:
    return UninitializedParameter() if min(shape) < 0 else Parameter(torch.empty(shape))


def _width(x: Tensor | None) -> int:
    if x is None or not x.is_floating_point():
        raise ValueError("in_channels=-1 needs node features; without, give the number of nodes")
    if x.dim() != 2:
        raise ValueError(f"Expected 'x' of shape [nodes, channels] (got {list(x.shape)})")
    return x.size(1)


def _materialize(parameter: Any, shape: tuple[int, ...]) -> None:
    with torch.inference_mode(False):
        parameter.materialize(shape)
        glorot(parameter)
