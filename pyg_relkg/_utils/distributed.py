"""The processes of a job that ``torchrun`` starts. For a process alone, nothing here does work."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg._utils.torch_internals import touched_rows

T = TypeVar("T")
NO_GRADIENT, DENSE = -2, -1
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
    except RuntimeError as error:
        raise ConnectionError(f"{failure}. The cause: {str(error).splitlines()[0]}") from error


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
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        if dist.get_world_size() > 1 and _collective_device().type == "cuda":
            _use_local_gpu()
        return World(dist.get_rank(), dist.get_world_size())

    @property
    def share(self) -> slice:
        """This rank's items of a sequence."""
        return slice(self.rank, None, self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        total = tensor.to(_collective_device(), copy=True)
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
        """Gives all ranks the random state of the first."""
        if self.size > 1:
            module: Any = torch if device.type == "cpu" else torch.get_device_module(device)
            module.set_rng_state(self.broadcast(module.get_rng_state))

    def sum_gradients(self, weights: Sequence[Tensor]) -> None:
        """Gives each rank the sum of all ranks' gradients. A rank may lack any of them."""
        if self.size == 1:
            return
        sparse = {}
        counts = torch.zeros(len(weights), self.size, dtype=torch.long)
        for i, grad in enumerate(weight.grad for weight in weights):
            if grad is not None and grad.is_sparse:
                sparse[i] = touched_rows(grad)
                counts[i, self.rank] = len(sparse[i][0])
            else:
                counts[i, self.rank] = NO_GRADIENT if grad is None else DENSE
        pending = []
        for i, (weight, each) in enumerate(zip(weights, self.sum(counts).tolist(), strict=True)):
            if DENSE in each:
                grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense()
                total = grad.to(_collective_device(grad.device)).contiguous()
                with _connection_errors():
                    pending.append((weight, total, dist.all_reduce(total, async_op=True)))
            elif max(each) >= 0:  # NCCL cannot reduce sparse tensors.
                nothing = counts.new_empty(0, device=weight.device), weight.detach()[:0]
                rows, values = (
                    self._all_gather_rows(part, each) for part in sparse.get(i, nothing)
                )
                weight.grad = torch.sparse_coo_tensor(
                    rows.unsqueeze(0), values, weight.shape, check_invariants=False
                )
        for weight, total, work in pending:
            with _connection_errors():
                work.wait()
            weight.grad = total.to(weight.device)

    def _all_gather_rows(self, own: Tensor, counts: list[int]) -> Tensor:
        """All ranks' rows, in the order of the ranks."""
        padded = F.pad(own, [0, 0] * (own.dim() - 1) + [0, max(counts) - len(own)])
        padded = padded.to(_collective_device(own.device))
        parts = [torch.empty_like(padded) for _ in counts]
        with _connection_errors():
            dist.all_gather(parts, padded)
        rows = [part[: max(0, n)] for part, n in zip(parts, counts, strict=True)]
        return torch.cat(rows).to(own.device)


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
