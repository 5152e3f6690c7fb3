"""Tables that could be misread without a word."""

import pandas as pd
import pytest

import pyg_relkg as relkg
from pyg_relkg.data.io.labels import read_labels
from pyg_relkg.data.io.queries import read_queries
from tests.data.io.test_read import BODY, FACTS, HEADER, facts, read  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("header", ["", HEADER, "HEAD,Relation,Tail\n"])
def test_joined_files(read, header):
    first, *rest = BODY.splitlines(keepends=True)
    text = "\ufeff" + header.lower() + first + "\ufeff" + header + "".join(rest)
    assert facts(read(text)) == sorted(FACTS)


@pytest.mark.parametrize(
    "text, match",
    [
        (HEADER + BODY + "Tail,Relation,Head\nb,r,a\n", "line 5: the header comes again"),
        (
            'head,relation,tail,note\na,r,b,"see\nc,r,d,x\ne,r,f,5" disk\ng,r,h,y\n',
            "line 2: a quote",
        ),
    ],
)
def test_refused(read, text, match):
    with pytest.raises(ValueError, match=match):
        read(text)


def test_guesses_are_reported(read):
    with pytest.warns(match="line 1.*is skipped"):
        assert facts(read("x,y,z\n" + HEADER + BODY)) == sorted(FACTS)
    with pytest.warns(match="pass --header"):
        read("gene,effect,disease\n" + "".join(f"d{i},is_a,disease\n" for i in range(30)))


def test_a_note_of_two_lines_is_fine(read):
    assert facts(read('head,relation,tail,note\na,r,b,"one, two\nthree, four"\n')) == [
        ("a", "r", "b")
    ]


def test_columns_that_are_not_text(tmp_path):
    frame = pd.DataFrame(FACTS, columns=["head", "relation", "tail"]).assign(blob=b"\xff")
    frame.to_parquet(tmp_path / "f.parquet")
    assert facts(relkg.read_triples(tmp_path / "f.parquet")) == sorted(FACTS)
    with pytest.raises(ValueError, match="floats"):
        relkg.read_triples([("a", "r", 7.0), (7, "r", "b")])


@pytest.mark.parametrize("name, match", [("test.csv.bz2", "bz2 files"), ("test.csv", "held out")])
def test_splits_that_cannot_be_used(tmp_path, name, match):
    for file in "train.csv", name:
        (tmp_path / file).write_text(BODY)
    with pytest.raises(ValueError, match=match):
        relkg.read_triples(tmp_path)


@pytest.mark.parametrize(
    "text, match",
    [
        ("head,relation,disease\na,r,b\n", "--columns tail=disease"),
        ("a,r,b\n" + HEADER + "b,r,\n", "top"),
    ],
)
def test_queries_that_would_be_changed(tmp_path, text, match):
    (tmp_path / "q.csv").write_text(text)
    with pytest.raises(ValueError, match=match):
        read_queries(tmp_path / "q.csv", {"a", "b", "r"}.__contains__)


def test_names_and_classes_come_from_different_columns():
    table = pd.DataFrame({"id": ["a", "b"], "name": ["Ann", "Bo"], "group": ["x", "y"]})
    assert list(read_labels(table, ["a", "b"]).frame["label"]) == ["x", "y"]
    names = read_labels(table.rename(columns={"group": "category"}), ["a", "b"], classes=False)
    assert list(names.frame["label"]) == ["Ann", "Bo"]


def test_unknown_entities_at_the_top_are_no_header(tmp_path):
    (tmp_path / "l.csv").write_text("x,one\ny,two\nz,rare\na,one\nb,two\n")
    with pytest.raises(ValueError, match="line 1: Unknown entity 'x'"):
        read_labels(tmp_path / "l.csv", ["a", "b"])


def test_names_that_types_share():
    rows = [(g, "causes", d, "gene", "disease") for g in "12?" for d in "12"]
    options = {"columns": [1, 2, 3, 4, 5], "epochs": 1, "all_facts": True}
    names = pd.DataFrame(
        {"id": ["1", "1"], "type": ["gene", "disease"], "label": ["TP53", "asthma"]}
    )
    run = relkg.train(rows, "complex", names=names, **options)
    scored = run.score([("TP53", "causes", "1"), ("?", "causes", "2")])
    assert scored[["head_label", "tail_label"]].to_numpy().tolist() == [
        ["TP53", "asthma"],
        ["?", "2"],
    ]
    with pytest.raises(ValueError, match="'type' column"):
        relkg.train(rows, names={"1": "TP53"}, **options)
    labels = names.assign(id=["1", "2"], type="gene")
    assert list(relkg.classify(rows, labels, **options).predict("1")["entity_type"]) == ["gene"]


