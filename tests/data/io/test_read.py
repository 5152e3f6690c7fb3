import gzip
import random

import pandas as pd
import pytest

import pyg_relkg as relkg
from pyg_relkg.data.read import read_graph

FACTS = [
    ("aspirin", "treats", "head ache"),
    ("café", "causes", "nausea"),
    ("aspirin", "causes", "nausea"),
]
BODY = "".join(",".join(fact) + "\n" for fact in FACTS)
HEADER = "head,relation,tail\n"


def facts(data, attribute="edge_index"):
    """Read straight off the HeteroData, through its tables of names."""
    found = []
    for (src, key, dst), store in data.edge_items():
        for u, v in store[attribute].T.tolist():
            head = data.entity_names[src][data[src].n_id[u]]
            found.append(
                (head, data.relation_names[key], data.entity_names[dst][data[dst].n_id[v]])
            )
    return sorted(found)


@pytest.fixture
def read(tmp_path):
    def call(content, name="facts.csv", **options):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return relkg.read_triples(tmp_path / name, **options)

    return call


SAVED = {
    "plain": BODY,
    "header": HEADER + BODY,
    "no last newline": BODY.strip(),
    "bom": "\ufeff" + HEADER + BODY,
    "bom, no header": "\ufeff" + BODY,
    "crlf": (HEADER + BODY).replace("\n", "\r\n"),
    "cr": BODY.replace("\n", "\r"),
    "padding": (HEADER + BODY).replace(",", " ,  "),
    "blank rows": "\n,,\n" + (HEADER + BODY).replace("\n", "\n\n , ,\n"),
    "title": "My facts, 2026\n\nSubject,PREDICATE,Object\n" + BODY,
    "trailing separator": BODY.replace("\n", ",\n"),
    "decomposed": BODY.replace("é", "e\u0301"),
    "repeated header": HEADER + BODY.replace("\n", "\n" + HEADER, 1),
    "quoted": "".join(",".join(f'"{name}"' for name in fact) + "\n" for fact in FACTS),
    "index": ",source,Relation,target\n"
    + "".join(f"{i},{h},{r},{t}\n" for i, (h, r, t) in enumerate(FACTS)),
    "order": "object,source,subject,predicate\n"
    + "".join(f"{t},book,{h},{r}\n" for h, r, t in FACTS),
}


@pytest.mark.parametrize("sep", [",", ";", "\t"])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(read, form, sep):
    assert facts(read(SAVED[form].replace(",", sep))) == sorted(FACTS)


def test_other_sources(read, tmp_path):
    frame = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])
    frame.to_parquet(tmp_path / "facts.parquet")
    sources = [
        FACTS,
        tuple(FACTS),
        frame[["tail", "head", "relation"]],
        frame.astype("category"),
        pd.DataFrame(FACTS),
        tmp_path / "facts.parquet",
        read(BODY, "facts.csv.gz"),
        read((tmp_path / "facts.parquet").read_bytes(), "facts.parquet.gz"),
        read(BODY.encode("utf-16"), encoding="utf-16"),
        read("a,b,c\n" + BODY, columns="A,b,c"),
        read("a,b,c\n" + BODY, header=True),
        read("".join(f"1,{t},{r},{h}\n" for h, r, t in FACTS), columns=[4, 3, 2]),
    ]
    for source in sources:
        assert facts(relkg.read_triples(source)) == sorted(FACTS)


def test_names_stay_exact(read):
    names = ["NA", "null", "nan", "007", "7", "1e5", "#a", "True"]
    relations = ["a.b", "a/b", "a__b", "a_b", "a_b_inverse", "entity", "治療", "1"]
    rows = sorted(zip(names, relations, names[::-1], strict=True))
    data = read("".join("\t".join(row) + "\n" for row in rows))
    assert facts(data) == rows
    assert all(key.isidentifier() and "__" not in key for _, key, _ in data.edge_types)


def test_quotes_in_tsv_are_characters(read, tmp_path):
    rows = [
        ('5" disk', "is", "a"),
        ('12" single', "is", "b"),
        ('"Heroes', "is", "c"),
        ("d", "is", '"7"'),
    ]
    assert facts(read("\n".join(map("\t".join, rows)))) == sorted(rows)
    assert facts(read(pd.DataFrame(rows).to_csv(sep="\t", index=False, header=False))) == sorted(
        rows
    )


@pytest.mark.parametrize("seed", range(10))
def test_any_names_survive_pandas_writing_them(read, seed):
    rng = random.Random(seed)
    names = ["x" + "".join(rng.choices("a1 ,;|\"'#\\é=", k=5)) + "x" for _ in range(12)]
    rows = sorted({tuple(rng.choices(names, k=3)) for _ in range(20)})
    frame = pd.DataFrame(rows, columns=["head", "relation", "tail"])
    assert facts(read(frame.to_csv(sep=rng.choice(",;\t"), index=rng.random() < 0.5))) == rows


