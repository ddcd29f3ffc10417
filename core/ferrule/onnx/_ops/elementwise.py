"""Arithmetic, logic and casts."""

import functools
import math
from collections.abc import Callable
from typing import Literal

from ferrule import _core
from ferrule._array import elementwise
from ferrule._array.creation import zeros_like
from ferrule._array.powers import truncated_power
from ferrule._base.dtypes import bool_, float32, int64, is_floating, working_dtype
from ferrule._core import Array, ops
from ferrule.onnx._ops.common import as_scalar, check_broadcast, in_float32, upcast_if_supported
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPES

_UNARY: dict[str, Callable[[Array], Array]] = {
    "Abs": ops.abs,
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "BitwiseNot": ops.bitwise_invert,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "IsNaN": elementwise.isnan,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Neg": ops.negative,
    "Not": ops.bitwise_invert,
    "Reciprocal": elementwise.reciprocal,
    "Relu": ops.relu,
    "Round": ops.round,
    "Sigmoid": ops.sigmoid,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Sqrt": ops.sqrt,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
}

# Max and Min take any number of inputs, and the others two.
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "Add": ops.add,
    "And": ops.bitwise_and,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Div": ops.divide,
    "Equal": ops.equal,
    "Greater": elementwise.greater,
    "GreaterOrEqual": elementwise.greater_equal,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Max": ops.maximum,
    "Min": ops.minimum,
    "Mul": ops.multiply,
    "Or": ops.bitwise_or,
    "Sub": ops.subtract,
    "Xor": ops.bitwise_xor,
}


def _apply_unary(op: Callable[[Array], Array], x: Array, /) -> Array:
    return op(x)


def _apply_binary(op: Callable[[Array, Array], Array], /, *arrays: Array) -> Array:
    check_broadcast(*arrays)
    return functools.reduce(op, arrays)


# The others compute in float32. IsNaN is like IsInf, which must see a value overflow its dtype.
_PRECISIONS = dict.fromkeys(["Abs", "Max", "Min", "Neg", "Relu"], "follow") | {"IsNaN": "declared"}

for _name, _unary in _UNARY.items():
    converter(_name, precision=_PRECISIONS.get(_name, "float32"))(
        functools.partial(_apply_unary, _unary)
    )
for _name, _binary in _BINARY.items():
    converter(_name, precision=_PRECISIONS.get(_name, "float32"))(
        functools.partial(_apply_binary, _binary)
    )


@converter("Sum", precision="float32")
def sum_of(*arrays: Array) -> Array:
    terms = [upcast_if_supported(x) for x in arrays] if len(arrays) > 2 else arrays
    return _core.cast(_apply_binary(ops.add, *terms), arrays[0].dtype)


@converter("Mean", precision="float32")
@in_float32
def mean(*arrays: Array) -> Array:
    return _apply_binary(ops.add, *arrays) / len(arrays)


@converter("Erf", precision="float32")
def erf(x: Array) -> Array:
    """For integers it truncates the erf in float64, which rounds to 1 from 6 on."""
    if is_floating(x.dtype):
        return ops.erf(x)
    floats = _core.cast(x, float32)
    return _core.cast(ops.where(ops.abs(floats) < 6, zeros_like(floats), ops.sign(floats)), x.dtype)


@converter("Pow", precision="float32")
def power(base: Array, exponent: Array) -> Array:
    """The two dtypes may differ, and the result has that of the base."""
    if base.dtype is exponent.dtype:
        return _apply_binary(ops.pow, base, exponent)
    if is_floating(exponent.dtype) and not is_floating(base.dtype):
        return _apply_binary(truncated_power, base, exponent)
    dtype = working_dtype(base.dtype) if is_floating(base.dtype) else int64
    result = _apply_binary(ops.pow, _core.cast(base, dtype), _core.cast(exponent, dtype))
    return _core.cast(result, base.dtype)


@converter("Mod", precision="float32")
def modulo(a: Array, b: Array, *, fmod: Literal[0, 1] = 0) -> Array:
    if not fmod:
        return _apply_binary(ops.remainder, a, b)
    if is_floating(a.dtype):
        return ops.copysign(_apply_binary(ops.remainder, ops.abs(a), ops.abs(b)), a)
    return a - _apply_binary(ops.divide, a, b) * b


@converter("BitShift")
def bit_shift(x: Array, count: Array, *, direction: Literal["LEFT", "RIGHT"]) -> Array:
    return _apply_binary(
        ops.bitwise_left_shift if direction == "LEFT" else ops.bitwise_right_shift, x, count
    )


@converter("Where", precision="follow")
def where(condition: Array, a: Array, b: Array) -> Array:
    check_broadcast(condition, a, b)
    return ops.where(condition, a, b)


@converter("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    if detect_negative and detect_positive:
        return elementwise.isinf(x)
    if detect_negative or detect_positive:
        return x == (math.inf if detect_positive else -math.inf)
    return zeros_like(x, dtype=bool_)


@converter("Clip", precision="follow")
def clip(x: Array, min: Array | float | None = None, max: Array | float | None = None) -> Array:
    for bound, limit in ((min, ops.maximum), (max, ops.minimum)):
        if bound is not None:
            x = limit(x, as_scalar("a bound", bound) if isinstance(bound, Array) else bound)
    return x


@converter("Cast", precision="float32")
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """`saturate` and `round_mode` concern only 8-bit floats, which are refused at load."""
    return _core.cast(x, DTYPES[to])


@converter("CastLike")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return _core.cast(x, like.dtype)


@converter("ai.onnx.ml.Binarizer", precision="float32")
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    return _core.cast(x > threshold, x.dtype)
