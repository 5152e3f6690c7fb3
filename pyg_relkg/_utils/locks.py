"""File locks, on the file systems that have them."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from pyg_relkg._utils.text import warn

UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)


@contextmanager
def locked(folder: Path, lock_file: Path, wait: bool) -> Iterator[None]:
    """Keeps other processes from writing ``folder``, or warns that the file system cannot.

    The system frees the lock when its process ends, however that happens.
    """
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    # A soft lock could outlive a killed process, and shut out the one that resumes its work.
    lock = filelock.FileLock(lock_file, fallback_to_soft=False)
    with ExitStack() as held:
        try:
            held.enter_context(lock.acquire(blocking=wait))
        except filelock.Timeout:
            raise FileExistsError(f"{folder} is in use by another run") from None
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
            warn(
                f"The file system of {folder} has no locks, so nothing keeps another process "
                "from writing there at the same time"
            )
        yield
