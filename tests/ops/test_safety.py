"""The switch, the cache and the threads of the kernels."""

import os
import signal
import subprocess
import sys
import time
from unittest.mock import Mock

import numba
import pytest
import torch

from pyg_relkg import ops
from pyg_relkg._utils import numba_internals
from pyg_relkg.ops.cpu import threads
from pyg_relkg.ops.matmul import products, products_kernel
from pyg_relkg.ops.paths import walk, walk_kernel

FACTOR = 2


def scaled(x):
    return FACTOR * x


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Gives `scaled` as each new process would have it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def make(version="first"):
        numba_internals.keep_on_disk(kernel := numba.njit(scaled), lambda: version)
        return kernel

    return make


def test_two_first_runs_cannot_swap_their_code(new_kernel, monkeypatch):
    """The second process does all its work while the first is about to write its code."""
    files = numba.core.caching.IndexDataCacheFile
    save, others = files._save_data, [1.25]

    def save_late(self, name, data):
        if others:
            with monkeypatch.context() as early:  # It read the folder before the first wrote.
                early.setattr(files, "_load_index", lambda _: {})
                new_kernel()(others.pop())
        save(self, name, data)

    monkeypatch.setattr(files, "_save_data", save_late)
    assert new_kernel()(3) == 6
    later = new_kernel()
    assert (later(1.25), later(3)) == (2.5, 6)
    assert sum(later.stats.cache_hits.values()) == 2


def test_other_source_or_a_damaged_file_is_compiled_anew(new_kernel, tmp_path, monkeypatch):
    assert new_kernel()(1) == 2
    monkeypatch.setitem(globals(), "FACTOR", 5)
    assert (new_kernel()(1), new_kernel(None)(1), new_kernel("second")(1)) == (2, 5, 5)
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:100])
    assert new_kernel("second")(1) == 5


def test_the_version_follows_every_file_that_a_kernel_can_import(tmp_path, monkeypatch):
    (constants := tmp_path / "room/constants.py").parent.mkdir()
    constants.write_text("WIDTH = 1")
    monkeypatch.setattr(ops, "__file__", tmp_path / "__init__.py")
    monkeypatch.setattr(ops, "_IMPORTED", ops._digest())
    assert ops.source_version() is not None
    constants.write_text("WIDTH = 2")
    assert ops.source_version() is None
    assert walk_kernel._locate._cache._cache_file.version is ops.source_version


@pytest.mark.parametrize("switch", ["ours", "Numba's"])
def test_the_switch_runs_the_definitions(switch, monkeypatch):
    if switch == "ours":
        monkeypatch.setenv("RELKG_KERNELS", "0")
    else:
        monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    monkeypatch.setattr(walk_kernel, "launch", None)
    monkeypatch.setattr(products_kernel, "launch", None)
    monkeypatch.setattr(products, "mkl_ignores_avx512", lambda: True)
    monkeypatch.setattr(numba_internals, "compiles_with", lambda _: True)
    reach = walk.Reach(torch.tensor([[7, 5]]).int(), torch.zeros(1, 2), torch.tensor([2]))
    assert walk.locate(reach, torch.tensor([[5, 6]])).tolist() == [[1, -1]]
    products.multiply(torch.ones(200, 200), torch.ones(200, 200), out := torch.empty(200, 200))
    assert (out == 200).all()


@pytest.mark.parametrize("has_avx512", [True, False])
def test_our_product_needs_numba_to_compile_for_avx512(has_avx512, monkeypatch):
    monkeypatch.setattr(products, "mkl_ignores_avx512", lambda: True)
    monkeypatch.setattr(numba_internals, "compiles_with", {"avx512f": has_avx512}.get)
    monkeypatch.setattr(products_kernel, "multiply", kernel := Mock())
    products.multiply(*torch.ones(3, 200, 200))
    assert kernel.called == has_avx512


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability()[:3] != "AVX", reason="needs AVX2")
def test_a_generic_cpu_has_no_features():
    assert numba_internals.compiles_with("avx2") and not numba_internals.compiles_with("avx9")
    code = "from pyg_relkg._utils.numba_internals import *; exit(compiles_with('avx2'))"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True
    )


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_ctrl_c_is_never_swallowed():
    """Of these signals, about a tenth come just as a thread enters Python."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for i in range(400):
            end = time.monotonic() + 1
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 2e-4 + i * 1e-6)
                while time.monotonic() < end:
                    threads.in_threads(abs, range(2))
    finally:
        signal.signal(signal.SIGALRM, before)
