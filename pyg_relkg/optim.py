"""Adam and Adagrad whose step costs as much as the rows that it touches."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pyg_relkg._utils.torch_internals import sparse_rows
from pyg_relkg.ops.embedding.descent import Rule, descend, descend_rows, is_fused

MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "adagrad": ("sum",)}


class RowOptimizer(torch.optim.Optimizer):
    """Torch's ``"adam"`` or ``"adagrad"``, for dense and sparse gradients alike.

    Under a sparse gradient, the other rows and their moments stay as they are.

    Args:
        params: Parameters, or groups of them with an ``lr`` and ``weight_decay`` of their own.
        name: ``"adam"`` or ``"adagrad"``.
        lr: The learning rate.
    """

    def __init__(self, params: Iterable[Any], name: str, lr: float) -> None:
        if name not in MOMENTS:
            raise ValueError(f"Expected an optimiser among {list(MOMENTS)} (got {name!r})")
        super().__init__(params, {"name": name, "lr": lr, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Updates the weights in place."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._step(weight, weight.grad, group)

    def _step(self, weight: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        name = group["name"]
        if not (state := self.state[weight]):
            state.update({key: torch.zeros_like(weight) for key in MOMENTS[name]})
            state["step"] = torch.zeros(())
        step = state["step"] = state["step"].to(
            weight.device if is_fused(name, weight.device) else "cpu"
        )
        tables = [weight, *(state[key] for key in MOMENTS[name])]
        rule = Rule(name, group["lr"], group["weight_decay"])
        if grad.is_sparse:
            descend_rows(rule, step, *sparse_rows(grad), *tables)
        else:
            descend(rule, step, grad, *tables)
