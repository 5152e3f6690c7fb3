"""The instructions of ``products_kernel``, which work at plain addresses.

A *row* is a tuple of registers of 16 channels. A *pair* is two bfloat16 numbers in one channel.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from pyg_relkg.ops.cpu.simd import (
    FLOAT,
    INT,
    RowType,
    build_prefetch,
    call_llvm,
    intrinsic,
    repeated,
)

LANES, BYTES = 16, 4
REGISTER, WORDS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)
ROUNDING, HIGH_HALF = 1 << 15, -(1 << 16)


@intrinsic(prefer_literal=True)
def zeros(typing: Any, registers: Any) -> Any:
    row = types.UniTuple(RowType(LANES), registers.literal_value)
    return row(registers), lambda *_: ir.ArrayType(REGISTER, row.count)([REGISTER(0.0)] * row.count)


@intrinsic
def load(typing: Any, like: Any, address: Any) -> Any:
    """A row as wide as ``like``."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        registers = [builder.load(_pointer(builder, args[1], i), align=4) for i in range(len(like))]
        return cgutils.pack_array(builder, registers)

    return like(like, types.intp), lower


@intrinsic
def load_first(typing: Any, like: Any, address: Any, count: Any) -> Any:
    """As :func:`load`, but reads only ``count`` channels. The others are zero."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        registers = [_load_first(builder, args[1], args[2], i) for i in range(len(like))]
        return cgutils.pack_array(builder, registers)

    return like(like, types.intp, types.intp), lower


@intrinsic
def store_first(typing: Any, row: Any, address: Any, count: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, register in enumerate(cgutils.unpack_tuple(builder, args[0])):
            place = _masked(builder, args[1], args[2], i)
            call_llvm(builder, "masked.store.v16f32.p0", ir.VoidType(), register, *place)

    return types.none(row, types.intp, types.intp), lower


@intrinsic
def number_at(typing: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], FLOAT.as_pointer()))

    return types.float32(types.intp), lower


@intrinsic
def add_times(typing: Any, total: Any, row: Any, number: Any, pairs: Any) -> Any:
    """``total + row * number``. Unless ``pairs`` is ``None``, both products of each pair add."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        add, factor = _add_product, repeated(builder, args[2], LANES)
        if pairs != types.none:  # Numba can be told to compile for less than the CPU has.
            is_native = "+avx512bf16" in context.codegen().magic_tuple()[2]
            add = _add_pair_products if is_native else _add_pair_products_in_turn
        return _each(builder, lambda total, row: add(builder, total, row, factor), *args[:2])

    return total(total, row, types.float32, pairs), lower


@intrinsic
def paired(typing: Any, low: Any, high: Any) -> Any:
    """Rounds two rows to bfloat16, and joins them channel by channel."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def rounded(register: Any) -> Any:
            is_nan = builder.fcmp_unordered("uno", register, register)  # Adding could wrap it to 0.
            bits = builder.add(builder.bitcast(register, WORDS), WORDS(ROUNDING))
            return builder.select(is_nan, WORDS(HIGH_HALF), bits)

        def join(*registers: Any) -> Any:
            a, b = map(rounded, registers)
            both = builder.or_(builder.lshr(a, WORDS(16)), builder.and_(b, WORDS(HIGH_HALF)))
            return builder.bitcast(both, REGISTER)

        return _each(builder, join, *args)

    return low(low, high), lower


@intrinsic
def transpose(
    typing: Any, source: Any, step: Any, rows: Any, columns: Any, target: Any, target_step: Any
) -> Any:
    """Reads up to 16 by 16 numbers, and writes 16 by 16. A step is the bytes from row to row."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, down, num_rows, num_columns, target_start, target_down = args
        index, lines = [start.type(i) for i in range(LANES)], []
        for i in index:
            row = builder.select(builder.icmp_signed("<", i, num_rows), i, index[0])
            address = builder.add(start, builder.mul(row, down))
            lines.append(_load_first(builder, address, num_columns, 0))
        zipped = [i // 2 + LANES * (i % 2) for i in range(2 * LANES)]
        for _ in range(4):  # Four perfect shuffles of 256 numbers exchange rows and columns.
            lines = [
                builder.shuffle_vector(first, second, WORDS(half))
                for first, second in zip(lines[: LANES // 2], lines[LANES // 2 :], strict=True)
                for half in (zipped[:LANES], zipped[LANES:])
            ]
        for i, line in zip(index, lines, strict=True):
            address = builder.add(target_start, builder.mul(i, target_down))
            builder.store(line, _pointer(builder, address, 0), align=4)

    return types.none(*[types.intp] * 6), lower


@intrinsic
def fetch(typing: Any, address: Any) -> Any:
    """Asks for the cache line of an address, which need not be valid."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        build_prefetch(builder, builder.inttoptr(args[0], cgutils.voidptr_t))

    return types.none(types.intp), lower


@intrinsic
def next_ticket(typing: Any, counter: Any) -> Any:
    """Adds one to ``counter[0]`` and returns its old value, which no other thread gets."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), lower


def _each(builder: Any, function: Callable[..., Any], *rows: Any) -> Any:
    registers = (cgutils.unpack_tuple(builder, row) for row in rows)
    return cgutils.pack_array(builder, list(map(function, *registers)))


def _pointer(builder: Any, address: Any, register: int) -> Any:
    address = builder.add(address, address.type(register * LANES * BYTES))
    return builder.inttoptr(address, REGISTER.as_pointer())


def _masked(builder: Any, address: Any, count: Any, register: int) -> tuple[Any, Any, Any]:
    """The pointer, alignment and mask of one register among a row's first ``count`` channels."""
    channels = WORDS([register * LANES + i for i in range(LANES)])
    mask = builder.icmp_signed("<", channels, repeated(builder, builder.trunc(count, INT), LANES))
    return _pointer(builder, address, register), INT(BYTES), mask


def _load_first(builder: Any, address: Any, count: Any, register: int) -> Any:
    place = _masked(builder, address, count, register)
    return call_llvm(builder, "masked.load.v16f32.p0", REGISTER, *place, REGISTER(0.0))


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return call_llvm(builder, "fmuladd.v16f32", REGISTER, a, b, total)


def _add_pair_products(builder: Any, total: Any, a: Any, b: Any) -> Any:
    words = (builder.bitcast(register, WORDS) for register in (a, b))
    return call_llvm(builder, "x86.avx512bf16.dpbf16ps.512", REGISTER, total, *words)


def _add_pair_products_in_turn(builder: Any, total: Any, a: Any, b: Any) -> Any:
    for take, operand in (builder.and_, HIGH_HALF), (builder.shl, 16):
        halves = (take(builder.bitcast(register, WORDS), WORDS(operand)) for register in (a, b))
        total = _add_product(builder, total, *(builder.bitcast(h, REGISTER) for h in halves))
    return total
