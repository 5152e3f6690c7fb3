"""Timing, peak memory (on Linux) and result files."""

import json
import multiprocessing
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import psutil
import torch

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks/results"


def data_folder(name):
    return Path(os.environ.get("RELKG_DATA", "data"), name)


def resident(field="VmRSS"):
    """This process's memory in GB. ``VmHWM`` is its peak."""
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    )


def measure(call, seconds=3.0, at_least=2, device="cpu"):
    """The median time of ``call(i)`` after one warm-up, and the peak memory that the calls add."""
    on_gpu, times = device != "cpu", []
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = torch.cuda.memory_allocated() / 1e9 if on_gpu else resident()
    while len(times) <= at_least or sum(times[1:]) < seconds:
        start = time.perf_counter()
        call(len(times))
        if on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() / 1e9 if on_gpu else resident("VmHWM")
    return {"seconds": statistics.median(times[1:]), "gb": peak - before}


def _limited(function, *arguments):
    if not torch.cuda.is_available():  # An error is better than the system's killer.
        resource.setrlimit(resource.RLIMIT_DATA, (int(0.8 * psutil.virtual_memory().total),) * 2)
    try:
        return function(*arguments)
    except RuntimeError as error:
        if "memory" not in str(error):
            raise
        return None


def in_process(function, *arguments):
    """Calls ``function`` in a fresh process. Gives ``None`` if that runs out of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_limited, function, *arguments).result()


def python(*arguments):
    """Runs Python, and returns what it prints."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return done.stdout


def machine():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "vectors": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        **{name: version(name) for name in ("torch", "torch-geometric", "pyg_relkg")},
    }


def saved(name):
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(name, key, row):
    """Replaces one row of a result file, so that an interruption loses no other."""
    print(key, json.dumps(row), flush=True)
    RESULTS.mkdir(exist_ok=True)
    rows = saved(name) | {key: row | {"machine": machine()}}
    lines = ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items())
    partial = RESULTS / f"{name}.partial"
    partial.write_text(f"{{\n{lines}\n}}\n")
    partial.replace(RESULTS / f"{name}.json")
