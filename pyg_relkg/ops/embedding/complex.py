"""Complex vectors, stored as real parts and then imaginary parts. See also ``complex_kernel``."""

import torch
from torch import Tensor

from pyg_relkg.ops.dispatch import with_kernel_if_large


def conjugate(x: Tensor) -> Tensor:
    real, imaginary = x.chunk(2, dim=-1)
    return torch.cat([real, -imaginary], dim=-1)


@with_kernel_if_large
def complex_product(x: Tensor, y: Tensor, conjugate_first: bool = False) -> Tensor:
    (a, b), (c, d), sign = x.chunk(2, dim=-1), y.chunk(2, dim=-1), -1 if conjugate_first else 1
    real, imaginary = (
        torch.addcmul(a * c, b, d, value=-sign),
        torch.addcmul(a * d, b, c, value=sign),
    )
    return torch.cat([real, imaginary], dim=-1)
