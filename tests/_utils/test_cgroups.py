"""Fake trees in the layout of /proc/self and /sys/fs/cgroup."""

import pytest
import torch

from pyg_relkg._utils import cgroups, devices
from pyg_relkg._utils.distributed import ALONE

UNLIMITED_V1 = 9223372036854771712


def v1(limit, usage, stat=""):
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage, "memory.stat": stat}


def v2(limit, usage, stat=""):
    return {"memory.max": limit, "memory.current": usage, "memory.stat": stat}


@pytest.fixture
def available(tmp_path):
    def call(membership, system, root, groups):
        mount = tmp_path / "control groups"
        for group, files in groups.items():
            (mount / group).mkdir(parents=True, exist_ok=True)
            for name, value in files.items():
                (mount / group / name).write_text(f"{value}\n")
        point = str(mount).replace(" ", "\\040")
        (tmp_path / "cgroup").write_text(membership)
        (tmp_path / "mountinfo").write_text(
            "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
            f"30 20 0:30 / {tmp_path}/cpu rw - cgroup cgroup rw,cpu\n"
            f"31 20 0:31 {root} {point} rw shared:9 - {system}\n"
        )
        return cgroups.available_bytes(tmp_path)

    return call


def test_the_tightest_ancestor_counts_and_page_cache_is_free(available):
    groups = {
        "batch": v2(9000, 3000),
        "batch/job": v2(4000, 3000, "file 1500\nshmem 500\nactive_file 400\ninactive_file 600"),
        "batch/job/step": v2(3500, 100),
        "batch/job/step/task": v2("max", 100),
        "batch/other": v2(10, 0),
    }
    assert available("0::/batch/job/step/task\n", "cgroup2 cgroup2 rw", "/", groups) == 2000


def test_v1_beside_an_empty_v2(available):
    groups = {
        "": v1(UNLIMITED_V1, 10**9),
        "job": v1(4000, 1500, "inactive_file 1\ntotal_inactive_file 500"),
        "job/task": v1(UNLIMITED_V1, 100),
    }
    own = "5:cpu:/\n4:memory,blkio:/job/task\n0::/\n"
    assert available(own, "cgroup cgroup rw,memory,blkio", "/", groups) == 3000


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        (v1(4000, 1000), 3000),
        (v1(UNLIMITED_V1, 1000, "hierarchical_memory_limit 2500"), 1500),
        (v1(4000, 4100), 0),
    ],
)
def test_a_container_mounts_only_its_own_group(available, group, expected):
    own, system = "4:memory:/docker/a:b\n", "cgroup cgroup rw,memory"
    assert available(own, system, "/docker/a:b", {"": group}) == expected


def test_no_limit(available, tmp_path):
    assert cgroups.available_bytes(tmp_path / "missing") is None
    assert available("0::/\n", "cgroup2 cgroup2 rw", "/", {"": v2("max", 5)}) is None
    assert available("0::/../outside\n", "cgroup2 cgroup2 rw", "/", {"": v2(9, 5)}) is None


def test_free_memory_obeys_the_limit(monkeypatch):
    monkeypatch.setattr(cgroups, "available_bytes", lambda: 1234)
    assert devices.free_bytes(torch.device("cpu"), ALONE) == 1234
