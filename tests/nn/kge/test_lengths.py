"""Ids of unequal length are refused, and a single id stands for all rows."""

import pytest
import torch
from torch.testing import assert_close

from pyg_relkg import nn

NAMES = "TransE TransR DistMult ComplEx RESCAL RotatE PairRE TuckER ConvE"
H, R, T = torch.tensor([[0, 1, 2, 3], [2, 0, 1, 0], [4, 5, 6, 7]])
OWN = torch.stack([H, T], 1)


@pytest.fixture(params=NAMES.split())
def head(request):
    return getattr(nn, request.param)(9, 3, 8).eval()


def test_unequal_lengths_are_refused(head):
    def test(*ids):
        return head.test(*ids, batch_size=2, log=False)

    for ids in (H[:2], R, T), (H, R[:2], T), (H, R, T[:2]):
        for call in head, head.loss, head.random_sample, head.loader, test:
            with pytest.raises(ValueError, match=r"one length.*\[2\]"):
                call(*ids)
    for ids in (H, R[:2]), (H[:2], R), (H, R, OWN[:2]), (H[:2], R[:2], OWN):
        with pytest.raises(ValueError, match="one length"):
            head.score(*ids)


def test_a_single_id_stands_for_all_rows(head):
    h, r = H[:1].repeat(4), R[:1].repeat(4)
    for candidates in None, T, OWN:
        assert_close(head.score(H, R[:1], candidates), head.score(H, r, candidates))
        assert_close(head.score(H[0], R, candidates), head.score(h, R, candidates))
    assert_close(head.score(H, R, OWN[:1]), head.score(H, R, OWN[0]))
    assert_close(head.score(H[:1], R[:1], OWN), head.score(h, r, OWN))
    assert_close(head(H[:, None], R[0], T), head.score(H, r, T))
    assert head.test(H, R[:1], T, 2, log=False) == head.test(H, r, T, 2, log=False)
    assert head.loss(H, R[:1], T[:1]).isfinite()


@pytest.mark.parametrize("name", ["TransR", "RESCAL", "TuckER", "PairRE"])
def test_heads_that_group_by_relation_keep_every_row(name):
    head = getattr(nn, name)(9, 3, 8).eval()
    x = head.entities(H)

    def scores(rel):
        return head.compare(head.query(x, rel), head.entities(), rel)

    assert_close(scores(R[:1]), head.score(H, R[:1].repeat(4)))
    with pytest.raises(ValueError, match="each of 4 rows"):
        head.compare(x, x, R[:2]) if name == "PairRE" else head.query(x, R[:2])
