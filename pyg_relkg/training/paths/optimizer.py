"""The optimiser of a path model."""

from itertools import product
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
    so a resumed run goes on where it was. With ``shared_lr``, the weights that came pretrained
    learn at that rate, and do not decay.
    """

    def __init__(
        self, model: PathNet, lr: float, weight_decay: float = 0.0, shared_lr: float | None = None
    ) -> None:
        # The rows of an output layer belong to relations or buckets, as those of a table do.
        matrices = {
            module.weight
            for name, module in model.named_modules()
            if isinstance(module, torch.nn.Linear)
            and not name.endswith(("rel_lin", "prior_lin", "_out"))
        }
        shared = set() if shared_lr is None else set(model.shared_weights().values())
        groups: list[dict[str, Any]] = []
        for is_shared, is_matrix in product((False, True), repeat=2):
            weights = [
                weight
                for weight in model.parameters()
                if (weight in shared, weight in matrices) == (is_shared, is_matrix)
            ]
            own = {"lr": shared_lr, "weight_decay": 0.0} if is_shared else {}
            groups += [{"params": weights, "muon": is_matrix, **own}] if weights else []
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        groups = [
            (group, [weight for weight in group["params"] if weight.grad is not None])
            for group in self.param_groups
        ]
        every = [weight for _, weights in groups for weight in weights]
        torch.nn.utils.clip_grad_norm_(every, MAX_NORM, foreach=True)
        steps = int(self.state[every[0]].get("step", 0))
        warmth = min(1, (steps + 1) / WARM_UP_STEPS)
        for group, weights in groups:
            move = self._muon if group["muon"] else self._adamw
            move(weights, warmth * group["lr"], group["weight_decay"])

    def _adamw(self, weights: list[Tensor], lr: float, decay: float) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state.update(exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
                state["step"] = weight.new_zeros((), dtype=torch.float32)
            state["step"] = state["step"].to(weight.device)  # Loading leaves it on the CPU.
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
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, weights: list[Tensor], lr: float, decay: float) -> None:
        """Weights of one shape share each operation, as those cost more than their arithmetic."""
        for shape in dict.fromkeys(weight.shape for weight in weights):
            alike = [weight for weight in weights if weight.shape == shape]
            directions = _orthogonalize(torch.stack([self._direction(weight) for weight in alike]))
            tallness = max(1, shape[0] / shape[1])
            for weight, direction in zip(alike, directions, strict=True):
                weight.mul_(1 - lr * decay).sub_(direction, alpha=lr * tallness**0.5)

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
