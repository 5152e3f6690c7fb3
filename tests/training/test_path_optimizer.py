import torch
from torch.testing import assert_close

from pyg_relkg.nn import PathNet
from pyg_relkg.training.paths.optimizer import NEWTON_SCHULZ, WARM_UP_STEPS, PathOptimizer


def test_muon_applies_its_polynomial_to_each_matrixs_own_singular_values():
    model = PathNet(2, 8, (4, 4), profile_channels=16)
    optimizer = PathOptimizer(model, lr=WARM_UP_STEPS)
    for i, weight in enumerate(model.parameters()):
        weight.grad = (1 + i) * torch.randn_like(weight)
    matrices = optimizer.param_groups[1]["params"]
    before = [weight.detach().clone() for weight in matrices]
    optimizer.step()

    assert len({weight.shape for weight in matrices}) < len(matrices)
    for weight, start in zip(matrices, before, strict=True):
        left, values, right = torch.linalg.svd(weight.grad.double(), full_matrices=False)
        (a, b, c), values = NEWTON_SCHULZ, values / values.norm()
        for _ in range(5):
            values = a * values + b * values**3 + c * values**5
        expected = max(1, weight.size(0) / weight.size(1)) ** 0.5 * left * values @ right
        assert_close(start - weight, expected.float(), atol=1e-4, rtol=0)
