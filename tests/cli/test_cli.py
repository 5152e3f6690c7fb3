import json
import subprocess
import sys
from pathlib import Path

import pytest

import pyg_relkg as relkg


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "pyg_relkg", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--model" in result.stdout and "torch" not in result.stderr


def test_train_evaluate_predict(cli):
    Path("settings.toml").write_text('model = "TransE"\nepochs = 9\nhidden-channels = 8\n')
    code, out, err = cli("train", "FAMILY", "--config", "settings.toml", "--epochs", 2, "--json")
    trained = json.loads(out)
    run = relkg.load(trained.pop("run"))
    assert code == 0 and "Training transe" in err
    assert (run.settings.epochs, run.settings.hidden_channels) == (2, 8)
    assert json.loads(cli("evaluate", run.path, "--json")[1]) == trained == run.evaluate()
    name = run.graph.names[0]
    out = cli("predict", run.path, "--tail", name, "--relation", "child_of", "-k", 3, "--json")[1]
    assert json.loads(out) == run.predict(None, "child_of", name, k=3).to_dict("records")
    assert json.loads(cli("train", "FAMILY", "--model=transe", "--epochs=1", "--json")[1])[
        "run"
    ] != str(run.path)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("", "COMMAND"),
        ("train famly", "Did you mean 'family'"),
        ("train facts.csv", "No file or folder facts.csv"),
        ("train .", "no train file"),
        ("train family --model distmul", "Did you mean 'distmult'"),
        ("train family --epochs 0", "at least 1"),
        ("train family --lr nan", "'lr'"),
        ("train family --epochs x", "invalid int"),
        ("train family --epoch 3", "unrecognized"),
        ("train family --device gpu", "'gpu' is not usable"),
        ("train family --config bad.toml", "Did you mean 'epochs'"),
        ("train family --symmetric maried_to", "Did you mean 'married_to'"),
        ("train family --model rgcn-distmult --num-blocks 7", "divide"),
        ("train family --resume", "--out"),
        ("train family --out bad.toml", "not a run"),
        ("evaluate nowhere", "No file or folder nowhere"),
        ("export nowhere e.csv", "not a run folder"),
        ("evaluate RUN --hits 0", "at least 1"),
        ("predict RUN --head nobody", "two of"),
        ("predict RUN --head Nobody --relation child_of", "Unknown entity 'Nobody'"),
        ("predict RUN --queries missing.csv", "missing.csv"),
        ("export RUN out.xyz", ".npz"),
    ],
)
def test_a_mistake_gets_one_line(cli, family_run, arguments, message):
    Path("bad.toml").write_text("epocs = 3")
    code, out, err = cli(
        *[family_run.path if word == "RUN" else word for word in arguments.split()]
    )
    assert code != 0 and out == "" and err.count("\n") == 1 and message in err
    assert not Path("runs").exists()


def test_inspect_finds_the_patterns_of_family(cli):
    about = json.loads(cli("inspect", "family", "--json")[1])
    patterns = {row["relation"]: row["patterns"] for row in about["by_relation"]}
    assert patterns["married_to"] == ["symmetry", "composition"]  # mother_of, then child_of
    assert patterns["godchild_of"] == ["antisymmetry", "inversion"]
    assert patterns["grandparent_of"] == ["antisymmetry", "composition", "1-to-N"]
    assert about["triples"] == sum(about["splits"].values())
    assert about["suitable_heads"] == ["transr", "rescal", "tucker", "conve", "pairre"]
    assert "godparent_of" in cli("inspect", "family")[1]


def test_inspect_counts_give_aways():
    train = [(f"a{i}", r, f"b{i}") for i in range(10) for r in ("likes", "loves")]
    train += [(f"b{i}", "liked_by", f"a{i}") for i in range(10)] + [("b0", "liked_by", "a1")]
    test = [train.pop(1), ("a1", "likes", "b0"), ("a5", "other", "b6")]
    about = relkg.inspect((train, [("a2", "other", "b3")], test))
    assert about["test_given_away"] == {"by_reverse": 2, "by_duplicate": 1, "total": 2}
    assert (about["entities"], about["relations"], about["degree"]["max"]) == (20, 4, 5)


def test_dir_lists_the_verbs():
    assert {"train", "classify", "load", "inspect", "read_triples"} <= set(dir(relkg))


def test_a_verb_imports_only_what_it_needs(family_run, tmp_path):
    (tmp_path / "facts.csv").write_text("head,relation,tail\na,r,b\n")
    query = [str(family_run.path), "--head=Abe Bradford", "--relation=child_of"]
    program = f"""
import sys
from pyg_relkg.cli import main
assert main(["inspect", "facts.csv"]) == 0 and "torch_geometric" not in sys.modules
assert main(["predict", *{query}]) == 0
assert not {{"matplotlib", "scipy.stats", "scipy.optimize", "pooch"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
