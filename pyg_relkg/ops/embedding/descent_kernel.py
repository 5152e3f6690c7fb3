"""The update of rows in ``descent`` as a Numba kernel for the CPU, which copies no row."""

import inspect
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray as Array
from torch import Tensor

from pyg_relkg.ops.cpu.jit import fetch_row, kernel, launch, share
from pyg_relkg.ops.embedding import descent as definitions
from pyg_relkg.ops.embedding.descent import ADAGRAD_EPSILON, ADAM_EPSILON, BETA1, BETA2, Rule

AHEAD = 2


def descend_rows(rule: Rule, step: Tensor, rows: Tensor, grad: Tensor, *tables: Tensor) -> None:
    if not all(table.dim() == 2 and table.is_contiguous() for table in tables):
        return inspect.unwrap(definitions.descend_rows)(rule, step, rows, grad, *tables)
    ordered, order = rows.sort(stable=True)
    ids, counts = ordered.unique_consecutive(return_counts=True)
    step += 1
    is_adam, rate, epsilon = rule.name == "adam", rule.lr, ADAGRAD_EPSILON
    if is_adam:  # Both corrections of the moments' bias can be moved into these two.
        root = (1 - BETA2 ** float(step)) ** 0.5
        rate, epsilon = rule.lr * root / (1 - BETA1 ** float(step)), ADAM_EPSILON * root
    numbers = map(np.float32, (rate, epsilon, rule.weight_decay))
    index = ids, F.pad(counts.cumsum(0), (1, 0)), order
    launch(_descend, len(ids), is_adam, *numbers, *index, grad, tables[0], tables[1], tables[-1])
    return torch.autograd.graph.increment_version(tables[0])


@kernel
def _descend(
    thread: int,
    threads: int,
    is_adam: bool,
    rate: Any,
    epsilon: Any,
    weight_decay: Any,
    ids: Array,
    ptr: Array,
    order: Array,
    grads: Array,
    weights: Array,
    means: Array,
    squares: Array,
) -> None:
    width = weights.shape[1]
    grad = np.empty(width, np.float32)
    for i in share(len(ids), thread, threads):
        later = min(i + AHEAD, len(ids) - 1)
        fetch_row(weights, ids[later])
        fetch_row(squares, ids[later])
        fetch_row(grads, order[ptr[later]])
        if is_adam:
            fetch_row(means, ids[later])
        weight, mean, square = weights[ids[i]], means[ids[i]], squares[ids[i]]
        for j in range(width):
            grad[j] = weight_decay * weight[j]
        for copy in order[ptr[i] : ptr[i + 1]]:
            part = grads[copy]
            for j in range(width):
                grad[j] += part[j]
        if is_adam:
            for j in range(width):
                mean[j] += np.float32(1 - BETA1) * (grad[j] - mean[j])
                square[j] += np.float32(1 - BETA2) * (grad[j] * grad[j] - square[j])
                weight[j] -= rate * mean[j] / (np.sqrt(square[j]) + epsilon)
        else:
            for j in range(width):
                square[j] += grad[j] * grad[j]
                weight[j] -= rate * grad[j] / (np.sqrt(square[j]) + epsilon)
