import gc
import os
from pathlib import Path

import pytest
import torch
import torch_geometric

import pyg_relkg as relkg
from pyg_relkg.cli import main
from pyg_relkg.ops import dispatch
from pyg_relkg.ops.matmul import grouped, products
from pyg_relkg.ops.relational import dense
from pyg_relkg.runs.report import links as link_report
from tests.runs import drugs

# With pyg-lib installed, PyG's layer would take one mean over all relations.
torch_geometric.backend.use_segment_matmul = False
link_report.EXPLAINED = 10  # A small run spends most of its time on its report's reasons.
link_report.EXPLAINED_RELATIONS = 3
gc.freeze()  # Collections would otherwise go through all that the imports made.


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def no_forecast(monkeypatch):
    """For tests of many tiny runs, in which the trial steps would take a tenth of the time."""
    monkeypatch.setattr("pyg_relkg.runs.job.forecast", lambda *_: "")


@pytest.fixture(params=["loop", "kernels", "tiles", "dense"])
def layout(request, monkeypatch):
    """Runs a test on each path: for CPUs without and with kernels, accelerators, small graphs."""
    if request.param != "dense":
        monkeypatch.setattr(dense, "MAX_MESSAGE_ELEMENTS", 0)
    if request.param == "kernels":
        monkeypatch.setattr(dispatch, "LARGE", 0)
        monkeypatch.setattr(products, "LEAST_COST", 0)
        monkeypatch.setattr(products, "mkl_ignores_avx512", lambda: True)
        monkeypatch.setattr(products, "_compiles_with", lambda _: True)
        monkeypatch.setattr(products, "cpu_has_bfloat16", lambda: False)
    monkeypatch.setattr(grouped, "use_tiles", lambda device: request.param == "tiles")


@pytest.fixture(scope="session")
def real_data():
    def find(name):
        path = Path(os.environ.get("RELKG_DATA", "/nonexistent"), name)
        if not path.is_dir():
            pytest.skip(f"RELKG_DATA has no {name}")
        return path

    return find


@pytest.fixture(scope="session")
def family_run(tmp_path_factory):
    """A finished run, which tests must not change."""
    out = tmp_path_factory.mktemp("runs") / "family"
    return relkg.train("family", "rgcn-distmult", out, epochs=8, hidden_channels=32)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `relkg` in an empty folder, and gives its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def drug_run(tmp_path_factory):
    """A finished mixture on a typed graph with labels, which tests must not change."""
    folder = tmp_path_factory.mktemp("drugs")
    drugs.facts().to_csv(folder / "drugs.csv", index=False)
    options = {"names": drugs.LABELS, "symmetric": "meets", "mix_weight": 0.3, **drugs.QUICK}
    return relkg.train(folder / "drugs.csv", out=folder / "run", **options)
