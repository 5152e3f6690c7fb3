import hashlib
import http.server
import io
import pickle
import tarfile
import threading

import pytest
import torch
from torch_geometric.nn import SAGEConv, to_hetero

import pyg_relkg as relkg
from pyg_relkg.datasets import WN18RR, Family, FB15k237
from tests.data.io.test_read import facts

TEXTS = {
    "train.txt": "007\tr.1\t7\r\n7\ts\tc\r\n",
    "valid.txt": "c\tr.1\t7\r\n",
    "test.txt": "7\tr.1\td",
}


def archive():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, text in TEXTS.items():
            info = tarfile.TarInfo(name)
            info.size = len(text)
            tar.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(self.server.status)
            self.end_headers()
            self.wfile.write(self.server.body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.body, running.status, running.requests = archive(), 200, 0
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            WN18RR.archive, "url", f"http://127.0.0.1:{running.server_port}/a.tar.gz"
        )
        monkeypatch.setattr(WN18RR.archive, "sha256", hashlib.sha256(running.body).hexdigest())
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def test_a_cut_download_leaves_nothing_and_the_next_works(server, tmp_path):
    whole, server.body = server.body, server.body[:50]
    with pytest.raises(OSError, match="checksum"):
        WN18RR(tmp_path)
    assert list((tmp_path / "raw").iterdir()) == []
    server.body = whole
    for _ in range(2):
        assert facts(WN18RR(tmp_path, "test")[0], "edge_label_index") == [("7", "r.1", "d")]
    assert server.requests == 2


def test_without_a_source_the_error_says_what_to_put_where(server, tmp_path, monkeypatch):
    server.status = 404
    monkeypatch.setenv("RELKG_DATA", str(tmp_path))
    with pytest.raises(OSError, match=f"a.tar.gz.*{tmp_path}/WN18RR/raw/WN18RR.tar.gz"):
        WN18RR()


def test_files_in_place_are_used_and_no_pickle_runs(server, tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    for folder in "raw", "processed":
        (tmp_path / folder).mkdir()
    (tmp_path / "processed/pre_transform.pt").write_bytes(pickle.dumps(Marker()))
    (tmp_path / "raw/WN18RR.tar.gz").write_bytes(archive()[:90])
    with pytest.raises(ValueError, match="damaged"):
        WN18RR(tmp_path)
    for name, text in TEXTS.items():
        (tmp_path / "raw" / name).write_text(text)
    assert facts(WN18RR(tmp_path, "val")[0]) == [("007", "r.1", "7"), ("7", "s", "c")]
    assert server.requests == 0 and not (tmp_path / "ran").exists()


def check_with_pyg(data):
    assert data.validate()
    flat, homogeneous = relkg.to_relational(data), data.to_homogeneous()
    for key in "edge_index", "edge_type", "edge_label_index":
        assert torch.equal(flat[key], homogeneous[key])

    subset = torch.randperm(flat.num_nodes)[: flat.num_nodes // 2]
    names, part = (
        {data.entity_names["entity"][i] for i in subset},
        data.subgraph({"entity": subset}),
    )
    for key in "edge_index", "edge_label_index":
        assert facts(part, key) == [f for f in facts(data, key) if {f[0], f[2]} <= names]

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = SAGEConv(2, 3)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    out = to_hetero(Model(), data.metadata())(
        {"entity": torch.ones(flat.num_nodes, 2)}, data.edge_index_dict
    )
    assert out["entity"].shape == (flat.num_nodes, 3)


@pytest.mark.parametrize("split", ["train", "val"])
def test_works_with_pyg(split):
    check_with_pyg(Family(split=split, num_families=5)[0])


def test_family_is_seeded_and_its_held_out_facts_follow_from_training():
    data = Family(split="test", seed=3)[0]
    train, test = set(facts(data)), facts(data, "edge_label_index")
    assert train == set(facts(Family(seed=3)[0])) != set(facts(Family(seed=4)[0]))
    assert not train & set(test) and {r for _, r, _ in test} == set(Family.patterns)
    inverse = {"married_to": "married_to", "child_of": "parent_of", "godchild_of": "godparent_of"}
    for h, r, t in test:
        if r in inverse:
            assert (t, inverse[r], h) in train
        else:
            children = {c for p, s, c in train if (p, s) == (h, "parent_of")}
            assert (
                t in children
                if r == "mother_of"
                else any((c, "parent_of", t) in train for c in children)
            )


@pytest.mark.parametrize(
    "cls, sizes",
    [
        (FB15k237, [14_541, 237, 272_115, 17_535, 20_466]),
        (WN18RR, [40_943, 11, 86_835, 3034, 3134]),
    ],
)
def test_published_splits_are_whole(real_data, cls, sizes):
    dataset = cls(real_data(cls.name), "test")
    graph, flat = dataset.graph, relkg.to_relational(dataset[0])
    assert [flat.num_nodes, flat.num_relations, flat.num_edges, len(graph.val)] == sizes[:4]
    assert flat.edge_label_type.numel() == sizes[4]
    with tarfile.open(real_data(cls.name) / f"raw/{cls.name}.tar.gz") as tar:
        lines = tar.extractfile("test.txt").read().decode().splitlines()
    assert facts(dataset[0], "edge_label_index") == sorted(
        tuple(line.split("\t")) for line in lines
    )
