"""Which device a process uses, and how much memory it has there."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from pyg_relkg._utils import cgroups
from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg._utils.text import warn


def pick_device(name: str, world: World = ALONE) -> torch.device:
    if name == "auto" and torch.cuda.is_available():
        if not (faults := list(filter(None, world.gather(_fault(_own_gpu(world)))))):
            return pick_device("cuda", world)
        warn(f"Taking the CPU, since torch cannot use the GPU ({faults[0]})")
    if name.startswith("cuda:") and world.size > 1:
        places = world.gather((socket.gethostname(), name))
        if len(set(places)) < world.size:
            raise ValueError(f"Expected a GPU for each process (got {name} twice). Pass 'cuda'")
    name = {"auto": "cpu", "cuda": _own_gpu(world)}.get(name, name)
    if fault := _fault(name):
        raise ValueError(f"Device {name!r} is not usable here ({fault}). Try 'cpu'")
    device = torch.empty(0, device=name).device
    if device.type == "cuda" and world.size > 1:
        torch.cuda.set_device(device)  # NCCL would put every rank's buffers on the first.
    return device


def _own_gpu(world: World) -> str:
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if world.size > 1 else "cuda"


def _fault(name: str) -> str:
    """Why the device cannot compute, if so. Torch also finds GPUs that it has no code for."""
    try:
        torch.ones(1, device=name).neg().cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        return (str(error).strip() or repr(error)).split(". ")[0].splitlines()[0][:100]
    return ""


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turns a failed allocation, which each device words in its own way, into a ``MemoryError``."""
    try:
        yield
    except RuntimeError as error:
        if not re.search("out of memory|can't allocate memory|not enough memory", str(error)):
            raise
        raise MemoryError(f"The device ran out of memory. {advice}") from error


def free_bytes(device: torch.device, world: World) -> int:
    """The least that any rank has, so that all decide alike."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return min(world.gather(torch.cuda.mem_get_info(device)[0] + cached))
    free = psutil.virtual_memory().available
    if (allowed := cgroups.available_bytes()) is not None:
        free = min(free, allowed)
    sharing = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if world.size > 1 else 1
    return min(world.gather(free // sharing))
