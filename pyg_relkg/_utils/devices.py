"""Which device a process uses, and how much memory it has there."""

import os
import socket

import psutil
import torch

from pyg_relkg._utils import cgroups
from pyg_relkg._utils.distributed import ALONE, World


def pick_device(name: str, world: World = ALONE) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and world.size > 1:
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    elif name.startswith("cuda:") and world.size > 1:
        places = world.gather((socket.gethostname(), name))
        if len(set(places)) < world.size:
            raise ValueError(f"Expected a GPU for each process (got {name} twice). Pass 'cuda'")
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).split(". ")[0].splitlines()[0][:100]
        raise ValueError(f"Device {name!r} is not usable here ({cause}). Try 'cpu'") from None
    device = torch.zeros(1, device=name).device
    if device.type == "cuda" and world.size > 1:
        torch.cuda.set_device(device)  # NCCL would put every rank's buffers on the first.
    return device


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
