"""Chooses between a function's definition in PyTorch and its kernel, which is imported late."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from pyg_relkg._utils.torch_internals import is_transforming

P = ParamSpec("P")
T = TypeVar("T")

LARGE = 1 << 16
"""With fewer elements, a kernel would not earn back the time that loading it takes."""


def uses_kernels() -> bool:
    """False under ``RELKG_KERNELS=0``, or if Numba does not compile."""
    is_off = os.environ.get("RELKG_KERNELS") == "0"
    return not (is_off or importlib.import_module("numba").config.DISABLE_JIT)


def with_kernel(definition: Callable[P, T], only_large: bool = False) -> Callable[P, T]:
    """Where it can, runs the function of the same name in the module ``<module>_kernel``."""

    @functools.wraps(definition)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> T:
        tensors = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, Tensor)]
        pays = not only_large or any(tensor.numel() >= LARGE for tensor in tensors)
        if pays and not is_transforming() and all(map(suits_kernels, tensors)) and uses_kernels():
            kernels = importlib.import_module(f"{definition.__module__}_kernel")
            return getattr(kernels, definition.__name__)(*args, **kwargs)
        return definition(*args, **kwargs)

    return dispatch


def with_kernel_if_large(definition: Callable[P, T]) -> Callable[P, T]:
    return with_kernel(definition, only_large=True)


def suits_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu and (tensor.dtype == torch.float32 or not tensor.is_floating_point())
