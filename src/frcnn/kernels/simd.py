"""A Numba type for LANES float32 values that stay in the processor's vector registers.

Numba vectorises a loop by itself, but keeps no row of sums in registers across another loop.
Vectors add, subtract and multiply, with each other or with numbers, and take `max` and `min`.
Arrays hold float32, or bfloat16 as in `bfloat16`. No index is checked.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from frcnn.jit import jit

LANES = 16
ROW = 8 if "+avx512f" in get_host_cpu_features() else 6
"""Enough sums to keep the multipliers busy. Without AVX-512, more would not fit in registers."""

_FLOATS, _BITS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32)))
_HALVES = ir.VectorType(ir.IntType(16), LANES)


class _Vector(types.Type):
    pass


_VECTOR = _Vector("vector")
register_model(_Vector)(partial(models.PrimitiveModel, be_type=_FLOATS))


@jit(inline="always")
def runs(channels: int) -> int:
    """How many vectors cover `channels`."""
    return (channels + LANES - 1) // LANES


@jit(inline="always")
def run_start(run: int, channels: int) -> int:
    """A vector's first channel. The last one overlaps its neighbour, so that it is full too."""
    return min(run * LANES, channels - LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    (array_type, index_type, *_), (array, index, *_) = signature.args, arguments
    pairs = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    indices = [context.cast(builder, *pair, types.intp) for pair in pairs]
    array = context.make_array(array_type)(context, builder, array)
    first = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(first, kind.as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _VECTOR:
        return value
    number = context.cast(builder, value, kind, types.float32)
    one = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, _BITS(0))


@intrinsic
def read(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at the tuple `index` and runs along the last axis."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = partial(_address, context, builder, signature, arguments)
        if array.dtype == types.float32:
            return builder.load(address(_FLOATS), align=4)
        bits = builder.zext(builder.load(address(_HALVES), align=2), _BITS)
        return builder.bitcast(builder.shl(bits, _BITS(16)), _FLOATS)

    return _VECTOR(array, index), build


@intrinsic
def write(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Put a vector, or a number in every lane, where `read` would find it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = partial(_address, context, builder, signature, arguments)
        floats = _as_vector(context, builder, arguments[2], value)
        if array.dtype == types.float32:
            builder.store(floats, address(_FLOATS), align=4)
            return
        bits = builder.bitcast(floats, _BITS)
        odd = builder.and_(builder.lshr(bits, _BITS(16)), _BITS(1))  # ties go to the even neighbour
        rounded = builder.lshr(builder.add(bits, builder.add(odd, _BITS(0x7FFF))), _BITS(16))
        builder.store(builder.trunc(rounded, _HALVES), address(_HALVES), align=2)

    return types.none(array, index, value), build


@intrinsic
def registers(typing: Any, value: Any) -> Any:
    """ROW vectors that start as `value`. Loops over them unroll, so they never reach memory."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = cgutils.alloca_once(builder, _FLOATS, ROW)
        for index in range(ROW):
            place = cgutils.gep(builder, row, index)
            builder.store(_as_vector(context, builder, arguments[0], value), place)
        return row

    return types.CPointer(_VECTOR)(value), build


def _define(function: Callable[..., Any], instruction: Callable[[Any, Any, Any], Any]) -> None:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return instruction(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    apply = intrinsic(lambda typing, a, b: (_VECTOR(a, b), build))
    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if _VECTOR in (a, b) else None)


for _name in ("add", "sub", "mul"):
    for _function in (_name, f"i{_name}"):
        _instruction = getattr(ir.IRBuilder, f"f{_name}")
        _define(getattr(operator, _function), partial(_instruction, flags=["contract"]))
# A NaN in the first argument is kept.
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
