"""Shares work among torch's own threads.

Its idle threads spin for a while, and would take the cores from any others. So where torch has
loaded GNU OpenMP, work runs in those same threads, and torch's operations are serial within it.
"""

import ctypes
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import torch

T = TypeVar("T")
LEAST_MEAN_COST = 1 << 18
"""With fewer multiplications in a job, threads would mostly wait for Python's lock."""

_WORK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_OPENMP_PARALLEL = (
    getattr(ctypes.CDLL(None), "GOMP_parallel", None) if sys.platform == "linux" else None
)


def in_threads(function: Callable[[T], object], items: Iterable[T]) -> None:
    """Calls ``function`` on each item, in whichever thread is free."""
    left, errors, threads = iter(list(items)), [], torch.get_num_threads()

    def work() -> Iterator[None]:
        try:
            yield
            for item in left:
                function(item)
        except BaseException as error:  # It cannot cross a C call, so it is raised below.
            errors.append(error)

    # Ctrl-C can strike as a function is entered, before its `try`. So the threads resume
    # generators that already wait inside it, and get there through built-in functions alone.
    workers = [work() for _ in range(threads)]
    for worker in workers:
        next(worker)
    if _OPENMP_PARALLEL is not None:
        _OPENMP_PARALLEL(_WORK(partial(next, map(next, workers))), None, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:  # No thread outlives the call, or meets a fork.
            pool.map(list, workers)
    if errors:
        raise errors[0]


def run_products(job: Callable[[int], object], costs: Sequence[int], device: torch.device) -> None:
    """Calls ``job(i)`` without gradients for each of ``costs``, which count multiplications.

    Threads that each take whole products are half again as fast as threads that share each one.
    """
    total, threads = sum(costs), torch.get_num_threads()
    is_inference = torch.is_inference_mode_enabled()
    can_share = device.type == "cpu" and threads > 1 and _OPENMP_PARALLEL is not None
    most = total / (2 * threads) if can_share and total >= LEAST_MEAN_COST * len(costs) else -1

    def in_callers_mode(i: int) -> None:
        with torch.inference_mode() if is_inference else torch.no_grad():
            job(i)

    by_cost = sorted(range(len(costs)), key=costs.__getitem__, reverse=True)
    if small := [i for i in by_cost if costs[i] <= most]:
        in_threads(in_callers_mode, small)
    for i in by_cost[: len(costs) - len(small)]:
        job(i)