@pytest.mark.parametrize("slip", ["Head Ache", "head\xa0ache", "head ache."])
def test_lookalikes_stay_apart_and_are_pointed_out(slip):
    with pytest.warns(match="two different entities"):
        run = relkg.train([*FACTS, ("café", "treats", slip)], "complex", epochs=1)
    assert {slip, "head ache"} < set(run.graph.names)


NODES = [str(i) for i in range(40)]
PAPERS = [7, 30, 2, 11, 25, 4, 38, 19]
CLASSES = ["odd" if paper % 2 else "even" for paper in PAPERS]


@pytest.mark.parametrize("counter", ["", "No", "Unnamed: 0", "id"])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("classes", [False, True])
def test_a_column_that_counts_the_rows_is_not_the_entity(counter, first, classes, tmp_path):
    table = pd.DataFrame({counter: range(first, first + 8), "paper": PAPERS, "label": CLASSES})
    for header in True, False:
        table.to_csv(tmp_path / "l.csv", index=False, header=header)
        found = read_labels(tmp_path / "l.csv", NODES, classes=classes).frame
        assert found.to_numpy().tolist() == table.astype(str).to_numpy()[:, 1:].tolist()


def test_entities_may_be_numbered_in_order():
    table = pd.DataFrame({"id": range(8), "label": [1, 0] * 4})
    assert list(read_labels(table, NODES).frame["entity"]) == NODES[:8]


@pytest.mark.parametrize(
    "columns, classes, advice",
    [
        ({"paper": PAPERS, "cited": PAPERS[::-1], "label": CLASSES}, True, "entity=paper"),
        ({"id": PAPERS, "class": "x", "label": CLASSES}, True, "label=label"),
        ({"id": PAPERS, "symbol": "x", "name": CLASSES}, False, "label=name"),
    ],
)
def test_doubts_about_labels_name_the_option(columns, classes, advice):
    table, option = pd.DataFrame(columns), "--label-columns" if classes else "--name-columns"
    with pytest.raises(ValueError, match=f"{option} {advice}"):
        read_labels(table, NODES, classes=classes)
    found = read_labels(table, NODES, classes=classes, columns=advice).frame
    assert list(found["entity"]) == list(map(str, PAPERS)) and list(found["label"]) == CLASSES


def test_row_numbers_do_not_stand_in_for_unknown_entities():
    table = pd.DataFrame({"": range(8), "paper": [f"p{i}" for i in PAPERS], "label": CLASSES})
    with pytest.raises(ValueError, match="only counts the rows"):
        read_labels(table, NODES)


def test_the_columns_of_queries_can_be_named(tmp_path):
    (tmp_path / "q.csv").write_text("n,disease,how\n0,b,r\n1,a,r\n")
    is_name = {"a", "b", "r"}.__contains__
    frame, *_ = read_queries(tmp_path / "q.csv", is_name, columns="tail=disease,relation=how")
    assert frame.to_numpy()[:, :3].tolist() == [["", "r", "b"], ["", "r", "a"]]


@pytest.mark.parametrize(
    "top", ["0,1", ",0", "# Papers", "Papers\nof this year\npaper,topic", "Made,today\nid,label"]
)
def test_what_stands_above_labels(top, tmp_path):
    rows = [[str(paper), label] for paper, label in zip(PAPERS, CLASSES, strict=True)]
    if top == ",0":  # A class that is spelt like the header is no repeat of it.
        rows = [[paper, str(int(paper) % 2)] for paper, _ in rows]
    (tmp_path / "l.csv").write_text("\n".join([top, *map(",".join, rows)]))
    assert read_labels(tmp_path / "l.csv", NODES).frame.to_numpy().tolist() == rows


def test_a_shuffled_index_is_not_the_entity():
    table = pd.DataFrame({"": PAPERS, "id": range(8), "label": CLASSES})
    assert list(read_labels(table, NODES).frame["entity"]) == NODES[:8]


def test_a_label_that_is_a_name_is_no_class():
    table = pd.DataFrame({"Id": PAPERS, "Label": list("abcdefgh"), "modularity_class": CLASSES})
    assert list(read_labels(table, NODES).frame["label"]) == CLASSES


@pytest.mark.parametrize(
    "text, columns",
    [
        (",head,relation\n0,a,r\n1,b,r\n", None),
        ("drug,effect,illness\na,r,?\nb,r,?\n", None),
        ("drug,effect,illness\na,r,\nb,r,\n", "1,2,3"),
        ("My queries\na,r\nb,r\n", None),
        ("x,a,r,?\ny,b,r,?\n", "ignore=1"),
        ("a,r,?\nb,r,?\n", "head=1"),
    ],
)
def test_layouts_of_queries(text, columns, tmp_path):
    (tmp_path / "q.csv").write_text(text)
    frame, *_ = read_queries(tmp_path / "q.csv", {"a", "b", "r"}.__contains__, columns=columns)
    assert frame.to_numpy()[:, :3].tolist() == [["a", "r", ""], ["b", "r", ""]]
