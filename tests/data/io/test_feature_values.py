"""Marks of thousands, and fill values."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

import pyg_relkg as relkg
from pyg_relkg.data.annotation import Annotations
from pyg_relkg.data.read import read_graph
from pyg_relkg.nn.models.features import NodeFeatures
from tests.nn.models.test_path_net import NODES, random_graph, random_queries, tight_model

GRAPH = read_graph([("a", "r", "b"), ("b", "r", "c")])


@pytest.fixture
def features(tmp_path):
    def call(*columns):
        rows = map(";".join, zip(["id", *"abc"], *(c.split() for c in columns), strict=True))
        (tmp_path / "x.csv").write_text("\n".join(rows))
        return Annotations(features=tmp_path / "x.csv").added_to(GRAPH).features["entity"]

    return call


@pytest.mark.parametrize(
    "other, column, expected",
    [
        ("x 1,5 2 3", "y 2.500 40 12.000", [2500, 40, 12000]),
        ("x 1 2 3", "y 2.500 40,5 7", [2500, 40.5, 7]),
        ("x 1 2 3", "y 2.500,125 1.000,250 -1.000.000", [2500.125, 1000.25, -1e6]),
        ("x 1.000.000 2 3", "y 2.500 40 7", [2500, 40, 7]),
        ("x 1.5 2 3", "y 2.500 40 7", [2.5, 40, 7]),
        ("x 1,5 2 3", "y 2.500 0.125 7", [2.5, 0.125, 7]),
        ("x so,so no yes,but", "y 2.500 40 7", [2.5, 40, 7]),
    ],
)
def test_points_beside_decimal_commas(features, other, column, expected):
    assert features(other, column)[:, -1].tolist() == expected


def test_a_table_with_both_decimal_marks(features):
    with pytest.raises(ValueError, match=r"line 3: the point of '2\.500' in column z could mark"):
        features("x 1,5 2 3", "y 0.5 1 2", "z 1 2.500 3")


@pytest.mark.parametrize("fill", ["1e20", "9.96921e36", "-3.4028235e38", "1e15"])
def test_a_fill_value_is_named_and_missing(features, fill):
    with pytest.warns(match=r"fill values.*e\+\d\d in feature depth of 'b'"):
        assert features(f"depth 1 {fill} 3").tolist() == [[1], [2], [3]]
    with pytest.warns(match="'a' and of 1 more"):
        assert features(f"depth {fill} {fill} 0").tolist() == [[0], [0], [0]]


def test_heavy_tails_and_huge_measures_stay():
    graph = read_graph([(f"n{i}", "r", "hub") for i in range(299)])
    rank = torch.arange(300.0)
    x = torch.stack([1.2**rank, 1e22 * (rank + 1), (rank == 7) * 1e12, (rank % 2) * rank * 1e18], 1)
    same = Annotations().added_to(replace(graph, features={"entity": x}))
    assert torch.equal(same.features["entity"], x)


def test_a_run_answers_as_if_a_fill_value_were_missing():
    facts = [(f"p{i}", "likes", f"drink{i % 3}") for i in range(60)]
    data = relkg.read_triples(facts)
    data["entity"].x = torch.arange(63.0).view(-1, 1) - 31
    data["entity"].x[31] = 1e20
    with pytest.warns(match=r"1e\+20 in feature 1 of"):
        run = relkg.train(data, "paths", epochs=1, num_states=[4], epoch_size=32, path_channels=8)
    assert run.graph.features["entity"][31] == 0 and data["entity"].x[31] == 1e20
    new = [("new", "likes", "drink0")]
    with pytest.warns(match="of 'new'"):
        filled = run.with_facts(new, features=[("new", -3.4e38)])
    plain = run.with_facts(new, features=[("new", 0.0)])
    pd.testing.assert_frame_equal(filled.predict("p1", "likes"), plain.predict("p1", "likes"))


def test_models_stay_finite_on_any_features():
    x = torch.randn(NODES, 2)
    graph, model = replace(random_graph(), features={0: x}), tight_model(feature_channels={0: 2})
    queries = random_queries(graph)
    model.eval()(graph, *queries)
    x[:2] = -3.4e38
    assert model(graph, *queries).isfinite().all()
    assert NodeFeatures(x, 0, 4).x.isfinite().all()
