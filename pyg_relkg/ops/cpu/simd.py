"""Rows of a matrix as SIMD values, for Numba kernels.

A loop over 32 channels spends more time in its own set-up than in arithmetic. Here the width is
part of a row's type, so ``total[j] += x[i] * w[r]`` compiles to a few vector instructions.
The arithmetic is strict: NaN and infinity behave as they do in PyTorch.
"""

import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

import torch
from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    lower_builtin,
    models,
    register_model,
    type_callable,
    unbox,
)
from torch import Tensor

FLOAT, INT = ir.FloatType(), ir.IntType(32)
Matrix: TypeAlias = Any
"""What a kernel sees of :class:`Rows`."""
Row: TypeAlias = Any
"""One row of that."""
intrinsic: Callable[..., Any] = extending.intrinsic  # Callers leave out the first argument.


class Rows:
    """Hands a float32 tensor to a kernel as a flat list of rows. Indices are not checked."""

    def __init__(self, tensor: Tensor) -> None:
        if tensor.dtype != torch.float32 or not tensor.is_cpu:
            raise ValueError(f"Expected float32 on the CPU (got {tensor.dtype} on {tensor.device})")
        self.tensor = tensor.detach().contiguous()
        self.address = self.tensor.data_ptr()
        self._numba_type_ = _rows_type(tensor.size(-1))  # Quicker for Numba to find than `typeof`.


class RowType(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Row{width}")
        self.width = width


class RowsType(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Rows{width}")
        self.width = width


@register_model(RowType)
class RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: RowType) -> None:
        super().__init__(manager, row, ir.VectorType(FLOAT, row.width))


@register_model(RowsType)
class RowsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, rows: RowsType) -> None:
        super().__init__(manager, rows, FLOAT.as_pointer())


@cache
def _rows_type(width: int) -> RowsType:
    return RowsType(width)


