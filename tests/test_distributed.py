import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

import pyg_relkg as relkg

from .test_runs import assert_same_run

ENV = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
TRAIN = "-m pyg_relkg train family --epochs=14 --hidden-channels=8 --patience=0 --json".split()  # noqa: SIM905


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
