"""Types for whole columns, and measures that deny a row."""

import re

import pandas as pd
import pytest

from pyg_relkg.data.annotation import Annotations
from pyg_relkg.data.io.queries import read_queries
from tests.data.io.test_layouts import FACTS, FALSE, false, lines, read, splits  # noqa: F401

# ruff: noqa: F811

PAIRS = [(i % 5, i % 7) for i in range(20)]
BODY, TYPES = lines(PAIRS, "{},{}"), "head_type=all:reader,tail_type=all:book"


def kinds(graph):
    return dict(zip(graph.entities, graph.counts, strict=True))


@pytest.mark.parametrize(
    "header, expected",
    [
        (":START_ID(Reader),:END_ID(Book)", {"Book": 7, "Reader": 5}),
        ("who:START_ID(Reader),:END_ID", {"Reader": 5, "entity": 7}),
        (":START_ID(Reader),:END_ID(Reader)", {"Reader": 7}),
    ],
)
def test_id_spaces_are_types(read, header, expected):
    assert kinds(read(f"{header}\n{BODY}")) == expected


@pytest.mark.parametrize("header", ["reader_id,book_id", "readerId,bookId", "READERID,BOOKID"])
def test_shared_ids_of_two_names_are_a_doubt(read, header):
    with pytest.raises(ValueError, match="share ids") as error:
        read(text := f"{header}\n{BODY}")
    apart, alike = re.findall(r"--columns (\S+)", str(error.value))
    assert apart == TYPES and kinds(read(text, columns=apart)) == {"book": 7, "reader": 5}
    assert kinds(read(text, columns=alike)) == {"entity": 7}
    with pytest.warns(match=f"--columns 1,2,{TYPES}"):
        assert kinds(read(text, columns="1,2")) == {"entity": 7}


@pytest.mark.parametrize("header", ["reader,book", "follower_id,followee_id"])
def test_a_lesser_doubt_is_a_note(read, header):
    with pytest.warns(match="read as one kind"):
        assert kinds(read(f"{header}\n{BODY}")) == {"entity": 7}


def test_ids_that_leave_no_doubt(read, recwarn):
    for header in "source_id,target_id", "from_user_id,to_user_id", "id,boss_id", "user1,user2":
        assert kinds(read(f"{header}\n{BODY}")) == {"entity": 7}
    assert kinds(read("reader_id,book_id\n" + lines(PAIRS, "{},10{}"))) == {"entity": 12}
    assert not [each for each in recwarn if "share ids" in str(each.message)]


def test_a_type_for_all_rows(read):
    expected = {"book": 7, "reader": 5}
    for columns in TYPES, f"1,2,{TYPES}", {"head_type": "all:reader", "tail_type": "all:book"}:
        assert kinds(read(BODY, "a.csv", columns=columns)) == expected
    typed = lines(PAIRS, "{},likes,{},book")
    assert kinds(read(typed, "a.csv", columns="1,2,3,all:reader,4")) == expected
    files = {"train.csv": lines(PAIRS[:17], "{},{}"), "test.csv": lines(PAIRS[17:], "{},{}")}
    assert kinds(read(files, columns=TYPES)) == expected


def test_a_type_for_all_rows_of_openke(read):
    files = {"train2id.txt": "20\n" + lines(PAIRS, "{} {} 0")}
    assert kinds(read(files, columns=TYPES)) == {"book": 7, "reader": 5}


@pytest.mark.parametrize(
    "columns, message",
    [("head_type=reader,tail_type=book", TYPES), ("head_type=all:reader", "the other end's")],
)
def test_slips_in_the_option(read, columns, message):
    with pytest.raises(ValueError, match=message):
        read(BODY, columns=columns)


def test_a_type_for_all_rows_of_other_tables(read):
    table = pd.DataFrame({"id": range(5), "name": list("abcde"), "age": range(20, 25)})
    one_type = {"name_columns": "type=all:reader", "feature_columns": "type=all:reader"}
    graph = Annotations(table, features=table, **one_type).added_to(read(BODY, columns=TYPES))
    assert graph.labels == list("0123456abcde") and list(graph.features) == ["reader"]
    frame = read_queries([("1", "r", "2")], bool, columns=TYPES).frame
    assert frame.iloc[0].tolist() == ["1", "r", "2", "reader", "book"]


@pytest.mark.parametrize(
    "name, true, untrue",
    [
        *[("confidence", "0.8", "0.000"), ("Conf", "0,8", "0"), ("probability", "80 %", "0 %")],
        *[("edge_weight", "3", "-2"), ("combined_score", "700", "0"), ("", "0.5", "0.0")],
    ],
)
def test_rows_without_confidence_are_a_doubt(read, name, true, untrue):
    text = f"head\trelation\ttail\t{name}\n" if name else ""
    text += lines(FACTS[1:], "{}\t{}\t{}\t" + true) + lines(FACTS[:1], "{}\t{}\t{}\tNA")
    text += lines(FALSE, "{}\t{}\t{}\t" + untrue)
    with pytest.raises(ValueError, match=r"line 12[12].* 30 rows") as error:
        read(text, columns=None if name else "1,2,3")
    truth, ignore = re.findall(r"--columns (\S+)", str(error.value))
    graph = read(text, columns=truth)
    assert splits(graph)[0] == FACTS and false(graph) == {"train": FALSE}
    assert splits(read(text, columns=ignore))[0] == sorted(FACTS + FALSE)


def test_measures_that_deny_nothing(read):
    frame = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])
    frame = frame.assign(confidence=0.5, log_score=-3, offset=range(-60, 60), code=[1, 2] * 60)
    with pytest.warns(match="weight is 0 or less here, as in 40 rows"):
        assert splits(read(frame.assign(weight=[0, 2, 3] * 40)))[0] == FACTS
    with pytest.raises(ValueError, match="expected true or false"):
        read(frame, columns="truth=code")


def test_text_among_confidences(read):
    text = "head,relation,tail,confidence\na,r,b,0.5\nb,r,c,0\nc,r,a,about 0.7\n"
    with pytest.raises(ValueError, match="line 3: column confidence is 0"):
        read(text)
    with pytest.raises(ValueError, match="line 4: expected a number"):
        read(text, columns="truth=confidence")
