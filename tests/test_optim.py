import pytest
import torch
from torch.testing import assert_close

from pyg_relkg.optim import RowOptimizer


def after_steps(make, sparse, batches):
    torch.manual_seed(0)
    table = torch.nn.Embedding(9, 20, sparse=sparse)
    optimizer = make(table.parameters())
    for index in batches:
        optimizer.zero_grad()
        table(torch.tensor(index)).sin().sum().backward()
        optimizer.step()
    return table.weight


@pytest.mark.parametrize(
    "name, sparse, peer",
    [
        ("adam", False, torch.optim.Adam),
        ("adam", True, torch.optim.SparseAdam),
        ("adagrad", False, torch.optim.Adagrad),
        ("adagrad", True, torch.optim.Adagrad),
    ],
)
def test_equals_torchs(name, sparse, peer):
    batches = [[0, 3, 5], [5, 1, 5, 0], [2], [0, 1, 2, 3]]
    ours = after_steps(lambda weights: RowOptimizer(weights, name, 0.1), sparse, batches)
    theirs = after_steps(
        lambda weights: peer(weights, 0.1), peer is torch.optim.SparseAdam, batches
    )
    assert_close(ours, theirs, atol=1e-3, rtol=0)
