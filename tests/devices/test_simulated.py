import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(torch.__version__ < "2.13", reason="needs torch's Python back end for devices")
def test_everything_runs_on_a_second_device():
    worker = Path(__file__).with_name("worker.py")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", worker], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()[-6000:]
