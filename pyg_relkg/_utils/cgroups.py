"""The memory that Linux control groups leave to a process in a container or a batch job."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Layout(NamedTuple):
    """A cgroup version's files, and the keys of reclaimable page cache in its ``memory.stat``."""

    limit: str
    usage: str
    cache: tuple[str, str]


LAYOUTS = {
    "cgroup": Layout(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
    "cgroup2": Layout("memory.max", "memory.current", ("active_file", "inactive_file")),
}


def available_bytes(proc: Path = Path("/proc/self")) -> int | None:
    """The least that the process's group or an ancestor has left, or ``None`` without a limit."""
    left = (_left_in(group, layout) for group, layout in _groups(proc))
    return min((size for size in left if size is not None), default=None)


def _groups(proc: Path) -> Iterator[tuple[Path, Layout]]:
    """The folders of the process's memory group and of its visible ancestors."""
    own = _own_groups(proc)
    for line in _read(proc / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, options = system.split(" ")[0], system.split(" ")[-1].split(",")
        if kind not in own or (kind == "cgroup" and "memory" not in options):
            continue
        # A container's mount shows only the groups from `root` down.
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        if own[kind].is_relative_to(root) and ".." not in own[kind].relative_to(root).parts:
            group = own[kind].relative_to(root)
            for each in group, *group.parents:
                yield Path(mount_point, each), LAYOUTS[kind]


def _own_groups(proc: Path) -> dict[str, PurePosixPath]:
    """The process's memory group under each version, by the name of its file system."""
    groups = {}
    for line in _read(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    return groups


def _left_in(group: Path, layout: Layout) -> int | None:
    limit = _read(group / layout.limit)
    if not limit.isdecimal():  # No such file, or "max".
        return None
    stat = {key: int(n) for key, n in re.findall(r"(\w+) (\d+)", _read(group / "memory.stat"))}
    cache = sum(stat.get(key, 0) for key in layout.cache)
    used = max(0, int(_read(group / layout.usage) or 0) - cache)
    # Under v1 this key also shows the limits of ancestors that the mount hides.
    tightest = min(int(limit), stat.get("hierarchical_memory_limit", int(limit)))
    return max(0, tightest - used)


def _read(path: Path) -> str:
    """The file's text, or none where the system lacks or hides it."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def _unescaped(path: str) -> str:
    """``mountinfo`` writes spaces and backslashes as octal escapes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
