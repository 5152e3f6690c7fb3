"""The processes of a job that ``torchrun`` starts. For a process alone, nothing here does work."""

import atexit
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
CPU = torch.device("cpu")
LOST = (
    "Lost contact with another process of this job. To go on from the last checkpoint, start it "
    "again with --out and --resume"
)


@contextmanager
def _connection_errors(failure: str = LOST) -> Iterator[None]:
    """Turns a failed collective into a ``ConnectionError`` that says ``failure``."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, OSError) as error:
        cause = (str(error) or "the connection was closed").splitlines()[0]
        raise ConnectionError(f"{failure}. The cause: {cause}") from error


@dataclass(frozen=True)
class World:
    """All ranks must call each method, in the same order."""

    rank: int = 0
    size: int = 1

    @staticmethod
    def join() -> "World":
        """The process group that exists, or the one that the environment describes."""
        if not (dist.is_available() and dist.is_initialized()):
            if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
                return World()
            has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
            with _connection_errors("Could not reach the other processes of this job"):
                store, rank, size = next(dist.rendezvous("env://"))
                # torchrun's store outlives a restart, with the dead ranks' addresses in it.
                store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
                backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
                dist.init_process_group(backend, store=store, rank=rank, world_size=size)
            atexit.register(_leave)
        world = World(dist.get_rank(), dist.get_world_size())
        if world.size > 1 and _collective_device().type == "cuda":
            _use_local_gpu()
        return world

    @property
    def share(self) -> slice:
        """This rank's items of a sequence."""
        return slice(self.rank, None, self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over the ranks. It may overwrite ``tensor``."""
        if self.size == 1:
            return tensor
        total = tensor.to(_collective_device(tensor.device))
        with _connection_errors():
            dist.all_reduce(total)
        return total.to(tensor.device)

    def gather(self, value: T) -> list[T]:
        """Every rank's small value."""
        values = [value] * self.size
        if self.size > 1:
            with _connection_errors():
                dist.all_gather_object(values, value)
        return values

    def broadcast(self, function: Callable[[], T]) -> T:
        """Calls ``function`` on rank 0 alone. All get its small result, or its error."""
        if self.size == 1:
            return function()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = function()
            except (ValueError, OSError) as error:
                outcome[1] = error
        with _connection_errors():
            dist.broadcast_object_list(outcome, 0)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def broadcast_tensors(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Rank 0's tensors. Where another rank has one of the same name, it is overwritten."""
        if self.size == 1:
            return tensors
        layout = self.broadcast(lambda: {name: (t.shape, t.dtype) for name, t in tensors.items()})
        result = {}
        for name, (shape, dtype) in layout.items():
            own = result[name] = tensors.get(name, torch.empty(shape, dtype=dtype))
            sent = own.to(_collective_device()).contiguous()
            with _connection_errors():
                dist.broadcast(sent, 0)
            own.copy_(sent)
        return result

    def align_draws(self, device: torch.device) -> None:
        """Gives all ranks the random state of the first, on the CPU and on ``device``."""
        if self.size > 1:
            modules: list[Any] = (
                [torch] if device.type == "cpu" else [torch, torch.get_device_module(device)]
            )
            states = self.broadcast(lambda: [module.get_rng_state().numpy() for module in modules])
            for module, state in zip(modules, states, strict=True):
                module.set_rng_state(torch.from_numpy(state))

    def concatenate(self, own: Tensor, counts: list[int]) -> Tensor:
        """All ranks' rows, given this rank's and every rank's number of them."""
        joined = own.new_empty(sum(counts), *own.shape[1:]).to(_collective_device(own.device))
        parts = joined.split(counts)
        parts[self.rank].copy_(own)
        with _connection_errors():
            sending = [
                dist.broadcast(p, rank, async_op=True) for rank, p in enumerate(parts) if len(p)
            ]
            for work in sending:
                work.wait()
        return joined.to(own.device)


def _leave() -> None:
    # Gloo's threads need Python's lock to free their last tensors, and abort if it has shut down.
    # A barrier would give them that time too, but could hang after an error in one rank.
    time.sleep(0.1)
    if dist.is_initialized():
        dist.destroy_process_group()


def _collective_device(preferred: torch.device = CPU) -> torch.device:
    """A device whose tensors the process group takes: ``preferred``, if it is one."""
    # After a plain `init_process_group()`, the backend's name is "undefined". The configuration
    # always lists the devices, as in "cuda:nccl" or "cpu:gloo,cuda:nccl".
    served = [pair.split(":")[0] for pair in dist.get_backend_config().split(",")]
    return preferred if preferred.type in served else torch.device(served[0])


def _use_local_gpu() -> None:
    """Gives each rank a GPU of its own, as NCCL needs, unless the user has set one."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if torch.cuda.current_device() == 0 and local_rank < torch.cuda.device_count():
        torch.cuda.set_device(local_rank)


ALONE = World()
