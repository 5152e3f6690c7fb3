"""Adam and Adagrad whose step costs as much as the rows that it touches."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam

from pyg_relkg._utils.torch_internals import touched_rows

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
        tables = [weight, *(state[key] for key in MOMENTS[name])]
        if not grad.is_sparse:
            return _update(group, state["step"], grad, *tables)
        rows, values = touched_rows(grad)
        parts = [table.index_select(0, rows) for table in tables]
        _update(group, state["step"], values, *parts)
        for table, part in zip(tables, parts, strict=True):
            table[rows] = part
        return None


def _update(
    group: dict[str, Any], step: Tensor, grad: Tensor, weight: Tensor, *moments: Tensor
) -> None:
    shared: dict[str, Any] = {"lr": group["lr"], "weight_decay": group["weight_decay"]}
    shared |= {"maximize": False, "state_steps": [step], "fused": weight.is_cpu}
    if group["name"] == "adagrad":
        adagrad([weight], [grad], [moments[0]], lr_decay=0.0, eps=1e-10, **shared)
    else:
        shared |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
        adam([weight], [grad], [moments[0]], [moments[1]], [], **shared)
