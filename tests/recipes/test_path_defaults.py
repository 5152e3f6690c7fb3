from dataclasses import replace

import pytest
import torch

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.recipes.path_defaults import (
    choose_settings,
    should_hide_pairs,
    survey_graph,
)
from pyg_relkg.triples import Triples
from tests.nn.models.test_path_net import random_graph


def chain(distance):
    """A line of entities, and held-out pairs that lie ``distance`` apart on it."""
    ids = torch.arange(500)
    graph = MessageGraph(Triples(ids, ids * 0, ids + 1), 501, 2)
    return graph, Triples(ids, ids * 0 + 1, ids + distance)[:400]


@pytest.mark.parametrize(("distance", "depth"), [(1, 3), (2, 3), (3, 4), (4, 5), (6, 6)])
def test_depth_follows_how_far_apart_held_out_pairs_lie(distance, depth):
    assert len(choose_settings(*chain(distance)).num_states) == depth


def test_without_validation_hidden_training_triples_are_surveyed():
    graph, val = chain(2)
    assert survey_graph(graph, val[:0]).found == [0] * 6  # A line falls apart without an edge.
    both = replace(graph, triples=Triples.cat([graph.triples, val]))
    assert survey_graph(both, val[:0]).found[1] > 0.8
    assert choose_settings(both, val[:0]).val_triples == 0


def test_pairs_hide_only_if_the_split_keeps_them_apart():
    graph = random_graph(nodes=100, size=3300)
    graph, val = replace(graph, triples=graph.triples[:3000]), graph.triples[3000:]
    apart = val[~torch.isin(val.pair_keys(100), graph.triples.pair_keys(100))]
    assert not should_hide_pairs(graph, val)
    assert should_hide_pairs(graph, apart)
    assert not should_hide_pairs(graph, apart[:3])  # Too few to tell.
    assert not should_hide_pairs(*chain(2))  # Training has no such pairs either.


def test_settings_repeat_and_a_long_run_is_longer():
    graph = random_graph(nodes=1000, size=8000)
    val, random_state = random_graph(nodes=1000, size=100).triples, torch.get_rng_state()
    settings, long = choose_settings(graph, val), choose_settings(graph, val, long=True)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert settings == choose_settings(graph, val)
    assert long.epochs * long.epoch_size > 1.5 * settings.epochs * settings.epoch_size


def test_one_fact_is_enough():
    graph, val = chain(2)
    assert choose_settings(replace(graph, triples=graph.triples[:1]), val[:0]).epoch_size > 0
    with pytest.raises(ValueError, match="at least one triple"):
        choose_settings(replace(graph, triples=val[:0]), val[:0])
