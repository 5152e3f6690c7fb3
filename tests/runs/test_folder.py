import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
from safetensors.torch import save
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg.datasets import Family
from pyg_relkg.runs.store import folder as storage
from pyg_relkg.runs.store.manifest import FORMAT
from pyg_relkg.runs.store.writer import RunWriter
from pyg_relkg.training.embedding.objective import LinkObjective

pytestmark = pytest.mark.usefixtures("no_forecast")
SMALL = Family(num_families=4)
OPTIONS = {"epochs": 3, "hidden_channels": 8, "batch_size": 100, "verbose": False}
FIXTURES = Path(__file__).parents[1] / "fixtures"


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def assert_same_run(run, expected):
    assert_close(run.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)
    assert run.metrics == expected.metrics
    assert [r["loss"] for r in run.history] == [r["loss"] for r in expected.history]


def test_opens_anywhere(family_run, tmp_path):
    moved = relkg.load(shutil.copytree(family_run.path, tmp_path / "moved"))
    assert_same_run(moved, family_run)
    assert moved.evaluate() == family_run.metrics["test"]
    moved.save(tmp_path / "again")
    assert_same_run(relkg.load(tmp_path / "again"), family_run)
    assert len({file.stat().st_mode for file in (tmp_path / "again").glob("[!.]*")}) == 1


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_still_opens(version):
    run = relkg.load(FIXTURES / f"format-{version}")
    assert storage.RunFolder(run.path).manifest()["format"] == version
    expected = pd.read_json(FIXTURES / f"format-{version}-predictions.json", dtype=False)
    scores = run.score(expected[["head", "relation", "tail"]])
    pd.testing.assert_series_equal(scores["score"], expected["score"], check_dtype=False, atol=1e-4)
    answers = run.predict_many(expected[["head", "relation"]].drop_duplicates(), k=3)
    assert answers["probability"].between(0, 1).all()
    if version >= 4:  # Older ones are calibrated anew, and sorted by that.
        pd.testing.assert_frame_equal(
            answers[expected.columns], expected, check_dtype=False, atol=1e-4
        )
        assert len(run.lag.removed) == len(run.lag.added) == 1 and run.layout.options
    else:
        assert run.evaluate()["mrr"] == pytest.approx(run.metrics["test"]["mrr"], abs=1e-3)


def test_a_saved_mixture_still_scores_as_it_did():
    run = relkg.load(FIXTURES / "format-3-mixture")
    expected = json.loads((FIXTURES / "format-3-mixture-scores.json").read_text())
    test = run.graph.test
    scores = run.scorer()(test.head, test.rel, test.tail[:, None])
    assert scores.flatten().tolist() == pytest.approx(expected, abs=1e-3)


def test_nothing_is_overwritten_unasked(tmp_path):
    relkg.train(SMALL, "complex", tmp_path, **OPTIONS)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="--overwrite"):
        relkg.train(SMALL, out=tmp_path)
    with pytest.raises(ValueError, match="seed was 0, now 1"):
        relkg.train(SMALL, out=tmp_path, resume=True, seed=1)
    with pytest.raises(ValueError, match="other data"):
        relkg.train(Family(num_families=4, seed=1), out=tmp_path, resume=True)
    with pytest.raises(FileNotFoundError):
        relkg.train("missing.csv", out=tmp_path, overwrite=True)
    assert len(relkg.train(SMALL, out=tmp_path, resume=True).history) == 3
    assert contents(tmp_path) == before

    relkg.train(SMALL, "transe", tmp_path, overwrite=True, **OPTIONS)
    assert relkg.load(tmp_path).settings.model == "transe"
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(tmp_path):
    with RunWriter(tmp_path, False, False).locked(), pytest.raises(FileExistsError, match="in use"):
        relkg.train(SMALL, "complex", tmp_path, **OPTIONS)


