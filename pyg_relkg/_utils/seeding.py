"""Repeatable random draws."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@contextmanager
def seeded(seed: int, stream: int, device: torch.device) -> Iterator[None]:
    """Makes a block repeatable, and leaves the caller's random state as it was."""
    devices = [] if device.type == "cpu" else [device.index or 0]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        # `torch.manual_seed` also seeds the GPUs, whose state a block on the CPU does not restore.
        generator = torch if devices else torch.default_generator
        generator.manual_seed(int(np.random.SeedSequence([seed, stream]).generate_state(1)[0]))
        yield


class without_random_weights(TorchFunctionMode):
    """Skips the initialisation of a model whose weights are about to be loaded."""

    FILLS = Tensor.normal_, Tensor.uniform_, torch.nn.init.normal_, torch.nn.init.uniform_

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func in self.FILLS:
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **kwargs or {})
