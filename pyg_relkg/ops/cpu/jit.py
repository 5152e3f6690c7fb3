"""Compiling and launching Numba kernels. Importing this module imports Numba.

Kernels are serial and release the GIL, and torch's threads share the work. Numba's own
threads would reset torch's thread count, and are safe neither after a fork nor among threads.
"""

from collections.abc import Callable
from typing import Any

import numba
import torch
from numba.core import event
from numpy import ndarray as Array
from torch import Tensor

from pyg_relkg._utils.numba_internals import keep_on_disk
from pyg_relkg._utils.text import say
from pyg_relkg.ops import source_version
from pyg_relkg.ops.cpu.simd import Rows, prefetch
from pyg_relkg.ops.cpu.threads import in_threads

CACHE_LINE = 64
MAX_THREADS = 16
"""Each thread has its own copy of some gradients, so more would cost more than they save."""


class _CompileNotice(event.Listener):
    """Explains the pause, the first time that a kernel is not found in the cache."""

    def __init__(self) -> None:
        self.messages: dict[Any, str] = {}
        self.is_given = False

    def on_start(self, started: event.Event) -> None:
        if not self.is_given and (message := self.messages.get(started.data["dispatcher"])):
            self.is_given = True
            say(message)

    def on_end(self, ended: event.Event) -> None:
        pass


_NOTICE = _CompileNotice()
event.register("numba:compile", _NOTICE)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles ``function`` at its first call, and caches it on disk where that is possible."""
    message = "Compiling the CPU kernels once, which takes a few seconds"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    try:
        keep_on_disk(compiled, source_version)
    except RuntimeError:
        message += ". To keep them for later runs, set NUMBA_CACHE_DIR to a writable folder"
    _NOTICE.messages[compiled] = message
    return compiled


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a part of a kernel."""
    return numba.njit(function, error_model="numpy", forceinline=True)


def in_any_order(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a part of a kernel whose sums may be regrouped, as vector instructions need."""
    return numba.njit(function, error_model="numpy", fastmath={"reassoc"})


@inline
def share(size: int, thread: int, threads: int) -> range:
    """One thread's run of ``size`` items."""
    return range(size * thread // threads, size * (thread + 1) // threads)


@inline
def fetch_row(x: Array, row: int) -> None:
    """Asks for a row that is soon needed. The CPU cannot foresee rows that are picked by id."""
    for j in range(0, x.shape[1], CACHE_LINE // x.itemsize):
        prefetch(x, row, j)


def launch(function: Callable[..., None], size: int, *args: Any) -> None:
    """Calls ``function(thread, threads, *args)`` in as many threads as torch uses.

    A kernel takes its own fixed share of ``size`` items. It gets tensors as arrays, which
    share their memory if they are contiguous.
    """
    threads, arrays = num_threads(size), [_as_array(arg) for arg in args]
    if threads == 1:
        return function(0, 1, *arrays)
    return in_threads(lambda thread: function(thread, threads, *arrays), range(threads))


def as_rows(*tensors: Tensor) -> tuple[Rows, ...]:
    return tuple(map(Rows, tensors))


def num_threads(size: int) -> int:
    return max(1, min(size, torch.get_num_threads(), MAX_THREADS))


def zeros_by_thread(size: int, like: Tensor) -> Tensor:
    """A buffer for each thread of a launch, for a gradient to which all threads add."""
    return like.new_zeros(num_threads(size), *like.shape)


def sum_of_threads(parts: Tensor) -> Tensor:
    return parts[0] if len(parts) == 1 else parts.sum(0)


def _as_array(arg: Any) -> Any:
    if isinstance(arg, tuple) and any(isinstance(part, Tensor) for part in arg):
        return tuple(map(_as_array, arg))
    return arg.detach().contiguous().numpy() if isinstance(arg, Tensor) else arg
