"""Runs the docs' code, the examples, and the demo from a built wheel."""

import doctest
import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
import torch

from pyg_relkg import nn
from pyg_relkg.config.models import HEADS
from pyg_relkg.datasets import Family
from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn import TransE
from pyg_relkg.triples import Triples

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```(python|bash)\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, cli):
    scope, text = {"__name__": __name__}, page.read_text()
    for language, code in BLOCK.findall(text):
        if language == "python":
            exec(code, scope)
        for line in code.splitlines() if language == "bash" else []:
            status, _, errors = cli(*shlex.split(line)[1:])
            assert status == 0, errors
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_table_of_patterns_is_the_tested_one():
    rows = re.findall(
        r"^\| (\w+) \|((?: (?:yes|no) \|){5})$", (ROOT / "docs/heads.md").read_text(), re.M
    )
    patterns = ["symmetry", "antisymmetry", "inversion", "composition", "1-to-N"]
    table = {
        head.lower(): tuple(
            p for p, cell in zip(patterns, cells.split("|"), strict=False) if "no" in cell
        )
        for head, cells in rows
    }
    assert table == {name: head.cannot_express for name, head in HEADS.items()}


@pytest.mark.parametrize("name", ["link_prediction", "node_types"])
def test_examples_learn(name, capsys):
    runpy.run_path(ROOT / f"examples/{name}.py")
    assert float(capsys.readouterr().out.split()[-1]) > 0.85


def test_explanation_example(capsys):
    runpy.run_path(ROOT / "examples/explain.py")
    assert capsys.readouterr().out.startswith("relation 0 ")


def test_entity_classification_example(real_data):
    real_data("aifb")
    assert runpy.run_path(ROOT / "examples/entity_classification.py")["accuracy"]("aifb") > 0.85


def test_the_wheel_runs_the_demo_without_kernels(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "pyg_relkg", source / "pyg_relkg")
    for name in "setup.cfg", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "-wn", source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {"pyg_relkg/py.typed", "pyg_relkg/runs/report/page.html"} <= set(wheel.namelist())
    result = subprocess.run(
        [sys.executable, "-m", "pyg_relkg", "demo"],
        cwd=tmp_path / "site",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site"), "NUMBA_DISABLE_JIT": "1"},
        check=True,
        capture_output=True,
        text=True,
    )
    assert float(re.search(r"mrr +(\S+)", result.stdout)[1]) > 0.8
    assert re.search(r"new drug +treats +disease7", result.stdout)
    assert re.search(r"path\n.* -targets-> gene\d+ <-involves- disease\d+\n", result.stdout)


def test_the_tables_show_the_saved_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    tables = runpy.run_path(ROOT / "benchmarks/tables.py")
    for page in tables["PAGES"]:
        assert "<!-- end -->" in page.read_text()
        assert tables["filled"](page.read_text()) == page.read_text()


def test_the_page_of_settings_is_up_to_date():
    generator = runpy.run_path(ROOT / "docs/settings.py")
    assert generator["PAGE"].read_text("utf-8") == generator["page"]()


def test_the_ported_script_ranks_the_test_triples(monkeypatch):
    ranked, test = [], TransE.test
    monkeypatch.setattr(TransE, "test", lambda *a, **k: ranked.append(a[1]) or test(*a, **k))
    example = runpy.run_path(ROOT / "examples/ported_from_pyg.py")
    assert example["train_and_test"](Family, epochs=100)[2] > 0.3  # Chance gives 0.02.
    assert len(ranked[0]) == len(Family().graph.test)


def public_objects():
    for name in "", ".nn", ".datasets", ".transforms", ".evaluation":
        module = import_module(f"pyg_relkg{name}")
        yield from (getattr(module, each) for each in module.__all__ if each != "Scorer")
    for name in "triples", "sampling", "neighbors", "losses", "optim":
        module = import_module(f"pyg_relkg.{name}")
        for each, value in vars(module).items():
            if getattr(value, "__module__", "") == module.__name__ and each[0] != "_":
                yield value


@pytest.mark.parametrize("public", list(public_objects()), ids=lambda public: public.__name__)
def test_public_docstrings_say_what_is_returned_and_their_examples_run(public):
    members = vars(public).items() if inspect.isclass(public) else [("", public)]
    for name, member in members:
        if inspect.isfunction(member) and not name.startswith("_"):
            text = inspect.getdoc(getattr(public, name, member)) or ""
            assert member.__annotations__["return"] is None or re.search("[Rr]eturn", text), name
    scope = {
        "torch": torch,
        **vars(nn),
        "Triples": Triples,
        "tensor": torch.tensor,
        "MessageGraph": MessageGraph,
    }
    example = doctest.DocTestParser().get_doctest(public.__doc__, scope, public.__name__, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
