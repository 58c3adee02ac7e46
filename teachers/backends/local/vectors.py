"""A vector of 64 floats for Numba's kernels, which LLVM keeps in the processor's registers.

Numba's own loops over a length that is known only at run time go through memory. An `index` here
counts the elements of a contiguous array of any shape, and is not checked. An array holds float32,
or the bits of bfloat16 as int16.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 64

_FLOATS, _WORDS, _HALVES = (
    ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32), ir.IntType(16))
)
_INT = ir.IntType(32)


def padded(size: int) -> int:
    """`size`, rounded up to whole vectors."""
    return -(-size // LANES) * LANES


class _Vector(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _Vector("vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels to call. `definition` gets a context and its arguments' types."""
    function: Callable[..., Any] = extending.intrinsic(definition)
    return function


def _typed(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """What Numba wants of an intrinsic. `emit` takes a builder and the arguments' values."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(arguments, values, strict=True)
        )
        return emit(builder, *unpacked)

    return result(*arguments), generate


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _at(builder: Any, data: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())


def _words(value: int) -> Any:
    return _WORDS([value] * LANES)


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(lanes))(lanes))


@_intrinsic
def splat(_: Any, value: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), value, _INT(0))
        return _shuffled(builder, first, [0] * LANES)

    return _typed(_VECTOR, (types.float32,), emit)


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def emit(builder: Any, data: Any, index: Any) -> Any:
        if array.dtype == types.float32:
            return builder.load(_at(builder, data, index, _FLOATS), align=4)
        halves = builder.load(_at(builder, data, index, _HALVES), align=2)
        return builder.bitcast(builder.shl(builder.zext(halves, _WORDS), _words(16)), _FLOATS)

    return _typed(_VECTOR, (array, types.intp), emit)


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(builder: Any, data: Any, index: Any, vector: Any) -> None:
        if array.dtype == types.int16:
            bits = builder.bitcast(vector, _WORDS)
            rounded = builder.lshr(builder.add(bits, _words(0x8000)), _words(16))
            is_nan = builder.fcmp_unordered("uno", vector, vector)
            vector = builder.trunc(builder.select(is_nan, _words(0x7FC0), rounded), _HALVES)
        builder.store(vector, _at(builder, data, index, vector.type), align=2)

    return _typed(types.void, (array, types.intp, _VECTOR), emit)


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Asks for an element's cache line to be brought into the second level."""

    def emit(builder: Any, data: Any, index: Any) -> None:
        address = _at(builder, data, index, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return _typed(types.void, (array, types.intp), emit)


def _multiply_add(builder: Any, *vectors: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *vectors)


@_intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    return _typed(_VECTOR, (_VECTOR,) * 3, _multiply_add)


@_intrinsic
def dot(_: Any, first: Any, second: Any) -> Any:
    def emit(builder: Any, first: Any, second: Any) -> Any:
        vector = builder.fmul(first, second)
        while half := vector.type.count // 2:
            parts = (_shuffled(builder, vector, [*range(at, at + half)]) for at in (0, half))
            vector = builder.fadd(*parts)
        return builder.extract_element(vector, _INT(0))

    return _typed(types.float32, (_VECTOR,) * 2, emit)


@_intrinsic
def hadamard(_: Any, vector: Any) -> Any:
    """The Walsh–Hadamard transform: a rotation, times √`LANES`."""

    def emit(builder: Any, vector: Any) -> Any:
        for step in (1 << bit for bit in range(LANES.bit_length() - 1)):
            signs = _FLOATS([-1.0 if lane & step else 1.0 for lane in range(LANES)])
            partners = _shuffled(builder, vector, [lane ^ step for lane in range(LANES)])
            vector = _multiply_add(builder, vector, signs, partners)
        return vector

    return _typed(_VECTOR, (_VECTOR,), emit)
