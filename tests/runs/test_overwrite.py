"""A run folder always holds a whole run, and other people's files stay."""

import errno
import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest

import pyg_relkg as relkg
from pyg_relkg.runs import job
from pyg_relkg.runs.link_run import LinkRun
from pyg_relkg.runs.report import page as report
from pyg_relkg.runs.store import folder as storage
from pyg_relkg.runs.store.writer import RunWriter
from pyg_relkg.training.embedding.objective import LinkObjective
from tests.runs.test_folder import FIXTURES, OPTIONS, SMALL, assert_same_run, contents

pytestmark = pytest.mark.usefixtures("no_forecast")
FACTS = [(f"p{i}", "in", f"team{i % 4}") for i in range(24)]
LABELS = {f"p{i}": ["+1", "-1"][i % 2] for i in range(24)}
CHANGES = [(Path, "write_bytes"), (os, "replace"), (os, "unlink"), (os, "rmdir")]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("pyg_relkg.runs.fitting.CHECKPOINT_SHARE", float("inf"))
    monkeypatch.setattr(report, "_curves", lambda *_: "")


def link(out=None, **options):
    return relkg.train(SMALL, "distmult", out, **OPTIONS | {"epochs": 2} | options)


def classify(out, **options):
    return relkg.classify(FACTS, LABELS, out=out, epochs=2, verbose=False, **options)


def states(folder, action, monkeypatch):
    """Copies of the folder as a kill would leave it before each change that ``action`` makes."""
    copies = []

    def after_copying(change):
        def call(*arguments, **options):
            copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}"))
            return change(*arguments, **options)

        return call

    def listing(copy):
        return tuple(sorted((str(f.relative_to(copy)), f.stat().st_size) for f in copy.rglob("*")))

    with monkeypatch.context() as patch:
        for owner, name in CHANGES:
            patch.setattr(owner, name, after_copying(getattr(owner, name)))
        action()
    return list({listing(Path(copy)): Path(copy) for copy in copies}.values())


def test_a_kill_at_any_step_leaves_the_old_run_or_the_finished_new_one(tmp_path, monkeypatch):
    out, new = tmp_path / "run", link()
    old = classify(out)
    (out / "notes.txt").write_text("mine")
    tasks = []
    for copy in states(out, lambda: link(out, overwrite=True), monkeypatch):
        opened = relkg.load(copy)
        tasks.append(opened.task)
        assert_same_run(opened, new if opened.task == "link" else old)
        started = opened.task == "link" or (copy / storage.STAGING / "run.json").exists()
        link(copy, resume=started, overwrite=not started)
        assert_same_run(relkg.load(copy), new)
        assert contents(copy).keys() == contents(out).keys()
    assert tasks == sorted(tasks) and tasks.count("classify") > 10 and tasks.count("link") > 5
    assert "notes.txt" in contents(out) and "predictions.csv" not in contents(out)


