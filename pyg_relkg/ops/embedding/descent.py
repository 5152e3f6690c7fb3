"""A step of Adam or Adagrad, on a whole tensor or on some rows. See also ``descent_kernel``."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam

from pyg_relkg.ops.dispatch import with_kernel_if_large

BETA1, BETA2, ADAM_EPSILON, ADAGRAD_EPSILON = 0.9, 0.999, 1e-8, 1e-10


class Rule(NamedTuple):
    name: str
    lr: float
    weight_decay: float


def is_fused(name: str, device: torch.device) -> bool:
    """Whether torch updates in one kernel there. The count of steps is then on that device too."""
    on_cuda = device.type == "cuda" and torch.__version__ >= "2.13"
    return name == "adam" or device.type == "cpu" or on_cuda


def descend(rule: Rule, step: Tensor, grad: Tensor, weight: Tensor, *moments: Tensor) -> None:
    """Updates ``step``, ``weight`` and the ``moments`` in place."""
    shared: dict = {"lr": rule.lr, "weight_decay": rule.weight_decay, "maximize": False}
    shared |= {"state_steps": [step], "fused": is_fused(rule.name, weight.device)}
    if rule.name == "adagrad":
        adagrad([weight], [grad], [moments[0]], lr_decay=0.0, eps=ADAGRAD_EPSILON, **shared)
    else:
        shared |= {"beta1": BETA1, "beta2": BETA2, "eps": ADAM_EPSILON, "amsgrad": False}
        adam([weight], [grad], [moments[0]], [moments[1]], [], **shared)


@with_kernel_if_large
def descend_rows(rule: Rule, step: Tensor, rows: Tensor, grad: Tensor, *tables: Tensor) -> None:
    """As :func:`descend`, for ``rows`` of the weight and its moments. Rows may repeat."""
    # Each copy of a row gets their whole sum. Dropping copies would read their number back.
    first_copy = torch.searchsorted(rows.sort().values, rows)
    grad = torch.zeros_like(grad).index_add_(0, first_copy, grad).index_select(0, first_copy)
    parts = [table.index_select(0, rows) for table in tables]
    descend(rule, step, grad, *parts)
    for table, part in zip(tables, parts, strict=True):
        table[rows] = part
