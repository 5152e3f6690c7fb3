"""The optimiser of a path model."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from pyg_relkg.nn.models.paths.net import PathNet

BETA1, BETA2 = 0.9, 0.99
MAX_NORM, WARM_UP_STEPS = 2.0, 20
NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
"""Five rounds of this odd polynomial take all singular values of a matrix to about one."""


class PathOptimizer(torch.optim.Optimizer):
    """`Muon <https://kellerjordan.github.io/posts/muon/>`_ for hidden layers, AdamW for the rest.

    A step also clips the gradients' norm, and the first few warm up. Their count is in the state,
    so a resumed run goes on where it was.
    """

    def __init__(self, model: PathNet, lr: float, weight_decay: float = 0.0) -> None:
        # The rows of an output layer belong to relations or buckets, as those of a table do.
        outputs = model.queries.rel_lin, model.queries.prior_lin
        linear = (m for m in model.modules() if isinstance(m, torch.nn.Linear))
        matrices = [module.weight for module in linear if module not in outputs]
        others = [weight for weight in model.parameters() if all(weight is not m for m in matrices)]
        groups: list[dict[str, Any]] = [{"params": others}, {"params": matrices}]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        others, matrices = (
            [weight for weight in group["params"] if weight.grad is not None]
            for group in self.param_groups
        )
        torch.nn.utils.clip_grad_norm_(others + matrices, MAX_NORM, foreach=True)
        for weight in others:
            if not (state := self.state[weight]):
                state.update(exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
                state["step"] = weight.new_zeros((), dtype=torch.float32)
            state["step"] = state["step"].to(weight.device)  # Loading leaves it on the CPU.
        warmth = min(1, (int(self.state[others[0]]["step"]) + 1) / WARM_UP_STEPS)
        self._adamw(others, warmth * self.param_groups[0]["lr"])
        for shape in dict.fromkeys(weight.shape for weight in matrices):
            alike = [weight for weight in matrices if weight.shape == shape]
            self._muon(alike, warmth * self.param_groups[1]["lr"])

    def _adamw(self, weights: list[Tensor], lr: float) -> None:
        states = [self.state[weight] for weight in weights]
        adamw(
            params=weights,
            grads=[weight.grad for weight in weights if weight.grad is not None],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=lr,
            weight_decay=self.defaults["weight_decay"],
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, weights: list[Tensor], lr: float) -> None:
        """Weights of one shape share each operation, as those cost more than their arithmetic."""
        directions = _orthogonalize(torch.stack([self._direction(weight) for weight in weights]))
        tallness = max(1, directions.size(1) / directions.size(2))
        for weight, direction in zip(weights, directions, strict=True):
            weight.mul_(1 - lr * self.defaults["weight_decay"])
            weight.sub_(direction, alpha=lr * tallness**0.5)

    def _direction(self, weight: Tensor) -> Tensor:
        assert weight.grad is not None
        if not (state := self.state[weight]):
            state["exp_avg"] = torch.zeros_like(weight)
        return weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - BETA1), BETA1)


def _orthogonalize(x: Tensor) -> Tensor:
    """Of ``[matrices, rows, columns]``."""
    if x.size(1) > x.size(2):
        return _orthogonalize(x.mT).mT
    (a, b, c), x = NEWTON_SCHULZ, x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