@pytest.mark.parametrize(
    "name", [storage.MANIFEST, storage.NAMES, storage.GRAPH, storage.MODEL, storage.METRICS]
)
def test_damage_is_named(family_run, tmp_path, name):
    file = shutil.copytree(family_run.path, tmp_path / "run") / name
    whole = file.read_bytes()
    for damaged in whole[: len(whole) // 2], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]:
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            relkg.load(tmp_path / "run")


@pytest.mark.parametrize("change", [Path.unlink, lambda log: log.write_text("{oops")])
def test_a_run_answers_without_its_log(family_run, tmp_path, change):
    change(shutil.copytree(family_run.path, tmp_path / "run") / "log.jsonl")
    with pytest.warns(UserWarning, match="log.jsonl is missing or changed"):
        run = relkg.load(tmp_path / "run")
    assert run.history == [] and run.evaluate() == family_run.metrics["test"]
    run.save(tmp_path / "run", overwrite=True)
    assert relkg.load(tmp_path / "run").metrics == family_run.metrics


def test_false_triples_are_kept():
    folder = storage.RunFolder(FIXTURES / "format-3")
    graph = folder.graph()[0]
    assert list(graph.false) == ["train", "val", "test"]
    assert not graph.false["test"].isin(graph.facts, graph.num_nodes).any()
    assert folder.holds(storage.graph_files(graph))
    assert not folder.holds(storage.graph_files(replace(graph, false={})))


@pytest.mark.parametrize("version", [1, 2])
def test_without_false_triples_the_data_files_are_those_of_older_formats(version):
    folder = storage.RunFolder(FIXTURES / f"format-{version}")
    graph = folder.graph()[0]
    assert graph.false == {} and folder.holds(storage.graph_files(graph))
    assert folder.holds(storage.graph_files(replace(graph, false={"val": graph.val[:0]})))


def break_locks(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(code, tmp_path, monkeypatch):
    break_locks(monkeypatch, code)
    (tmp_path / ".lock").touch()  # As a killed run leaves it.
    with pytest.warns(UserWarning, match="has no locks"):
        run = relkg.train(SMALL, "complex", tmp_path, **OPTIONS)
    assert_same_run(relkg.load(tmp_path), run)


def test_a_newer_format(tmp_path):
    (tmp_path / "run.json").write_text(
        json.dumps({"format": FORMAT + 1, "versions": {"pyg_relkg": "9"}})
    )
    with pytest.raises(ValueError, match="Upgrade"):
        relkg.load(tmp_path)


@pytest.mark.parametrize("model", ["complex", "rgcn-distmult"])
def test_resumes_exactly_after_a_full_disk_at_any_write(model, tmp_path, monkeypatch):
    monkeypatch.setattr("pyg_relkg.runs.fitting.CHECKPOINT_SHARE", float("inf"))
    monkeypatch.setattr("pyg_relkg.runs.report.page._curves", lambda *_: "")
    expected, write = relkg.train(SMALL, model, **OPTIONS), Path.write_bytes
    for failing in range(100):
        left = iter(range(failing))

        def fill_up(path, content, left=left):
            if next(left, None) is None:
                write(path, content[: len(content) // 2])
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(path, content)

        out = tmp_path / str(failing)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", fill_up)
            patch.setattr(safetensors.torch, "save_file", lambda t, p, m: fill_up(p, save(t, m)))
            try:
                relkg.train(SMALL, model, out, **OPTIONS)
                break
            except OSError as error:
                assert error.errno == errno.ENOSPC
        relkg.train(SMALL, model, out, resume=True, **OPTIONS)
        assert_same_run(relkg.load(out), expected)
    assert failing > 10


def test_resumes_exactly_after_signals(tmp_path):
    options = {"model": "complex", "epochs": 30, "hidden_channels": 8, "patience": 0}
    command = [sys.executable, "-m", "pyg_relkg", "train", "family", "--out", tmp_path, "--resume"]
    command += [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    log = tmp_path / "log.jsonl"
    for epochs, sent, code in (3, signal.SIGKILL, -9), (9, signal.SIGINT, 130):
        process = subprocess.Popen(
            command,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Even under nohup.
        )
        while process.poll() is None and not (
            log.exists() and log.read_text().count("\n") >= epochs
        ):
            time.sleep(0.01)
        process.send_signal(sent)
        assert b"Traceback" not in process.communicate()[1] and process.returncode == code
    resumed = relkg.train("family", out=tmp_path, resume=True)
    assert_same_run(resumed, relkg.train("family", **options))


def test_nan_stops_training_and_the_last_good_checkpoint_stays(tmp_path, monkeypatch):
    expected, loss, calls = (
        relkg.train(SMALL, "complex", **OPTIONS),
        LinkObjective.loss,
        iter(range(6)),
    )
    with monkeypatch.context() as patch:
        patch.setattr(LinkObjective, "loss", lambda *a: loss(*a) + 0 * next(calls, float("nan")))
        with pytest.raises(FloatingPointError, match="diverged"):
            relkg.train(SMALL, "complex", tmp_path, **OPTIONS)
    with pytest.warns(UserWarning, match="unfinished"):
        run = relkg.load(tmp_path)
    assert run.evaluate("val")["mrr"] == pytest.approx(max(r["val"]["mrr"] for r in run.history))

    checkpoint = tmp_path / storage.CHECKPOINT
    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[:-4] + b"oops")
    with pytest.raises(ValueError, match="damaged"):
        relkg.train(SMALL, out=tmp_path, resume=True)
    checkpoint.write_bytes(whole)
    assert_same_run(relkg.train(SMALL, out=tmp_path, resume=True), expected)
