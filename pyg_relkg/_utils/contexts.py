"""Keeps the caller's torch context out of our work."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def without_autocast() -> Iterator[None]:
    with ExitStack() as stack:
        for place in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")):
            stack.enter_context(torch.autocast(place, enabled=False))
        yield


@contextmanager
def own_context() -> Iterator[None]:
    """Torch as in a new process: with gradients, in float32, and with new tensors on the CPU."""
    with without_autocast(), torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        if not (usual := torch.empty(0)).is_cpu:
            stack.enter_context(torch.device("cpu"))
        if usual.dtype != torch.float32:
            stack.callback(torch.set_default_dtype, usual.dtype)
            torch.set_default_dtype(torch.float32)
        yield