@unbox(RowsType)
def _unbox_rows(rows_type: RowsType, rows: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(rows, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(c.builder.bitcast(pointer, FLOAT.as_pointer()))


def _pointer(context: Any, builder: Any, kinds: Any, args: Any, offset: int = 0) -> Any:
    """To ``rows[index + offset]``, where ``args`` begin with the rows and the index."""
    width = kinds[0].width
    index = context.cast(builder, args[1], kinds[1], types.intp)
    start = builder.mul(builder.add(index, index.type(offset)), index.type(width))
    return builder.bitcast(builder.gep(args[0], [start]), ir.VectorType(FLOAT, width).as_pointer())


def _as_row(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    """A row as it is, or a number in every channel."""
    if isinstance(kind, RowType):
        return value
    return repeated(builder, context.cast(builder, value, kind, types.float32), width)


def repeated(builder: Any, number: Any, width: int) -> Any:
    blank = ir.VectorType(number.type, width)(ir.Undefined)
    first = builder.insert_element(blank, number, INT(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(INT, width)([0] * width))


def call_llvm(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    """Calls one of LLVM's own functions."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, args, **options)


def _call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    """Calls one of LLVM's functions on rows."""
    return call_llvm(builder, f"{name}.v{args[-1].type.count}f32", result, *args, **options)


@type_callable(operator.getitem)
def _type_of_load(context: Any) -> Any:
    return lambda rows, index: RowType(rows.width) if isinstance(rows, RowsType) else None


@lower_builtin(operator.getitem, RowsType, types.Integer)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_pointer(context, builder, signature.args, args), align=4)


@type_callable(operator.setitem)
def _type_of_store(context: Any) -> Any:
    return lambda rows, index, value: types.none if isinstance(rows, RowsType) else None


@lower_builtin(operator.setitem, RowsType, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    row = _as_row(context, builder, args[2], signature.args[2], signature.args[0].width)
    builder.store(row, _pointer(context, builder, signature.args, args), align=4)


def _binary(*functions: Any) -> Callable[[Any], None]:
    """Defines ``functions`` for a row and a row or number, from a builder of LLVM instructions."""

    def type_of(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, RowType) else None

    def define(build: Any) -> None:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            row, other = signature.args
            return build(builder, args[0], _as_row(context, builder, args[1], other, row.width))

        for function in functions:
            type_callable(function)(type_of)
            lower_builtin(function, RowType, RowType)(lower)
            lower_builtin(function, RowType, types.Number)(lower)

    return define


def _indicator(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a.type(1.0), a.type(0.0))


_binary(operator.add, operator.iadd)(ir.IRBuilder.fadd)
_binary(operator.sub, operator.isub)(ir.IRBuilder.fsub)
_binary(operator.mul)(ir.IRBuilder.fmul)
_binary(operator.truediv)(ir.IRBuilder.fdiv)
# A comparison gives 1.0 where it holds, and 0.0 elsewhere.
_binary(operator.gt)(lambda builder, a, b: _indicator(builder, ">", a, b))
_binary(operator.ge)(lambda builder, a, b: _indicator(builder, ">=", a, b))


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The larger in each channel, or NaN if either is."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args[0], _as_row(context, builder, args[1], b, a.width)
        larger = builder.select(builder.fcmp_ordered(">", right, left), right, left)
        return builder.select(builder.fcmp_unordered("uno", right, right), right, larger)

    return a(a, b), lower


@intrinsic
def halves(typing: Any, a: Any, b: Any) -> Any:
    """The first half of the channels of ``a``, and the second half of those of ``b``."""
    channels = [i if i < a.width // 2 else a.width + i for i in range(a.width)]

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.shuffle_vector(*args, ir.VectorType(INT, a.width)(channels))

    return a(a, b), lower


@intrinsic
def absolute(typing: Any, a: Any) -> Any:
    return a(a), lambda context, builder, _, args: _call(builder, "fabs", args[0].type, *args)


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    return a(a), lambda context, builder, _, args: _call(builder, "sqrt", args[0].type, *args)


@intrinsic
def channel_sum(typing: Any, a: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        as_a_tree = ("reassoc",)
        return _call(builder, "vector.reduce.fadd", FLOAT, FLOAT(0), *args, fastmath=as_a_tree)

    return types.float32(a), lower


@intrinsic
def prefetch(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Asks for ``array[row, column]`` to be brought into the cache."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
        data = context.make_array(array)(context, builder, args[0])
        pointer = cgutils.get_item_pointer(context, builder, array, data, place)
        build_prefetch(builder, builder.bitcast(pointer, cgutils.voidptr_t))

    return types.none(array, row, column), lower


def build_prefetch(builder: Any, pointer: Any) -> None:
    for_reading, keep, of_data = INT(0), INT(3), INT(1)
    call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, for_reading, keep, of_data)


def _channels(context: Any, builder: Any, kinds: Any, args: Any) -> Iterator[Any]:
    """Each channel of ``rows[index]`` as a whole row, which a load gives for free."""
    width = kinds[0].width
    start = builder.bitcast(_pointer(context, builder, kinds, args), FLOAT.as_pointer())
    for i in range(width):
        number = builder.load(builder.gep(start, [INT(i)]))
        yield _as_row(context, builder, number, types.float32, width)


@intrinsic
def product(typing: Any, x: Any, index: Any, matrix: Any, first: Any) -> Any:
    """``x[index] @ matrix[first : first + width]``."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds = signature.args
        sums = [ir.VectorType(FLOAT, x.width)(None)] * 2  # Two, so that they overlap in time.
        for i, factor in enumerate(_channels(context, builder, kinds, args)):
            row = builder.load(_pointer(context, builder, kinds[2:], args[2:], i), align=4)
            sums[i % 2] = _call(builder, "fmuladd", row.type, factor, row, sums[i % 2])
        return builder.fadd(*sums)

    return RowType(x.width)(x, index, matrix, first), lower


@intrinsic
def add_outer(typing: Any, x: Any, index: Any, a: Any, matrix: Any, first: Any) -> Any:
    """``matrix[first : first + width] += outer(x[index], a)``."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds, row = signature.args, args[2]
        for i, factor in enumerate(_channels(context, builder, kinds, args)):
            pointer = _pointer(context, builder, kinds[3:], args[3:], i)
            total = _call(builder, "fmuladd", row.type, factor, row, builder.load(pointer, align=4))
            builder.store(total, pointer, align=4)

    return types.none(x, index, a, matrix, first), lower
