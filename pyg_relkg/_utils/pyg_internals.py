"""Every private API of PyG that we use. ``tests/_utils/test_internals.py`` checks each one."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

# A base class of ours between a layer and PyG's would make PyKEEN take the layer for one of PyG's,
# and fail on import. So at run time this is a mixin.
_Base: Any = MessagePassing if TYPE_CHECKING else object


def sorted_edge_index(src: Tensor, dst: Tensor, ptr: Tensor, size: tuple[int, int]) -> EdgeIndex:
    """The edges by target. PyG would compute ``ptr`` by an operation that Apple's MPS lacks."""
    edges = EdgeIndex(
        torch.stack([src, dst]).long()[:, dst.argsort()], sparse_size=size, sort_order="col"
    )
    edges._indptr = ptr
    return edges


class MessagePassingMixin(_Base):
    """Keeps a layer's real ``propagate``, and tells what PyG has attached to the layer."""

    def has_hooks(self, *steps: str) -> bool:
        """Whether a hook watches one of these methods."""
        kinds = "forward_hooks", "forward_pre_hooks"
        return any(getattr(self, f"_{step}_{kind}") for step in steps for kind in kinds)

    def explanation_mask(self) -> Tensor | None:
        """Returns the factor that an explainer puts on each edge, if one is at work."""
        if not self.explain or self._edge_mask is None:
            return None
        return self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask

    def argument_names(self, method: str) -> list[str]:
        """Returns the arguments that ``message`` or ``aggregate`` takes."""
        return self.inspector.get_param_names(method)

    def _collect(self, args: Any, edge_index: Any, size: Any, kwargs: dict[str, Any]) -> Any:
        # Offers all of `propagate`'s arguments as one, `call`. Were they separate, PyG would
        # refuse a subclass that gives one of those names another type than we do.
        return super()._collect(args, edge_index, size, kwargs | {"call": kwargs})

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        # PyG would generate a `propagate` for TorchScript. A subclass inherits that in place
        # of the real one, and then ignores explanation masks.
        pass
