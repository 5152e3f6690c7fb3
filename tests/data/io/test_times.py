"""Dates are neither ends nor relations, unless they are meant as entities."""

import datetime
import random
import re

import pandas as pd
import pytest

from pyg_relkg.data.read import read_graph
from tests.data.io.test_layouts import FACTS, lines, read, splits  # noqa: F401

# ruff: noqa: F811

RNG = random.Random(1)
START = datetime.datetime(2021, 3, 1, 9, 30)
VISITS = [
    (f"guest{RNG.randrange(300)}", f"inn{RNG.randrange(40)}", START + datetime.timedelta(i % 500))
    for i in range(3000)
]
JOBS = [(h, r, t, 1950 + i % 40, 1995 + i % 25) for i, (h, r, t) in enumerate(FACTS)]


def edges(rows):
    return sorted({(str(a), "linked_to", str(b)) for a, b, *_ in rows})


def as_text(rows):
    return sorted({tuple(map(str, row)) for row in rows})


@pytest.mark.parametrize(
    "spelling",
    [
        *["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f+01:00", "%d.%m.%Y", "%d.%m.%y"],
        *["%m/%d/%Y %I:%M %p", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT"],
        *["%c", "%Y-%m", "%Y%m%d", "%s", "%s000", "%Y"],
    ],
)
@pytest.mark.parametrize("header", ["", "guest\tinn\tdate\n", "Guest\tInn\tcheckedIn_at\n"])
def test_two_ends_and_a_time(read, spelling, header):
    for rows in VISITS[:5], VISITS:
        graph = read(header + lines((a, b, day.strftime(spelling)) for a, b, day in rows))
        assert splits(graph)[0] == edges(rows) and "Not used: columns" in graph.origin


@pytest.mark.parametrize(
    "header, form",
    [
        ("", "{2},{0},{1}"),
        ("", "{0},{2},{1}"),
        ("", "{0},{1},{2},{2}"),
        ("gast,haus,ankunft\n", "{0},{1},{2}"),
        ("source,when,target\n", "{0},{2},{1}"),
        ("from,to,sent\n", "{0},{1},{2}"),
        ("u,v,t\n", "{0},{1},{2}"),
        ("guest,inn,start,end\n", "{0},{1},{2},{2}"),
    ],
)
def test_the_time_stands_anywhere(read, header, form):
    assert splits(read(header + lines(VISITS[:60], form)))[0] == edges(VISITS[:60])


def test_real_dates_and_missing_ones(read, tmp_path):
    frame = pd.DataFrame(VISITS, columns=["guest", "inn", "stay"])
    frame.loc[3, "stay"] = None
    frame.assign(stay=frame["stay"].dt.date).to_parquet(tmp_path / "a.parquet")
    for source in frame, frame.set_index("stay"), VISITS, tmp_path / "a.parquet":
        assert splits(read_graph(source))[0] == edges(VISITS)
    assert splits(read(frame))[0] == edges(VISITS)


@pytest.mark.parametrize("span", ["from,to", "Start,End", "since,until", "start_year,end_year"])
@pytest.mark.parametrize("form", ["{},{},{},{},{}", "{},{},{},{}-01-01,{}-12-31", "{},{},{},{},"])
def test_a_span_beside_a_fact(read, span, form):
    last = "n1,u,n2,1950,1960\n" if form.endswith("{},") else ""
    graph = read(f"member,relation,club,{span}\n" + lines(JOBS, form) + last)
    assert set(splits(graph)[0]) - {("n1", "u", "n2")} == set(FACTS) - {("n1", "u", "n2")}
    assert graph.origin.endswith(span.replace(",", ", "))


@pytest.mark.parametrize(
    "text, advice",
    [
        ("member,role,club,from,to\n" + lines(JOBS, "{},{},{},{},{}"), "member,role,club"),
        (lines(JOBS, "{},{},{},{}-01-01"), "1,2,3"),
        ("a,relation,b,to,from,note\n" + lines(JOBS, "{},{},{},{},{},x"), "a,relation,b"),
        (lines([(f"#{i}", *job) for i, job in enumerate(JOBS)], "{},{},{},{},{}-01-01"), "2,3,4"),
    ],
    ids=range(4),
)
def test_three_unnamed_columns_beside_a_time(read, text, advice):
    with pytest.raises(ValueError, match=f"holds dates.*--columns {advice}( |$)"):
        read(text)
    assert splits(read(text, columns=advice))[0] == FACTS


def test_a_few_words_before_dates_are_a_doubt(read):
    rows = [(a, ("tea", "cake")[i % 2], day.date()) for i, (a, _, day) in enumerate(VISITS[:50])]
    with pytest.raises(ValueError) as error:
        read(lines(rows))
    as_edges, as_facts = re.findall(r"--columns (\S+)", str(error.value))
    assert splits(read(lines(rows), columns=as_edges))[0] == edges(rows)
    assert splits(read(lines(rows), columns=as_facts))[0] == as_text(rows)
    assert splits(read("subject\tpredicate\tobject\n" + lines(rows)))[0] == as_text(rows)


IDS = [(1900 + i % 97, f"r{i % 12}", 1900 + i * 7 % 101) for i in range(300)]


@pytest.mark.parametrize(
    "header, rows",
    [
        ("", [*FACTS, *((f"n{i}", "u", f"1990-01-{i + 10}") for i in range(20))]),
        ("", [("ann", "knows", "bo"), ("cy", "born", "1990-01-02"), ("di", "born", "1991-01-02")]),
        ("", [("ann", "dateOfBirth", "1990-01-02")]),
        ("", [(f"Q{i}", f"P{569 + i % 2}", f"19{i + 10}-01-02") for i in range(50)]),
        ("", [(f"film{i}", "vintage", 1950 + i % 9) for i in range(50)]),
        ("", [(f"e{h}", r, t) for h, r, t in IDS]),
        *((header, IDS) for header in ["", "from\ttype\tto\n", "citing\trelation\tcited\n"]),
    ],
    ids=range(9),
)
def test_dates_and_four_digit_ids_that_are_entities(read, header, rows):
    assert splits(read(header + lines(rows)))[0] == as_text(rows)


def test_from_and_to_with_ids_that_look_like_years(read):
    text = "from,relation,to,note,by\n" + lines(IDS, "{},{},{},a,b")
    assert splits(read(text))[0] == as_text(IDS)


@pytest.mark.parametrize("day", ["", "-01-01"])
def test_a_slip_does_not_make_times_the_ends(read, day):
    text = "member,relation,club,from,to\n" + lines(
        JOBS[2:30], f"{{}},{{}},{{}},{{}}{day},{{}}{day}"
    )
    text += lines(JOBS[:2], "{},{},{},c. {},#REF!")
    assert splits(read(text))[0] == FACTS[:30]
    assert splits(read(lines([*VISITS[:99], ("a", "b", "31.02")])))[0] == edges(
        [*VISITS[:99], "ab"]
    )
