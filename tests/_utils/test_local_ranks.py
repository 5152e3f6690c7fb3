"""Three ranks, as threads."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pyg_relkg._utils import local_ranks
from pyg_relkg._utils.local_ranks import LocalRanks

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs Linux")


def on_each(function, items):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(function, items))


@pytest.fixture
def ranks(monkeypatch):
    monkeypatch.setattr(local_ranks, "TIMEOUT_MINUTES", 0.2)
    values, barrier = [None] * 3, threading.Barrier(3, timeout=20)

    def connect(rank):
        def gather(value):
            barrier.wait()
            values[rank] = value
            barrier.wait()
            return list(values)

        return LocalRanks.connect(rank, gather)

    return on_each(connect, range(3))


def test_values_and_rows_come_in_the_order_of_the_ranks(ranks):
    assert on_each(lambda own: own.combine(own.rank, tuple), ranks) == [(0, 1, 2)] * 3
    counts = [2, 0, 1]
    rows = [torch.full((count, 2), rank) for rank, count in enumerate(counts)]
    for (joined,) in on_each(lambda own: own.concatenate([(rows[own.rank], counts)]), ranks):
        assert joined.tolist() == [[0, 0], [0, 0], [2, 2]]


def test_all_hear_of_a_dead_rank_while_the_first_lives_on(ranks):
    def fail(own):
        with pytest.raises((EOFError, ConnectionError)):
            own.combine(None, len)

    ranks[2].peers[0].close()
    on_each(fail, ranks[:2])


def test_nobody_waits_forever(ranks, monkeypatch):
    monkeypatch.setattr(local_ranks, "TIMEOUT_MINUTES", 1e-4)
    with pytest.raises(TimeoutError):
        ranks[1].combine(None, len)
