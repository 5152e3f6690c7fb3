import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg._utils.devices import pick_device
from pyg_relkg.training.trainer import Trainer

CPU = torch.device("cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that fails")
def test_auto_takes_the_cpu_if_the_gpu_fails(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(UserWarning, match="Taking the CPU, since torch cannot use the GPU"):
        assert pick_device("auto") == CPU
    with pytest.raises(ValueError, match="'cuda' is not usable"):
        pick_device("cuda")


@pytest.mark.parametrize("message", ["CUDA out of memory.", "MPS backend out of memory", None])
def test_running_out_of_memory_gives_advice(message, cli, monkeypatch):
    def fail(*_):
        if message:
            raise torch.OutOfMemoryError(message)
        torch.empty(1 << 50)

    monkeypatch.setattr(Trainer, "_step", fail)
    code, _, said = cli("train", "family", "--model=paths")
    assert code == 1 and "ran out of memory. Lower --batch-size, --edge-budget" in said


def test_the_path_models_estimate_follows_its_route(monkeypatch):
    monkeypatch.setattr("pyg_relkg.runs.job.Job.execute", lambda _, run, *__: run)
    run = relkg.train("family", "paths", verbose=False)
    with_kernels, on_gpu = (run.recipe.need(run.settings, d) for d in (CPU, torch.device("cuda")))
    monkeypatch.setenv("RELKG_KERNELS", "0")
    assert run.recipe.need(run.settings, CPU) == on_gpu and on_gpu.bytes > 2 * with_kernels.bytes
