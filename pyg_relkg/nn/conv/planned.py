"""What the layers that sum their messages by a plan have in common."""

from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_relkg._utils.pyg_internals import MessagePassingMixin, sorted_edge_index
from pyg_relkg.nn.conv.subclassing import overrides
from pyg_relkg.ops.basic import pointers
from pyg_relkg.ops.relational.pairs import Shape
from pyg_relkg.ops.relational.plan import Plan, plan_for

OptInt = Optional[int]  # noqa: UP045


class PlannedMixin(MessagePassingMixin):
    """Keeps the plan of the latest edges, and hands it to ``message_and_aggregate``."""

    SUPPORTS_FUSED_EDGE_INDEX = True
    _plan: Plan | None = None

    def needs_messages(self, base: type) -> bool:
        """Whether anything needs the messages one by one, in the caller's order."""
        is_changed = any(overrides(self, base, method) for method in ("message", "aggregate"))
        is_watched = self.has_hooks("propagate", "message", "aggregate")
        return bool(self.explain or not self.fuse or is_watched or is_changed)

    def propagate_fused(
        self,
        src: Tensor,
        dst: Tensor,
        rel: Tensor,
        shape: Shape,
        /,
        plan: Any = None,
        **inputs: Any,
    ) -> Tensor:
        """Calls ``message_and_aggregate`` with the ``plan``, and then ``update``."""
        if plan is None:
            self._plan = plan = plan_for(src, dst, rel, shape, self._plan)
        steps = self.propagate, self.message_and_aggregate, self.update
        if not self.has_hooks("message_and_aggregate") and all(map(_is_built_in, steps)):
            # Nobody watches, and on a small graph `propagate` takes as long as the sums.
            return self.update(self.message_and_aggregate(None, plan=plan, planned=None, **inputs))
        edges = sorted_edge_index(src, dst, pointers(dst.long(), shape.num_targets), shape[:2])
        return self.propagate(edges, plan=plan, planned=edges, **inputs)

    @staticmethod
    def check_planned(edge_index: EdgeIndex, planned: EdgeIndex) -> None:
        if edge_index is not planned:
            raise ValueError("To change the edges, use 'register_propagate_forward_pre_hook'")

    @staticmethod
    def feature_pair(x: Any, width: int) -> tuple[Tensor, Tensor]:
        """Returns two checked matrices of features, in autocast's dtype if that is on."""
        pair = tuple(x) if isinstance(x, tuple | list) else (x, x)
        for each in pair:
            if (
                not isinstance(each, Tensor)
                or not each.is_floating_point()
                or each.shape[1:] != (width,)
            ):
                found = f"{each.dtype} {list(each.shape)}" if isinstance(each, Tensor) else each
                raise ValueError(
                    f"Expected 'x' to be float features [nodes, {width}] (got {found})"
                )
        place, dtype = pair[0].device.type, pair[0].dtype
        if torch.is_autocast_enabled(place) and dtype != torch.float64:
            dtype = torch.get_autocast_dtype(place)
        return pair[0].to(dtype), pair[1].to(dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_plan": None}


def _is_built_in(method: Any) -> bool:
    return getattr(method, "__module__", "").startswith(("pyg_relkg.", "torch_geometric."))