def test_a_full_disk_at_any_step_of_saving_leaves_a_whole_run(tmp_path, monkeypatch):
    old, new, replace = link(tmp_path / "old"), link(seed=1), os.replace
    for failing in count():
        out, left = shutil.copytree(old.path, tmp_path / str(failing)), iter(range(failing))

        def fill_up(source, target, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", fill_up)
            try:
                new.save(out, overwrite=True)
                break
            except OSError as error:
                assert error.errno == errno.ENOSPC
        opened = relkg.load(out)
        assert_same_run(opened, [old, new][opened.settings.seed])
        old.save(out, overwrite=True)
        assert_same_run(relkg.load(out), old)
    assert failing > 10


def test_a_replacement_that_diverges_is_resumed_or_dropped(tmp_path, monkeypatch):
    out, loss, calls = tmp_path / "run", LinkObjective.loss, iter(range(6))
    old = link(out)
    with monkeypatch.context() as patch:
        patch.setattr(LinkObjective, "loss", lambda *a: loss(*a) + 0 * next(calls, float("nan")))
        with pytest.raises(FloatingPointError):
            link(out, overwrite=True, seed=1, epochs=4)
    assert (out / storage.STAGING / storage.CHECKPOINT).exists()
    assert_same_run(relkg.load(out), old)
    other = shutil.copytree(out, tmp_path / "other")
    assert_same_run(relkg.train(SMALL, out=out, resume=True), link(seed=1, epochs=4))
    assert_same_run(link(other, overwrite=True, seed=2), link(seed=2))


@pytest.mark.parametrize(
    "manifest",
    [
        '{"tool": "tagger", "data": {"format": "csv"}}',
        '{"format": 2, "finished": true, "task": "link", "sha256": {}, "seal": "0"}',
        '{"format": 99}',
        "[1]",
        "",
        (FIXTURES / "format-2/run.json").read_text().replace('"seed": 0', '"seed": 1'),
    ],
    ids=range(6),
)
def test_a_folder_without_our_seal_is_refused(manifest, tmp_path, family_run):
    for name in storage.FILES:
        (tmp_path / name).write_text(manifest if name == "run.json" else "theirs")
    before = contents(tmp_path)
    for options in {}, {"resume": True}, {"overwrite": True}:
        with pytest.raises(FileExistsError, match=r"not a run of relkg.*Choose another --out"):
            link(tmp_path, **options)
    with pytest.raises(FileExistsError, match="not a run of relkg"):
        family_run.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_sealed_run_of_any_format_is_replaced_even_if_damaged(version, tmp_path):
    out = shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "run")
    (out / "model.safetensors").write_text("cut")
    assert_same_run(link(out, overwrite=True), relkg.load(out))


def test_a_users_file_under_one_of_our_names_stays(tmp_path):
    link(tmp_path)
    for name in "predictions.csv", "checkpoint.safetensors":
        (tmp_path / name).write_text("mine")
    link(tmp_path, overwrite=True, seed=1)
    before = contents(tmp_path)
    assert before["predictions.csv"] == before["checkpoint.safetensors"] == b"mine"
    with pytest.raises(FileExistsError, match=r"predictions\.csv.*Move the file away"):
        classify(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_edited_predictions_are_their_editors(tmp_path):
    classify(tmp_path)
    classify(tmp_path, overwrite=True)
    (tmp_path / "predictions.csv").write_text("checked")
    with pytest.raises(FileExistsError, match="Move the file away"):
        classify(tmp_path, overwrite=True)
    link(tmp_path, overwrite=True)
    assert (tmp_path / "predictions.csv").read_text() == "checked"


def test_resuming_keeps_files_that_it_did_not_write(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(job.Job, "_finish", None)
        link(tmp_path)
    for name in "predictions.csv", "metrics.json":
        (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=r"metrics\.json"):
        link(tmp_path, resume=True)
    (tmp_path / "metrics.json").rename(tmp_path / "mine.json")
    link(tmp_path, resume=True)
    assert json.loads((tmp_path / "run.json").read_text())["finished"]
    assert (tmp_path / "predictions.csv").read_text() == "mine"


def test_a_run_that_stopped_before_its_graph_was_saved_counts_as_missing(tmp_path):
    folder = RunWriter(tmp_path, resume=True, overwrite=False)
    folder.begin({"task": "link", "data": "", "settings": {}}, {storage.NAMES: b"{}"})
    assert not folder.exists()
    assert_same_run(link(tmp_path, resume=True), link())


def test_a_file_that_appears_during_training_stays(tmp_path, monkeypatch):
    measure = LinkRun.measure
    with monkeypatch.context() as patch, pytest.raises(FileExistsError, match=r"report\.html"):
        mine = tmp_path / "report.html"
        patch.setattr(LinkRun, "measure", lambda r: mine.write_text("mine") and measure(r))
        link(tmp_path)
    assert mine.rename(tmp_path / "mine.html").read_text() == "mine"
    assert_same_run(link(tmp_path, resume=True), link())
    assert not (tmp_path / storage.STAGING).exists()
