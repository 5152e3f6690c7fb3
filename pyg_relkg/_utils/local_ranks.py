"""How ranks talk if all are on one Linux machine: over local sockets, and through shared memory.

Over gloo, a training step's dozen messages and its gradients take as long as a second rank saves.
"""

import mmap
import os
import pickle
import socket
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
ALIGNMENT = 64
TIMEOUT_MINUTES = 30
"""As in gloo."""


class LocalRanks:
    """Rank 0 has a connection to each other rank. If one closes, it closes the others too.

    Args:
        rank: This process's.
        peers: For rank 0 the others in their order, and for those rank 0.
    """

    def __init__(self, rank: int, peers: list[Connection]) -> None:
        self.rank, self.peers = rank, peers
        # Unlike a file in /dev/shm, this has no container's limit of 64 MB, and outlives no job.
        descriptor = os.memfd_create("relkg") if rank == 0 else recv_handle(peers[0])
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        for peer in peers if rank == 0 else ():
            send_handle(peer, descriptor, 0)
        for peer in peers:  # A script's default timeout for sockets has just undone this again.
            os.set_blocking(peer.fileno(), True)
        self._bytes = torch.empty(0, dtype=torch.uint8)

    @staticmethod
    def connect(rank: int, gather: Callable[[Any], list[Any]]) -> "LocalRanks | None":
        """Gives ``None`` on all ranks if any is out of reach. ``gather`` lists a value of each."""
        if not all(gather(hasattr(os, "memfd_create"))):
            return None
        with ExitStack() as stack:
            own, path = stack.enter_context(socket.socket(socket.AF_UNIX)), ""
            with suppress(OSError):
                if rank == 0:  # The folder admits only this user, and is gone once all have met.
                    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="relkg-"))
                    own.bind(f"{folder}/ranks")
                    own.listen(socket.SOMAXCONN)
                    path = own.getsockname()
            path = gather(path)[0]
            has_met = gather(bool(path) and (rank == 0 or own.connect_ex(path) == 0))
            if not all(has_met):
                return None
            if rank > 0:
                (first := _connection(own)).send(rank)
                return LocalRanks(rank, [first])
            others = [_connection(own.accept()[0]) for _ in has_met[1:]]
            return LocalRanks(rank, sorted(others, key=Connection.recv))

    def combine(self, value: Any, function: Callable[[list[Any]], T]) -> T:
        """``function`` of all ranks' values. Rank 0 calls it."""
        try:
            if self.rank > 0:  # `send` would move a tensor into a file of its own.
                self.peers[0].send_bytes(pickle.dumps(value))
                return _received(self.peers[0])
            result = function([value, *map(_received, self.peers)])
            message = pickle.dumps(result)
            for peer in self.peers:
                peer.send_bytes(message)
            return result
        except BaseException:  # The ranks are out of step now, and none should wait for this one.
            for peer in self.peers:
                peer.close()
            raise

    def concatenate(self, parts: Sequence[tuple[Tensor, list[int]]]) -> list[Tensor]:
        """As :meth:`World.concatenate`. Each rank writes its own rows, and reads all in place."""
        self._wait_for_all()  # Some may still read the last results.
        joined = self._tensors([((sum(n), *own.shape[1:]), own.dtype) for own, n in parts])
        for rows, (own, counts) in zip(joined, parts, strict=True):
            rows.split(counts)[self.rank].copy_(own)
        self._wait_for_all()
        return joined

    def _wait_for_all(self) -> None:
        self.combine(None, len)

    def _tensors(self, layout: list[tuple[tuple[int, ...], torch.dtype]]) -> list[Tensor]:
        """Tensors of these shapes and types, one after the other in the shared memory."""
        sizes = [torch.Size(shape).numel() * dtype.itemsize for shape, dtype in layout]
        rooms = [-(-size // ALIGNMENT) * ALIGNMENT for size in sizes]
        if sum(rooms) > len(self._bytes):
            self._file.truncate(2 * sum(rooms))  # Pages cost nothing until they are written.
            self._bytes = torch.frombuffer(mmap.mmap(self._file.fileno(), 0), dtype=torch.uint8)
        parts = self._bytes[: sum(rooms)].split(rooms)
        return [
            part[:size].view(dtype).view(shape)
            for part, size, (shape, dtype) in zip(parts, sizes, layout, strict=True)
        ]


def _received(peer: Connection) -> Any:
    if not peer.poll(60 * TIMEOUT_MINUTES):
        raise TimeoutError(f"no message came for {TIMEOUT_MINUTES} minutes")
    return peer.recv()


def _connection(connected: socket.socket) -> Connection:
    connected.setblocking(True)  # Whatever timeout the user's script gave new sockets.
    return Connection(connected.detach())