@pytest.mark.parametrize(
    "content, message",
    [
        (BODY + "\na,b\n", "line 5: the tail is missing"),
        (HEADER + "a,,c\n", "line 2: the relation is missing"),
        (HEADER + BODY + "Smith, John,knows,a\n", "line 5: more fields"),
        (BODY + "a,b,c,d\n", "line 4: expected 3 fields"),
        (BODY * 500 + "a,b,c,d,e,f\n", "line 1501: expected 3 fields"),
        ("0,a,b,c\n1,d,e,f\n", "line 1: expected 3 fields.*--columns"),
        ("a\nb\n", "line 1: expected head, relation and tail"),
        ("head,relation\na,r\n", "does not say which columns"),
        (BODY + '"a,b,c\nd,e,f\n', "line 4: a quote is not closed"),
        (BODY + '"a,b,c\nd",e,f\n', "line 4: a quote is not closed"),
        ('head,relation,tail,note\na,b,c,"x\ny"\nd,e,\n', "line 4: the tail is missing"),
        (BODY + HEADER + BODY, "line 4: a header stands below"),
        ("head,relation,tail,tail\na,b,c,d\n", "several columns"),
        ("head,relation,tail,head_type\na,b,c,d\n", "not the other end's"),
        ("a,b;c,d;e\n", "--sep"),
        (BODY.encode("cp1252"), "--encoding"),
        (BODY.encode("utf-16-le"), "--encoding"),
        ("\n\n", "empty"),
        (HEADER, "no rows"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_unusable_files_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=f"facts.csv.*{message}"):
        read(content)


def test_frames_are_not_retyped_in_silence():
    assert facts(relkg.read_triples([(7, "r", 8)])) == [("7", "r", "8")]
    with pytest.raises(ValueError, match="row 2: the tail is missing"):
        relkg.read_triples([("a", "r", "b"), ("a", "r", None)])
    with pytest.raises(ValueError, match="floats"):
        relkg.read_triples(pd.DataFrame({"head": [7.0], "relation": "r", "tail": "b"}))


def test_repeats_are_counted_once_and_reported(read):
    with pytest.warns(UserWarning, match="3 repeated"):
        assert facts(read(BODY + BODY)) == sorted(FACTS)


def test_types(read):
    data = read(
        "head,head type,relation,tail,tail type\nx,drug,binds,x,gene\nx,gene,binds,y,gene\n"
    )
    assert data.entity_names == {"drug": ["x"], "gene": ["x", "y"]}
    assert data.edge_types == [("drug", "binds", "gene"), ("gene", "binds", "gene")]
    flat = relkg.to_relational(data, add_reverse=True)
    assert flat.edge_index.tolist() == [[0, 1, 1, 2], [1, 2, 0, 1]]
    assert (flat.edge_type.tolist(), flat.num_relations, flat.num_nodes) == ([0, 0, 1, 1], 2, 3)


@pytest.mark.parametrize("name", ["facts.nt", "facts.ttl.gz"])
def test_rdf_keeps_literals_and_blank_nodes(read, name):
    integer = "^^<http://www.w3.org/2001/XMLSchema#integer>"
    objects = ['""', f'"007"{integer}', f'"7"{integer}', '"7"', '"7"@en', "_:b1"]
    data = read("".join(f"<x:a> <x:p> {value} .\n" for value in objects), name)
    assert facts(data) == sorted(("x:a", "x:p", value) for value in objects)
    with pytest.raises(ValueError, match="line 2"):
        read("<x:a> <x:p> <x:b> .\n<x:a> oops\n", name)


def test_anonymous_nodes_have_the_same_names_on_every_read(read):
    text = "@prefix : <x:> . :a :p [ :q 007 ], [ :q ( :b ) ] ."
    assert facts(read(text, "a.ttl")) == facts(read(text, "a.ttl"))
    assert len(facts(read(text, "a.ttl"))) == 6


def test_a_folder_keeps_its_splits_and_no_held_out_triple_trains(tmp_path):
    files = {
        "Train.tsv": "a\tr\tb\nb\tr\tc\nc\tr\ta\n",
        "dev.csv": "c,r,d\n",
        "my-test.txt": "c r a\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.warns(UserWarning, match="1 training or validation triples are left out"):
        splits = relkg.read_triples(tmp_path)
    train = [("a", "r", "b"), ("b", "r", "c")]
    assert [facts(data) for data in splits] == [train] * 3
    assert [facts(d, "edge_label_index") for d in splits] == [
        train,
        [("c", "r", "d")],
        [("c", "r", "a")],
    ]


def test_splits_read_apart_are_matched_by_name():
    parts = [relkg.read_triples([fact]) for fact in FACTS]
    assert [facts(d, "edge_label_index") for d in relkg.read_triples(parts)] == [[f] for f in FACTS]


def test_aifb(real_data):
    graph = read_graph(real_data("aifb") / "raw/aifb_stripped.nt.gz")
    assert (graph.num_nodes, len(graph.train)) == (8285, 29_043)
