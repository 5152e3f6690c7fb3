"""Small graphs in the layout of the real files, which ogb's own loader opens."""

import errno
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import tracemalloc
import weakref
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pandas as pd
import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg.datasets import OGBLBioKG, OGBLWikiKG2, ogb, pickles
from pyg_relkg.datasets.pickles import load_arrays
from tests.runs.test_folder import break_locks

CLASSES = {"ogbl-biokg": OGBLBioKG, "ogbl-wikikg2": OGBLWikiKG2}
COUNTS = {"drug": 30, "disease": 20, "protein": 25}
JOINS = [
    ("drug", "drug-disease", "disease"),
    ("protein", "ppi", "protein"),
    ("drug", "dp", "protein"),
]
both = pytest.mark.parametrize("name", CLASSES)


def table(path, rows, header=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(path, header=header, index=False)


def write(name, folder, **saving):
    rng, typed = np.random.default_rng(0), name == "ogbl-biokg"
    rel = rng.integers(3, size=400)
    types = {"head": [JOINS[r][0] for r in rel], "tail": [JOINS[r][2] for r in rel]}
    edges = {"relation": rel}
    for end, kinds in types.items():
        size = np.array([COUNTS[kind] if typed else 75 for kind in kinds])
        edges |= {end: rng.integers(size), f"{end}_neg": rng.integers(size[:, None], size=(400, 9))}
        edges |= {f"{end}_type": np.array(kinds)} if typed else {}
    distinct = pd.DataFrame({k: edges[k] for k in ("head", "relation", "tail")}).drop_duplicates()
    test, valid, train = np.split(distinct.index.to_numpy(), [30, 70])
    splits = folder / "split" / ("random" if typed else "time")
    splits.mkdir(parents=True)
    for part, picked in ("train", train), ("valid", valid), ("test", [*test, test[0]]):
        arrays = {k: v[picked] for k, v in edges.items() if part != "train" or "neg" not in k}
        arrays = {k: v.tolist() if "type" in k else v for k, v in arrays.items()}
        torch.save(arrays, splits / f"{part}.pt", **saving)

    def raw(path, picked):
        table(path / "edge.csv.gz", np.stack([edges["head"][picked], edges["tail"][picked]], 1))
        table(path / "edge_reltype.csv.gz", rel[picked])
        table(path / "num-edge-list.csv.gz", [len(picked)])

    relations = [join[1] for join in JOINS]
    if typed:
        table(folder / "raw/num-node-dict.csv.gz", [COUNTS], True)
        table(folder / "raw/triplet-type-list.csv.gz", JOINS)
        for i, join in enumerate(JOINS):
            raw(folder / "raw/relations" / "___".join(join), train[rel[train] == i])
        for kind, count in COUNTS.items():
            names = {
                "ent idx": range(count),
                "ent name": ["NA", *map("0{}".format, range(1, count))],
            }
            table(folder / f"mapping/{kind}_entidx2name.csv.gz", names, True)
        table(
            folder / "mapping/relidx2relname.csv.gz",
            {"rel idx": range(3), "rel name": relations},
            True,
        )
    else:
        table(folder / "raw/num-node-list.csv.gz", [75])
        raw(folder / "raw", train)
        names = {"node idx": range(74, -1, -1), "entity id": [f"Q{i}" for i in range(74, -1, -1)]}
        table(folder / "mapping/nodeidx2entityid.csv.gz", names, True)
        table(
            folder / "mapping/reltype2relid.csv.gz",
            {"reltype": range(3), "rel id": relations},
            True,
        )
    (folder / "processed").mkdir()
    (folder / "RELEASE_v1.txt").touch()
    return folder


@pytest.fixture
def made(tmp_path, monkeypatch):
    monkeypatch.setenv("RELKG_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("builtins.input", None)
    return lambda name, **saving: write(name, tmp_path / "data" / name.replace("-", "_"), **saving)


def official_split(name, folder, monkeypatch):
    with monkeypatch.context() as patch:  # What users of ogb's own loader have to do.
        patch.setattr(torch, "load", partial(torch.load, weights_only=False))
        return ogb.import_ogb().LinkPropPredDataset(name, folder.parent).get_edge_split()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@both
@pytest.mark.parametrize("zipped", [False, True])
def test_the_splits_and_negatives_are_ogbs(name, zipped, made, monkeypatch):
    folder = made(name, _use_new_zipfile_serialization=zipped)
    theirs, before = official_split(name, folder, monkeypatch), contents(folder)
    allowed = set(torch.serialization.get_safe_globals())
    for split, part in ogb.PARTS.items():
        data, arrays = CLASSES[name](split=split)[0], theirs[part]
        for i, (src, relation, dst) in enumerate(JOINS):
            key = next(k for k, exact in data.relation_names.items() if exact == relation)
            store = data[(src, key, dst) if name == "ogbl-biokg" else ("entity", key, "entity")]
            own = arrays["relation"] == i
            pairs = np.stack([arrays["head"][own], arrays["tail"][own]], 1).tolist()
            assert store.edge_label_index.T.tolist() == (
                sorted(pairs) if split == "train" else pairs
            )
            assert store.edge_index.size(1) == (theirs["train"]["relation"] == i).sum()
            for side in ("head_neg", "tail_neg") if split != "train" else ():
                assert store[side].tolist() == arrays[side][own].tolist()
    first = next(iter(data.entity_names.values()))[:2]
    assert first == (["NA", "01"] if name == "ogbl-biokg" else ["Q0", "Q1"])
    assert contents(folder) == before and set(torch.serialization.get_safe_globals()) == allowed


@both
@pytest.mark.parametrize(
    "options",
    [["--epoch-size=256"], ["--model=rgcn-transe", "--symmetric=ppi", "--num-neighbors=2"]],
)
def test_the_figure_is_the_evaluators(name, options, made, cli, monkeypatch):
    folder = made(name)
    test = official_split(name, folder, monkeypatch)["test"]
    code, out, said = cli("train", name.upper(), "--epochs=1", "--out=run", "--json", *options)
    assert code == 0, said
    shutil.rmtree(folder)
    run, found = relkg.load("run"), json.loads(out)

    def ids(key, end):
        start = [run.graph.starts[kind] for kind in test.get(f"{end}_type", ["entity"])]
        return torch.tensor(test[key].reshape(31, -1) + np.array(start)[:, None])

    results, rel = [], torch.tensor(test["relation"])
    for anchor, end, shift in ("head", "tail", 0), ("tail", "head", 3):
        candidates = torch.cat([ids(end, end), ids(f"{end}_neg", end)], 1)
        scores = run.scorer()(ids(anchor, anchor)[:, 0], rel + shift, candidates).detach()
        given = {"y_pred_pos": scores[:, 0], "y_pred_neg": scores[:, 1:]}
        results.append(pd.DataFrame(ogb.import_ogb().Evaluator(name).eval(given)))
    for metric, value in pd.concat(results).mean().items():
        assert found[metric.removesuffix("_list")] == pytest.approx(value)
    assert found["queries"] == 62 and "9 official negatives" in found["protocol"]["candidates"]
    assert run.evaluate() | {"run": "run"} == found


def test_one_relation_keeps_its_own_negatives(made):
    run = relkg.train(made("ogbl-biokg"), "complex", epochs=1, target_relation="ppi")
    whole = relkg.train(made("ogbl-wikikg2"), "complex", epochs=1, all_facts=True)
    assert "test" not in whole.metrics
    own = run.ranks()["rank"].tolist()
    run._targets = []
    assert run.ranks().query("relation == 'ppi'")["rank"].tolist() == own


def test_a_folder_of_any_name_and_splits_that_lose_their_negatives(tmp_path):
    folder = write("ogbl-biokg", tmp_path / "biokg")
    assert relkg.inspect(folder)["splits"]["test"] == 31
    with pytest.warns(UserWarning) as notes:
        relkg.inspect(tuple(OGBLBioKG(folder, split) for split in ("train", "val", "test")))
    assert "not the official" in str(notes[0].message)


def test_a_held_out_triple_does_not_train(made):
    path = made("ogbl-wikikg2") / "split/time"
    train, test = (torch.load(path / f"{p}.pt", weights_only=False) for p in ("train", "test"))
    torch.save({k: np.append(v, test[k][3]) for k, v in train.items()}, path / "train.pt")
    with pytest.warns(match="1 training or validation triples are left out"):
        assert len(OGBLWikiKG2().graph.train) == len(train["head"])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("zipped", [False, True])
def test_every_pickle_protocol_opens_and_runs_no_code(
    protocol, zipped, made, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    saving = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    expected = OGBLBioKG(write("ogbl-biokg", tmp_path / "plain")).graph
    graph = OGBLBioKG(made("ogbl-biokg", **saving)).graph
    assert graph.facts.stack().equal(expected.facts.stack())
    assert graph.negatives["test"].equal(expected.negatives["test"])

    grid = np.arange(12).reshape(3, 4)
    values = [
        grid.T,
        grid[:, ::2],
        grid[:0],
        torch.tensor(grid),
        np.int32(7),
        np.array(["a"]),
        np.array(["a"], object),
    ]
    torch.save(values, "values.pt", **saving)
    assert [each.tolist() for each in load_arrays("values.pt")] == [v.tolist() for v in values]
    for trap in Trap(), np.array([Trap()]):
        torch.save({"relation": grid, "head": trap}, "trap.pt", **saving)
        with pytest.raises(pickle.UnpicklingError):
            load_arrays("trap.pt")
    assert not os.path.exists("sprung")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_formats_that_bypass_the_unpickler_are_refused(tmp_path):
    torch.jit.trace(torch.nn.Identity(), torch.zeros(1)).save(tmp_path / "script.pt")
    with tarfile.open(tmp_path / "old.pt", "w") as archive:
        archive.add(tmp_path / "script.pt", "storages")
    for name in "script.pt", "old.pt":
        with pytest.raises(RuntimeError, match="weights_only"):
            load_arrays(tmp_path / name)


@pytest.mark.parametrize("overtaken", [False, True])
def test_an_archive_is_unpacked_without_locks(overtaken, tmp_path, monkeypatch):
    source, root = write("ogbl-wikikg2", tmp_path / "site/wikikg-v2"), tmp_path / "ogbl_wikikg2"

    def download(*_):
        shutil.make_archive(tmp_path / "wikikg-v2", "zip", source.parent, source.name)
        if overtaken:  # By another rank.
            shutil.copytree(source, root)

    monkeypatch.setattr(ogb, "download", download)
    break_locks(monkeypatch, errno.ENOLCK)
    with pytest.warns(UserWarning, match="has no locks"):
        assert OGBLWikiKG2(root).graph.num_nodes == 75


@pytest.mark.parametrize("damage", ["release", "missing", "cut", "code", "range"])
def test_a_damaged_folder_is_left_alone(damage, made, cli):
    folder = made("ogbl-biokg")
    file = folder / "split/random/test.pt"
    arrays = torch.load(file, weights_only=False)
    {
        "release": (folder / "RELEASE_v1.txt").unlink,
        "missing": file.unlink,
        "cut": lambda: file.write_bytes(file.read_bytes()[:300]),
        "code": lambda: torch.save(arrays | {"head": Trap()}, file),
        "range": lambda: torch.save(arrays | {"tail_neg": arrays["tail_neg"] * 0 + 27}, file),
    }[damage]()
    before, (code, _, said) = contents(folder), cli("inspect", "ogbl-biokg")
    assert code == (damage != "release")
    assert ("no release file" if damage == "release" else "Nothing was changed") in said
    assert contents(folder) == before and not os.path.exists("sprung")


def test_a_download_is_unpacked_whole_or_not_at_all(tmp_path, monkeypatch):
    write("ogbl-wikikg2", tmp_path / "site/wikikg-v2")
    shutil.make_archive(tmp_path / "site/all", "zip", tmp_path / "site", "wikikg-v2")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    root, archive = tmp_path / "data/ogbl_wikikg2", tmp_path / "data/wikikg-v2.zip"
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        about = ogb._about("ogbl-wikikg2") | {
            "url": f"http://127.0.0.1:{server.server_port}/all.zip"
        }
        monkeypatch.setattr(ogb, "_about", lambda _: about)
        assert OGBLWikiKG2(root).graph.num_nodes == 75
        server.shutdown()
    shutil.rmtree(root)
    archive.write_bytes(archive.read_bytes()[:-99])
    with pytest.raises(ValueError, match="damaged"):
        OGBLWikiKG2(root)
    assert archive.exists() and not root.exists()


def test_importing_ogb_starts_no_version_check():
    code = "from pyg_relkg.datasets import ogb; ogb.import_ogb(); import sys\n"
    code += "assert sys.modules['ogb.version'].check_outdated is None; import outdated"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_the_extra(cli, monkeypatch):
    monkeypatch.setattr(ogb, "import_ogb", ogb.import_ogb.__wrapped__)
    monkeypatch.setitem(sys.modules, "ogb.linkproppred", None)
    code, _, said = cli("train", "ogbl-biokg")
    assert code == 1 and ".[ogb]" in said


@pytest.mark.parametrize("protocol", [2, 4])
def test_large_arrays_are_unpickled_in_little_more_than_their_size(protocol, tmp_path, monkeypatch):
    monkeypatch.setattr(pickles, "LARGE", 1000)
    arrays = {str(i): np.arange(100_000) + i for i in range(10)}
    torch.save(arrays, tmp_path / "split.pt", pickle_protocol=protocol)
    tracemalloc.start()
    found, peak = load_arrays(tmp_path / "split.pt"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(np.array_equal(found[key], arrays[key]) for key in arrays)
    assert peak < 1.5 * sum(array.nbytes for array in arrays.values())
    first = weakref.ref(found.pop("0"))
    assert first() is None  # At once, and not when the garbage collector next runs.
