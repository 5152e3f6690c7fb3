"""Says where training went wrong, once a number is no longer finite."""

import torch


def divergence(model: torch.nn.Module, when: str) -> FloatingPointError:
    """Returns an error that names the parameter most to blame."""
    sizes = {name: _largest(weight) for name, weight in model.named_parameters()}
    name = max(sizes, key=lambda name: sizes[name])
    state = (
        "is not finite" if sizes[name] == torch.inf else f"has the largest value, {sizes[name]:.3g}"
    )
    return FloatingPointError(
        f"Training diverged {when}: {name} {state}. Try a lower learning rate"
    )


def _largest(weight: torch.Tensor) -> float:
    if weight.numel() == 0:
        return 0.0
    return float(weight.detach().abs().nan_to_num(torch.inf, torch.inf).max())
