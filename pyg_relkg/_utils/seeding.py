"""Repeatable random draws."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, stream: int, device: torch.device) -> Iterator[None]:
    """Makes a block repeatable, and leaves the caller's random state as it was."""
    devices = [] if device.type == "cpu" else [device.index or 0]
    was = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        # `torch.manual_seed` also seeds the GPUs, whose state a block on the CPU does not restore.
        generator = torch if devices else torch.default_generator
        generator.manual_seed(int(np.random.SeedSequence([seed, stream]).generate_state(1)[0]))
        if devices and not was:  # The CPU kernels that we use are deterministic as they are.
            torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            if devices:
                torch.use_deterministic_algorithms(was, warn_only=warned)
