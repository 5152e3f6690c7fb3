import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import torch
import torch.distributed as dist

import pyg_relkg as relkg
from pyg_relkg._utils import distributed
from pyg_relkg._utils.distributed import World
from pyg_relkg.training.gradients import sum_gradients
from tests.runs.test_folder import assert_same_run

ENV = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
ENV["PYTHONPATH"] = str(Path(__file__).parents[2])
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
TRAIN = ["-m", "pyg_relkg", "train", "family", "--model=complex", "--epochs=14", "--json"]
TRAIN += ["--hidden-channels=8", "--patience=0", "--batch-size=400"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", *arguments]
    return subprocess.Popen(command, env=ENV, **PIPES)


def finished(process):
    try:
        out, errors = process.communicate(timeout=200)
    finally:
        process.terminate()
    assert process.returncode == 0, errors
    return out, errors


def wait_for_epochs(count, folder, process):
    log = folder / "log.jsonl"
    while not (log.exists() and log.read_text().count("\n") >= count):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.01)


def test_two_ranks_equal_one_process(tmp_path):
    finished(torchrun(Path(__file__).with_name("rank_worker.py"), tmp_path))
    assert (tmp_path / "passed0").exists() and (tmp_path / "passed1").exists()


def test_a_killed_worker_stops_the_job_and_a_restart_resumes(tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    printed = json.loads(finished(torchrun(*TRAIN, "--out", unbroken))[0])
    assert printed == relkg.load(unbroken).evaluate() | {"run": str(unbroken)}

    # Without a launcher to stop it, as on another machine, the survivor must stop by itself.
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = [sys.executable, *TRAIN, "--out", broken]
    first, second = (
        subprocess.Popen(command, env=ENV | place | {"RANK": r}, **PIPES) for r in "01"
    )
    try:
        wait_for_epochs(2, broken, first)
    finally:
        second.kill()
    errors = first.communicate(timeout=60)[1]
    assert first.returncode == 1 and "Lost contact" in errors and "Traceback" not in errors

    job = torchrun("--max-restarts=1", *TRAIN, "--out", broken, "--resume")
    wait_for_epochs(6, broken, job)
    psutil.Process(job.pid).children()[0].kill()
    assert finished(job)[1].count("Resuming after epoch") == 2
    assert_same_run(relkg.load(broken), relkg.load(unbroken))


def test_evaluate_is_shared(family_run):
    out, _ = finished(torchrun("-m", "pyg_relkg", "evaluate", family_run.path, "--json"))
    assert json.loads(out) == family_run.metrics["test"]


@pytest.mark.parametrize(
    ("config", "for_cpu", "for_gpu"),
    [
        ("cuda:nccl", "cuda", "cuda:1"),
        ("cpu:gloo", "cpu", "cpu"),
        ("cpu:gloo,cuda:nccl", "cpu", "cuda:1"),
        ("xpu:xccl", "xpu", "xpu"),
    ],
)
def test_collectives_use_a_device_that_the_group_serves(config, for_cpu, for_gpu, monkeypatch):
    monkeypatch.setattr(dist, "get_backend_config", lambda: config)
    assert str(distributed._collective_device()) == for_cpu
    assert str(distributed._collective_device(torch.device("cuda:1"))) == for_gpu


def test_a_plain_process_group_names_its_devices():
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert World(0, 2).sum(torch.ones(2)).tolist() == [1, 1]
    finally:
        dist.destroy_process_group()


def test_gradients_on_the_cpu_cross_a_group_that_serves_only_gpus(monkeypatch):
    """Doubles stand in for tensors on a GPU, and the other rank has the same gradients."""

    def to(tensor, device, copy=False):
        on_gpu = torch.device(device).type == "cuda"
        return tensor.double() if on_gpu else tensor.long() if is_whole(tensor) else tensor.float()

    def is_whole(tensor):
        return tensor.equal(tensor.round())

    def all_reduce(tensor, async_op=False):
        assert tensor.dtype == torch.float64
        tensor += tensor.flip(-1) if is_whole(tensor) else tensor.clone()  # Counts are by rank.
        return Mock()

    def broadcast(tensor, rank, async_op):
        assert tensor.dtype == torch.float64
        sent.append(tensor if rank == 0 else tensor.copy_(sent[-1]))
        return Mock()

    sent = []

    dense, table = torch.nn.Parameter(torch.ones(2)), torch.nn.Embedding(3, 1, sparse=True)
    (0.25 * (dense.sum() + table(torch.tensor([1])).sum())).backward()
    monkeypatch.setattr(dist, "get_backend_config", lambda: "cuda:nccl")
    monkeypatch.setattr(dist, "all_reduce", all_reduce)
    monkeypatch.setattr(dist, "broadcast", broadcast)
    monkeypatch.setattr(torch.Tensor, "to", to)
    sum_gradients([dense, table.weight], World(0, 2))
    assert dense.grad.tolist() == [0.5, 0.5]
    assert table.weight.grad.to_dense().tolist() == [[0], [0.5], [0]]


@pytest.mark.parametrize(("current", "chosen"), [(0, [1]), (3, [])])
def test_ranks_of_a_gpu_group_take_their_own_gpus(current, chosen, monkeypatch):
    for name, value in {
        "is_initialized": True,
        "get_backend_config": "cuda:nccl",
        "get_rank": 1,
        "get_world_size": 2,
    }.items():
        monkeypatch.setattr(dist, name, Mock(return_value=value))
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setattr(torch.cuda, "set_device", (calls := []).append)
    assert World.join() == World(1, 2) and calls == chosen
