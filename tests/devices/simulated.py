"""A second device, ``sim``, which computes on the CPU but is as strict as CUDA.

Mixing devices, ``.numpy()`` and so Numba all fail. ``COUNTS`` tells how many operations were
launched, and how many made the host wait for a value. Importing this changes the whole process.
"""

from collections import Counter

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten
COUNTS = Counter()
COPIES = aten._to_copy, aten.copy_, aten._copy_from
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
FACTORIES = "empty empty_strided arange zeros ones full rand randn randint randperm eye linspace"


class Backend(_DummyBackendModule):
    """Its random numbers are the CPU's."""

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        pass


_setup_privateuseone_for_python_backend("sim", Backend())
DEVICE = torch.device("sim:0")


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"layout": host.layout} if host.is_sparse else {"strides": host.stride()}
        self = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=DEVICE, **layout
        )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        return run(op, *args, **kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        self.host = other.host

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = isinstance(self, torch.nn.Parameter)
        return memo.setdefault(id(self), copy)

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __repr__(self):
        return f"Simulated({self.host})"


def run(op, *args, **kwargs):
    check_devices(op, args, kwargs)
    leaves_device = str(kwargs.get("device")) == "cpu"
    fills_host = op.overloadpacket is aten.copy_ and args[0].is_cpu
    is_read = fills_host or (leaves_device and op.overloadpacket is aten._to_copy)
    COUNTS["reads"] += is_read or has_unknown_shape(op, args, kwargs)
    COUNTS["serial sums"] += op.overloadpacket in INDEXING[1:] and args[3:4] == (True,)
    COUNTS["launches"] += not (op.is_view or "empty" in op.name())

    if kwargs.get("device") is not None:
        kwargs["device"] = "cpu"
    given = {id(t.host): t for t in tree_leaves((args, kwargs)) if isinstance(t, Simulated)}
    hosts, named = tree_map_only(Simulated, lambda t: t.host, (args, kwargs))
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False):
        out = op(*hosts, **named)
    if leaves_device or fills_host:
        return out
    return tree_map_only(
        torch.Tensor, lambda t: given[id(t)] if id(t) in given else Simulated(t), out
    )


def check_devices(op, args, kwargs):
    """CUDA takes single numbers and indices from the CPU, and nothing else."""
    if "_convert_indices_from_coo_to_csr" in op.name():
        raise NotImplementedError(f"As on Apple's MPS, there is no {op}")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{op} got a generator of the CPU")
    if op.overloadpacket in INDEXING:
        args = args[0], *args[2:]
    on_host = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.is_cpu]
    writes_host = op._schema.is_mutable and on_host and on_host[0] is args[0]
    if op.overloadpacket not in COPIES and (writes_host or any(t.dim() > 0 for t in on_host)):
        raise RuntimeError(f"Expected all tensors to be on the same device in {op}")


def has_unknown_shape(op, args, kwargs):
    if op.overloadpacket in INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    depends = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & {*op.tags}
    return bool(depends) and kwargs.get("output_size") is None


def copy_from(source, target, non_blocking=False):
    """What ``torch.tensor(..., device=...)`` calls."""
    return run(aten.copy_.default, target, source)


LIBRARY = torch.library.Library("aten", "IMPL")
LIBRARY.impl("_copy_from", copy_from, "PrivateUse1")
for name in [*FACTORIES.split(), "scalar_tensor"]:
    for overload in getattr(aten, name).overloads():
        op = getattr(getattr(aten, name), overload)
        if "out" not in overload and "names" not in overload:
            LIBRARY.impl(op, lambda *a, op=op, **k: run(op, *a, **k), "PrivateUse1")
