"""What a run says about its time, and what a time limit bounds."""

import re
import time

import pandas as pd
import pytest
from torch.testing import assert_close

import pyg_relkg as relkg
from pyg_relkg._utils import progress
from pyg_relkg.datasets import Family
from pyg_relkg.evaluation import held_out, prediction
from pyg_relkg.runs import course
from pyg_relkg.training.trainer import Trainer

SMALL = Family(num_families=8)
SHORT = {"epochs": 3, "path_epochs": 2, "epoch_size": 64, "num_states": [8], "hidden_channels": 8}


def test_each_part_counts_its_own_epochs_and_the_estimate_changes_nothing(capsys):
    run, said = relkg.train(SMALL, "paths+tucker", **SHORT), capsys.readouterr().err
    assert re.findall(r"up to (\d) epochs", said) == ["3", "2"]
    assert re.findall(r"(\w+): Finished after (\d) ", said) == [("tucker", "3"), ("paths", "2")]
    assert said.count("The whole run should take under a minute") == 1
    quiet = relkg.train(SMALL, "paths+tucker", verbose=False, **SHORT)
    assert capsys.readouterr().err == ""
    assert_close(run.model.state_dict(), quiet.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("minutes", "expected"), [(0, 10 * 3 + 10 * 2 * 4), (5, 5)])
def test_the_estimate_adds_up_the_steps_of_all_parts(minutes, expected, capsys, monkeypatch):
    monkeypatch.setattr(Trainer, "seconds_for_a_step", lambda _: 600)
    monkeypatch.setattr(course, "_seconds_for_a_triple", lambda *_: 0)
    relkg.train(SMALL, minutes=minutes, batch_size=10**4, path_batch_size=16, **SHORT)
    assert f"should take up to about {expected} minutes" in capsys.readouterr().err


def test_the_estimate_leaves_out_what_a_resumed_run_has_done(tmp_path, capsys, monkeypatch):
    def interrupt(record):
        if record["epoch"] == 4:
            raise KeyboardInterrupt

    options = {"epochs": 5, "validate_every": 1, "batch_size": 10**4, "hidden_channels": 4}
    monkeypatch.setattr("pyg_relkg.runs.fitting.CHECKPOINT_SHARE", 1e9)
    with pytest.raises(KeyboardInterrupt):
        relkg.train(SMALL, "distmult", tmp_path, callback=interrupt, **options)
    monkeypatch.setattr(Trainer, "seconds_for_a_step", lambda _: 600)
    monkeypatch.setattr(course, "_seconds_for_a_triple", lambda *_: 0)
    relkg.train(SMALL, "distmult", tmp_path, resume=True, **options)
    assert "The rest of the run should take up to about 20 minutes" in capsys.readouterr().err


def test_training_needs_no_stderr(monkeypatch):
    monkeypatch.setattr("sys.stderr", None)
    assert len(relkg.train(SMALL, "distmult", epochs=1, hidden_channels=4).history) == 1


def test_a_log_gets_a_line_even_while_one_call_takes_long(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.02)
    options = {"epochs": 2, "validate_every": 1, "hidden_channels": 8}
    relkg.train(SMALL, "distmult", callback=lambda _: time.sleep(0.2), **options)
    said = capsys.readouterr().err
    assert re.search(
        r"^Training distmult: 50% after \S+ up to \S+ left, validation MRR=", said, re.M
    )
    assert "\r" not in said


def test_a_terminal_gets_a_labelled_bar(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    relkg.train(SMALL, "distmult", epochs=1, hidden_channels=8)
    assert "\rTraining distmult: 100% |" in capsys.readouterr().err


def test_the_advice_after_ctrl_c_is_accepted(cli, monkeypatch):
    command = "compare", "family", "--models", "distmult", "--epochs=1", "--hidden-channels=4"
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_judge", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        code, _, said = cli(*command)
    advice = re.search("repeat the command with (.*)", said)[1].split()
    assert code == 130 and advice[1].endswith("family-compare") and cli(*command, *advice)[0] == 0


def test_a_time_limit_bounds_the_queries_that_a_large_graph_ranks(tmp_path, monkeypatch):
    leaves, sizes = [f"leaf{i}" for i in range(6000)], []
    star = pd.DataFrame({"head": "hub", "relation": "has", "tail": leaves})
    ring = pd.DataFrame({"head": leaves, "relation": "next", "tail": leaves[1:] + leaves[:1]})
    rank, top = held_out.rank_triples, prediction._top
    monkeypatch.setattr(
        held_out,
        "rank_triples",
        lambda s, t, *a, **k: sizes.append(2 * len(t)) or rank(s, t, *a, **k),
    )
    monkeypatch.setattr(prediction, "_top", lambda s, *a: sizes.append(len(s[0])) or top(s, *a))
    run = relkg.train(pd.concat([star, ring]), out=tmp_path, minutes=0.005, verbose=False, **SHORT)
    assert 95 <= len(run.graph.test) <= 105  # Without a limit, 600.
    assert run.metrics["test"]["queries"] == 2 * len(run.graph.test)
    assert sum(sizes) < 1600 + 2 * 200  # The path model is also ranked beside the pretrained one.
