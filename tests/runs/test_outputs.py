"""Names on their way into files and onto terminals."""

import io
import sys
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import pyg_relkg as relkg
from pyg_relkg._utils.files import write_table
from pyg_relkg.cli import main
from pyg_relkg.data.io.export import write_embeddings


def export(path, names):
    vectors = np.random.default_rng(0).random((len(names), 4), dtype=np.float32)
    write_embeddings(path, {"entity": np.array(names, dtype=object)}, vectors, False)
    assert np.array_equal(np.load(path)["embedding"], vectors)
    assert path.stat().st_size < vectors.nbytes + 3 * sum(map(len, names))
    return np.load(path)


def test_a_long_name_keeps_the_plain_array_and_a_small_file(tmp_path):
    names = ["é" * 3000, *(f"entity {i}" for i in range(2000))]
    assert export(tmp_path / "e.npz", names)["entity"].tolist() == names


def test_a_huge_name_costs_only_its_own_length(tmp_path):
    names = ["", "東京 " * 10_000, *(f"entity {i}" for i in range(2000))]
    tracemalloc.start()
    with pytest.warns(UserWarning, match="entity_offsets"):
        arrays = export(tmp_path / "e.npz", names)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    text = arrays["entity_utf8"].tobytes()
    assert [text[a:b].decode() for a, b in pairwise(arrays["entity_offsets"])] == names
    assert peak < 5e6


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_csv_keeps_numbers_and_disarms_formulas(dtype, tmp_path):
    plain = ["+1", "-1", "-0.5", "-.5", "+1e-3", "-1,5", "-5%", "+", "-", "++", "a=b"]
    formulas = ["=1+1", "=1", "+cmd|' /C calc'!A0", "-2+3", "@x", "-A1", "-1\n+2", "\t=1", "-e1"]
    frame = pd.DataFrame({"label": pd.Series(plain + formulas, dtype=dtype), "score": -1.5})
    write_table(frame, tmp_path / "t.csv")
    written = pd.read_csv(tmp_path / "t.csv", dtype=str)
    assert written["label"].tolist() == plain + [f"'{formula}" for formula in formulas]
    assert set(written["score"]) == {"-1.5"}


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_terminal_that_lacks_a_character(encoding, tmp_path, monkeypatch):
    names = ["東京", "Łódź", "Köln", "Rome"]
    facts = [(a, "near", b) for a in names for b in names]
    relkg.train(facts, "distmult", tmp_path, epochs=1, hidden_channels=4, all_facts=True)
    out, errors = (io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2))
    monkeypatch.setattr(sys, "stdout", out)
    monkeypatch.setattr(sys, "stderr", errors)
    query = ["predict", str(tmp_path), "--relation=near", "--include-known"]
    assert main([*query, "--head=Łódź"]) == 0 and main([*query, "--head=大阪"]) == 1
    table = out.buffer.getvalue().decode(encoding)
    assert "\\u6771\\u4eac" in table and len(set(map(len, table.splitlines()))) == 1
    assert b"\\u5927\\u962a" in errors.buffer.getvalue()


def test_a_tilde_is_the_home_folder_in_every_output(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    assert cli("train", "family", "--model=complex", "--epochs=1", "--out=~/run")[0] == 0
    run = relkg.load("~/run")
    run.save("~/copy")
    query = f"--head={run.graph.names[0]}", "--relation=child_of"
    for command in (
        ["predict", "~/run", *query, "--out=~/answers.csv"],
        ["evaluate", "~/run", "--ranks=~/ranks.tsv"],
        ["export", "~/run", "~/vectors.npz"],
    ):
        assert cli(*command)[0] == 0 and "exists" in cli(*command)[2]
    written = {"run", "copy", "answers.csv", "ranks.tsv", "vectors.npz"}
    assert written <= {file.name for file in home.iterdir()} and not (tmp_path / "~").exists()


@pytest.mark.parametrize(("name", "start"), [("Müller", b"\xef\xbb\xbfhead"), ("Miller", b"head")])
def test_a_csv_tells_excel_its_encoding_where_that_matters(name, start, tmp_path):
    write_table(pd.DataFrame({"head": [name], "score": [1.0]}), path := tmp_path / "answers.csv")
    assert path.read_bytes().startswith(start) and pd.read_csv(path)["head"][0] == name
