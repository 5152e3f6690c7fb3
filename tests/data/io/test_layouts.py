"""The layouts of real exports, each against the same facts."""

import json
import random
import re

import numpy as np
import pandas as pd
import pyoxigraph
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import pyg_relkg as relkg
from pyg_relkg.data.read import read_graph

RNG = random.Random(0)
ALL = RNG.sample([(f"n{a}", r, f"n{b}") for a in range(24) for r in "uvw" for b in range(24)], 150)
FACTS, FALSE = sorted(ALL[:120]), sorted(ALL[120:])
TRAIN, VAL, TEST = sorted(ALL[:100]), sorted(ALL[100:110]), sorted(ALL[110:120])
H, R, T = map(list, zip(*FACTS, strict=True))
FRAME = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])


def named(graph, triples):
    return sorted(
        (graph.names[h], graph.relations[r], graph.names[t]) for h, r, t in triples.stack().T
    )


def splits(graph):
    return [named(graph, triples) for triples in (graph.train, graph.val, graph.test)]


def false(graph):
    return {split: named(graph, triples) for split, triples in graph.false.items()}


def lines(rows, form="{}\t{}\t{}"):
    return "".join(form.format(*row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    """Reads text or columns as a file, or a dict of texts as a folder."""

    def call(content, name="facts.txt", **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        for file, text in (content if isinstance(content, dict) else {name: content}).items():
            (tmp_path / file).write_text(text)
        return read_graph(tmp_path if isinstance(content, dict) else tmp_path / name, **options)

    return call


def table(**columns):
    return pd.DataFrame(columns)


HEADERS = {
    "neo4j": pd.DataFrame({":START_ID(Thing)": H, ":END_ID(Thing)": T, ":TYPE": R}),
    "label": table(source=H, target=T, label=R),
    "gephi": table(Source=H, Target=T, Type="Directed", Id=range(120), Label=R, Weight=1.0),
    "kgx": table(relation="RO:1", subject=H, predicate=R, object=T),
    "beside a predicate": table(head=H, predicate="x", relation=R, tail=T),
    "provenance": table(source="book", source_id=H, relation=R, target_id=T),
    "two pairs": table(source="book", target="reader", subject=H, predicate=R, object=T),
    "id and name": table(h=H, relation_id=[ord(r) for r in R], relation_name=R, t=T),
    "between the ends": table(source=H, how=R, target=T),
    "own words": table(drug=H, link=R, illness=T),
}


@pytest.mark.parametrize("layout", HEADERS)
@pytest.mark.parametrize("seed", range(3))
def test_columns_are_found_in_any_order(read, layout, seed):
    frame = HEADERS[layout]
    if layout not in ("between the ends", "own words"):
        frame = frame.sample(frac=1, axis=1, random_state=seed)
    assert splits(read(frame))[0] == FACTS


@pytest.mark.parametrize(
    "frame, advice",
    [
        (table(source=H, target=T, type="x", label=R), "relation=label"),
        (table(source=H, target=T, relation="x", predicate=R), "relation=predicate"),
        (table(source=H, target=T, kind=R), "source,kind,target"),
        (table(src=T, dst=H, source=H, target=T, relation=R), "head=source"),
        (table(head=H, relation=T, tail=R), "head,tail,relation"),
        (table(head=H, relation=range(120), tail=T, kind=R), "head,kind,tail"),
        (FRAME.assign(checked=["yes", "no"] * 60), "ignore=checked"),
    ],
)
def test_a_doubt_is_refused_with_the_option_that_settles_it(read, frame, advice):
    with pytest.raises(ValueError, match=f"--columns {advice}"):
        read(frame)
    assert splits(read(frame, columns=advice))[0] == FACTS


def test_advice_keeps_earlier_choices(read):
    frame = table(source=H, target=T, src=T, dst=H, type="x", label=R, a=[0, 1] * 60)
    frame["b"] = ["yes", "no", "NA"] * 40
    columns = None
    for wanted in "head=source", "relation=label", "ignore=a", "ignore=b":
        with pytest.raises(ValueError, match=wanted) as error:
            read(frame, columns=columns)
        columns = re.search(rf"--columns (\S*{wanted})", str(error.value))[1]
    assert splits(read(frame, columns=columns))[0] == FACTS
    with pytest.raises(ValueError, match="--columns head,relation,tail,truth=a"):
        read(FRAME.assign(a=[0, 1] * 60), columns="head,relation,tail")


def test_a_source_that_is_a_database(read):
    frame = table(drug=H, relation=R, target=T, source=["book", "trial"] * 60)
    with pytest.raises(ValueError, match="--columns drug,relation,target"):
        read(frame)
    hub = table(id=[f"e{i}" for i in range(120)], source="hub", relation=R, target=T)
    assert "hub" in read(hub).names


NUMBERED = [(i, *fact) for i, fact in enumerate(FACTS, start=1)]


@pytest.mark.parametrize(
    "text",
    [
        '"head" "relation" "tail"\n' + lines(NUMBERED, '"{}" "{}" "{}" "{}"'),
        "head\trelation\ttail\n" + lines(NUMBERED, "{}\t{}\t{}\t{}"),
        ",drug,effect,illness\n" + lines(NUMBERED, "{},{},{},{}"),
        ",0,1,2\n" + lines(NUMBERED, "{},{},{},{}"),
        *(f"{header}\n" + lines(FACTS, "{},{},{}") for header in ["0,1,2", "V1,V2,V3"]),
        "a.name,type(r),b.name\n" + lines(FACTS, "{},{},{}"),
        "# head tail relation\n" + lines(FACTS, "{0} {2} {1}"),
        "% Links from a start to an end\n%\n" + lines(FACTS, "{} {} {}"),
        "120\n" + lines(FACTS, "{} {} {}"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_what_programs_write_above_the_rows(read, text):
    assert splits(read(text))[0] == FACTS


def test_edge_lists_with_row_numbers_or_other_headers(read):
    edges = sorted({(h, "linked_to", t) for h, _, t in FACTS})
    numbered = lines(NUMBERED, "{0},{1},{3}")
    for header in ",source,target\n", ",drug,gene\n", "from,to\n":
        assert splits(read(header + numbered))[0] == edges
    for header in "#Drug,Gene\n", "id_1,id_2\n":
        assert splits(read(header + lines(FACTS, "{0},{2}")))[0] == edges
    with pytest.raises(ValueError, match="--columns 2,3,"):
        read(numbered)


def test_heads_in_the_index(tmp_path):
    FRAME.set_index("head").to_parquet(tmp_path / "a.parquet")
    assert splits(read_graph(tmp_path / "a.parquet"))[0] == FACTS


def test_a_mark_that_only_some_files_have(read):
    test = "head\trelation\ttail\ty\n" + MARKED
    files = {"train.tsv": lines(TRAIN), "dev.tsv": lines(VAL), "test.tsv": test}
    for columns in "truth=y", "truth=4":
        graph = read(files, columns=columns)
        assert splits(graph) == [TRAIN, VAL, TEST] and false(graph) == {"test": FALSE}
    with pytest.raises(ValueError, match="truth=z"):
        read(files, columns="truth=z,ignore=y")


def test_json_that_is_no_table(read):
    with pytest.raises(ValueError, match="an object for each row"):
        read(FRAME.to_json(), "a.json")


@pytest.mark.parametrize("form, advice", [("{0} {2} {1}", "1,3,2"), ("{1} {0} {2}", "2,1,3")])
@pytest.mark.parametrize("as_ids", [False, True])
def test_relations_are_few_and_are_not_entities(read, form, advice, as_ids):
    rows = [(h[1:], str("uvw".index(r)), t[1:]) for h, r, t in FACTS] if as_ids else FACTS
    with pytest.raises(ValueError, match=f"--columns {advice}"):
        read(lines(rows, form))
    assert splits(read(lines(rows, form), columns=advice))[0] == sorted(rows)
    assert read(lines(rows, form), columns="1,2,3").num_relations == 24


@pytest.mark.parametrize(
    "rows",
    [
        [("alone", "once", "apart"), *FACTS],
        [("source", "u", "target"), *FACTS],
        [("x", "v", "y"), *FACTS],
        [("#1", "v", "n1"), *FACTS],
        [("a", f"verb{i}", "b") for i in range(500)],
        [("hub", "uvw"[i % 3], f"n{i}") for i in range(200)],
        [(0, i % 3, i) for i in range(200)],
        [*FACTS, *((r, "means", f"thing {r}") for r in "uvw")],
    ],
    ids=lambda rows: " ".join(map(str, rows[0])),
)
def test_valid_files_of_odd_shapes(read, rows):
    assert splits(read(lines(rows)))[0] == sorted(tuple(map(str, row)) for row in rows)


def test_edge_lists(read):
    edges = sorted({(h, "linked_to", t) for h, _, t in FACTS})
    weighted = table(to=T, weight=np.linspace(0, 1, 120), **{"from": H})
    for content in lines(FACTS, "{0},{2}"), "# A graph\n" + lines(FACTS, "{0}\t{2}"), weighted:
        assert splits(read(content))[0] == edges
    with pytest.raises(ValueError, match="--columns 1,2,"):
        read(lines([(h, t, i / 7) for i, (h, _, t) in enumerate(FACTS)]))
    assert splits(read(FRAME, columns="head,tail"))[0] == edges


@pytest.mark.parametrize(
    "name, true, untrue",
    [
        *[("label", 1, 0), ("label", 1.0, -1.0), ("Is True", "TRUE", "no")],
        *[("label", "1.00", "0E+00"), ("label", "WAHR", "FALSCH"), ("label", "valid", "invalid")],
        *[("negated", "", "True"), ("negated", "affirmed", "negated")],
    ],
)
def test_false_rows_are_never_facts(read, name, true, untrue):
    frame = pd.DataFrame(FACTS + FALSE, columns=FRAME.columns)
    frame[name] = [true] * 120 + [untrue] * 30
    for graph in read(frame), read_graph(frame), read(frame, columns="head,relation,tail"):
        assert splits(graph)[0] == FACTS and false(graph) == {"train": FALSE}
    assert false(read_graph(relkg.read_triples(frame))) == {"train": FALSE}
    frame = frame.rename(columns={name: "mark"})
    role = "negated" if name == "negated" else "truth"
    assert false(read(frame, columns={role: "mark"})) == {"train": FALSE}


def test_a_mark_that_is_neither_true_nor_false(read):
    with pytest.raises(ValueError, match=r"line 121: expected true or false.*'maybe'"):
        read(FRAME.assign(label=["1", "0"] * 59 + ["1", "maybe"]))
    with pytest.warns(match="1 triples are marked false in one row and true in another"):
        assert not read("head,relation,tail,label\na,r,b,1\na,r,b,0\n").false


@pytest.mark.parametrize("name", ["split", "Set"])
def test_a_split_column(read, name):
    frame = pd.DataFrame(TRAIN + VAL + TEST, columns=FRAME.columns)
    frame[name] = ["train"] * 100 + ["Dev"] * 10 + ["TEST"] * 10
    assert splits(read(frame.sample(frac=1))) == [TRAIN, VAL, TEST]
    with pytest.raises(ValueError, match="line 112: expected train, valid or test"):
        read(frame.replace("TEST", "later"))


MARKED = lines(TEST, "{}\t{}\t{}\t1") + lines(FALSE, "{}\t{}\t{}\t-1")
FOLDERS = {
    "marks": {"train.tsv": TRAIN, "dev.tsv": VAL, "test.tsv": MARKED},
    "suffix": {"train.txt": TRAIN, "valid.txt": VAL, "test.txt": TEST, "test_negatives.txt": FALSE},
    "prefix": {
        "pos_train.tsv": TRAIN,
        "pos_val.tsv": VAL,
        "pos_test.tsv": TEST,
        "negTest.tsv": FALSE,
    },
    "facts": {"facts.txt": TRAIN[:70], "train.txt": TRAIN[70:], "val.txt": VAL, "test.txt": MARKED},
    "others": {"a.train": TRAIN, "train_small.csv": TRAIN[:9], "a.dev": VAL, "a.test": MARKED},
}


@pytest.mark.parametrize("layout", FOLDERS)
def test_folders(read, layout):
    graph = read({n: c if isinstance(c, str) else lines(c) for n, c in FOLDERS[layout].items()})
    assert splits(graph) == [TRAIN, VAL, TEST] and false(graph) == {"test": FALSE}
    assert all(name in graph.origin for name in FOLDERS[layout])


@pytest.mark.parametrize(
    "files, message",
    [
        ({"train_a.txt": lines(TRAIN), "train_b.txt": lines(VAL)}, "one train file"),
        ({"neg_train.txt": lines(FALSE)}, "no train file"),
        (
            {"train.txt": lines(TRAIN), "test.txt": lines(TEST[:3], "{0} {2} {1}")},
            "--columns|another",
        ),
        ({"train.txt": lines(TRAIN), "test_labels.txt": "n1,a\nn2,b\n"}, "or in none"),
    ],
)
def test_folders_in_doubt(read, files, message):
    with pytest.raises(ValueError, match=message):
        read(files)


def test_a_file_of_negatives_alone(read):
    with pytest.raises(ValueError, match="false triples"):
        read(lines(FALSE), "test_negatives.txt")
    assert len(read(lines(FACTS), "gram_negative.txt").train) == 120


def test_openke(read):
    def ids(rows):
        return f"{len(rows)}\n" + lines(
            [(h[1:], t[1:], "uvw".index(r)) for h, r, t in rows], "{} {} {}"
        )

    files = {"train2id.txt": ids(TRAIN), "valid2id.txt": ids(VAL), "test2id.txt": ids(TEST)}
    assert read(files | {"test_neg.txt": "1 2 0 -1\n"}).relations == ["0", "1", "2"]
    files["entity2id.txt"] = "24\n" + "".join(f"n{i}\t{i}\n" for i in range(24))
    files["relation2id.txt"] = "3\nw\t2\nu\t0\nv\t1\n"
    assert splits(read(files)) == [TRAIN, VAL, TEST]
    assert splits(read({n: text.replace("\n", "\r") for n, text in files.items()}))[0] == TRAIN
    with pytest.raises(ValueError, match="Expected 100 rows"):
        read(files | {"train2id.txt": ids(TRAIN).rsplit("\n", 2)[0]})


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.md", "| head | relation | tail |\n|:--|---|--:|\n" + lines(FACTS, "| {} | {} | {} |")),
        ("a.tsv", lines(FACTS, "<{}>\t<{}>\t<{}> .")),
        ("a.txt", lines(FACTS, "<{}> <{}> <{}> .")),
        ("a.tsv", "?s\t?p\t?o\n" + lines(FACTS, "<{}>\t<{}>\t<{}>")),
        ("a.tsv", lines(FACTS, '"{}"\t{}\t"{}"')),
        ("a.jsonl", lines(FACTS, '{{"tail": "{2}", "head": "{0}", "relation": "{1}", "n": [1]}}')),
        ("a.ndjson", lines(FACTS, '["{}", "{}", "{}"]\n')),
        ("a.json", json.dumps(FRAME.to_dict("records"), indent=1)),
        ("a.csv", lines(FACTS * 10, "{},{},{}") + "{},{},{},a,b,c,d,e\n".format(*FACTS[0])),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_syntax_is_no_part_of_a_name(read, name, text):
    assert splits(read(text, name, columns="1,2,3" if name == "a.csv" else None))[0] == FACTS


@pytest.mark.parametrize(
    "form",
    [
        "{}\t{}\t{} .",
        "('{}', '{}', '{}'),",
        "{1}({0}, {2}).",
        '{{"head": "{}", "relation": "{}", "tail": "{}"}}',
    ],
)
def test_other_syntax_is_refused(read, form):
    with pytest.raises(ValueError, match="syntax of another format"):
        read(lines(FACTS, form))


def test_quotes_that_a_spreadsheet_added(read):
    graph = read('a\tin\t"Paris, France"\n5" disk\tis\t"Heroes"\nb\tis\tc\n')
    assert {"Paris, France", '5" disk', '"Heroes"'} < set(graph.names)


@pytest.mark.parametrize("suffix", ["nq", "trig", "n3", "rdf", "jsonld"])
def test_rdf_syntaxes(read, suffix):
    triples = [pyoxigraph.Triple(*(pyoxigraph.NamedNode(f"x:/{n}") for n in f)) for f in FACTS]
    text = pyoxigraph.serialize(triples, format=pyoxigraph.RdfFormat.from_extension(suffix))
    expected = [tuple(f"x:/{name}" for name in fact) for fact in FACTS]
    assert splits(read(text.decode(), f"a.{suffix}"))[0] == expected


def test_workbooks(tmp_path):
    frame = pd.DataFrame([("007", "r", 7), ("NA", "r", "a")], columns=FRAME.columns)
    frame.to_excel(path := tmp_path / "a.xlsx", startrow=2, startcol=1)
    assert splits(read_graph(path))[0] == [("007", "r", "7"), ("NA", "r", "a")]
    with pd.ExcelWriter(path) as book:
        frame.assign(tail=pd.Timestamp("2020-09-02")).to_excel(book, sheet_name="dates")
        FRAME.to_excel(book, sheet_name="facts", index=False)
    assert splits(read_graph(path, sheet="facts"))[0] == FACTS
    for sheet, message in (None, "--sheet"), ("dates", "dates"), ("fact", "Did you mean"):
        with pytest.raises(ValueError, match=message):
            read_graph(path, sheet=sheet)


def test_parquet_folders(tmp_path):
    FRAME.to_parquet(tmp_path / "hive", partition_cols=["relation"])
    assert splits(read_graph(tmp_path / "hive"))[0] == FACTS
    (tmp_path / "hub").mkdir()
    parts = {"train-0-of-2": TRAIN[:50], "train-1-of-2": TRAIN[50:], "dev-0": VAL, "test-0": TEST}
    for name, rows in parts.items():
        pd.DataFrame(rows, columns=FRAME.columns).to_parquet(tmp_path / f"hub/{name}.parquet")
    assert splits(read_graph(tmp_path / "hub")) == [TRAIN, VAL, TEST]


def test_arrays_and_pygs_data(tmp_path):
    ids = torch.tensor([(int(h[1:]), "uvw".index(r), int(t[1:])) for h, r, t in ALL[:120]])
    parts = ids.split([100, 10, 10])
    expected = [sorted(tuple(map(str, row)) for row in part.tolist()) for part in parts]

    def data(rows, **more):
        return Data(edge_index=rows[:, ::2].T, edge_type=rows[:, 1], num_nodes=24, **more)

    part = torch.tensor([0] * 100 + [1] * 10 + [2] * 10)
    masks = {f"{name}_mask": part == i for i, name in enumerate(["train", "val", "test"])}
    prefixed = data(ids)
    for prefix, rows in zip(["train", "valid", "test"], parts, strict=True):
        prefixed.update({f"{prefix}_edge_index": rows[:, ::2].T, f"{prefix}_edge_type": rows[:, 1]})
    for source in tuple(map(data, parts)), data(ids, **masks), prefixed, parts:
        assert splits(read_graph(source)) == expected
    np.save(tmp_path / "a.npy", parts[0].numpy())
    for source in parts[0].numpy(), tmp_path / "a.npy", data(parts[0], x=torch.ones(24, 2)):
        assert splits(graph := read_graph(source))[0] == expected[0]
    assert graph.features["entity"].shape == (24, 2)
    assert splits(read_graph(np.array(FACTS)))[0] == FACTS
    with pytest.raises(ValueError, match="transpose"):
        read_graph(ids.T.numpy())


def test_false_edges_of_hetero_data():
    data = HeteroData()
    data["a"].num_nodes = 4
    data["a", "r", "a"].edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
    data["a", "r", "a"].edge_label = torch.tensor([1, 0, -1])
    graph = read_graph(data)
    assert len(graph.train) == 1 and false(graph) == {"train": [("1", "r", "2"), ("2", "r", "3")]}
    part = relkg.read_triples(data).subgraph({"a": torch.tensor([2, 3])})
    assert part["a", "r", "a"].neg_edge_label_index.tolist() == [[0], [1]]


@pytest.mark.parametrize("columns", [None, "x_id,relation,y_id"])
def test_types_and_labels_beside_ids(read, columns):
    frame = table(relation=R, x_id=H, x_type="drug", y_id=T, y_type="gene", x_source="a")
    frame = frame.assign(x_name=[f"Drug {h}" for h in H], y_name=[f"Gene {t}" for t in T])
    graph = read(frame, columns=columns)
    labels = [f"{t.title()} {name}" for t, names in graph.entities.items() for name in names]
    assert graph.counts == [24, 24] and graph.labels == labels
    assert read_graph(relkg.read_triples(frame)).labels == labels


def test_the_message_says_how_the_data_was_read(tmp_path, capsys):
    table(note="x", o=T, p=R, s=H).to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "README.md").write_text("About")
    relkg.read_triples(tmp_path)
    assert capsys.readouterr().err == (
        f"Read train.csv (columns head=s, relation=p, tail=o) in {tmp_path}. One fact is "
        f"({', '.join(FACTS[0])}). Not used: columns note; files README.md\n"
    )
