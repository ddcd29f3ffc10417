"""Elementwise functions. Binary ones broadcast, promote, and take Python numbers."""

import math
from collections.abc import Callable
from typing import TypeVar

from ferrule import _core
from ferrule._array.arguments import Number, checked_array
from ferrule._array.creation import empty_like, full, full_like, zeros_like
from ferrule._base.dtypes import bool_, is_complex, is_floating, is_integer, to_numpy_dtype
from ferrule._base.errors import DTypeError
from ferrule._base.lazy_numpy import np
from ferrule._core import Array, ops

Operand = Array | Number
Unary = Callable[[Array], Array]
Binary = Callable[[Operand, Operand], Array]
_Function = TypeVar("_Function", Unary, Binary)


def _with_name_and_doc(function: _Function, name: str, doc: str) -> _Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, doc: str) -> Unary:
    op: _core.Op = getattr(ops, name)

    def function(x: Array, /) -> Array:
        return op(x)

    return _with_name_and_doc(function, name, doc)


def _binary(name: str, doc: str) -> Binary:
    op: _core.Op = getattr(ops, name)

    def function(x1: Operand, x2: Operand, /) -> Array:
        return op(x1, x2)

    return _with_name_and_doc(function, name, doc)


def _rounding(name: str, doc: str) -> Unary:
    op: _core.Op = getattr(ops, name)

    def function(x: Array, /) -> Array:
        if not is_floating(checked_array(name, x).dtype):
            return _core.contiguous_copy(x)
        result = empty_like(x)
        if is_complex(x.dtype) and name == "round":
            op(real(x), out=real(result))
            op(imag(x), out=imag(result))
        else:
            op(x, out=result)
        return result

    return _with_name_and_doc(function, name, doc)


def _logical(name: str, op: _core.Op, doc: str) -> Binary:
    def function(x1: Operand, x2: Operand, /) -> Array:
        return op(*[_checked_bool(name, x) for x in _core.as_arrays(name, x1, x2)])

    return _with_name_and_doc(function, name, doc)


def _checked_bool(caller: str, x: Array) -> Array:
    if checked_array(caller, x).dtype is not bool_:
        raise DTypeError(f"{caller}: takes bool arrays, not {x.dtype}")
    return x


add = _binary("add", "x1 + x2")
subtract = _binary("subtract", "x1 - x2")
multiply = _binary("multiply", "x1 * x2")
floor_divide = _binary("floor_divide", "x1 // x2. An integer divided by 0 gives 0.")
remainder = _binary("remainder", "x1 % x2, with the sign of x2.")
maximum = _binary("maximum", "The larger one, or NaN if either is NaN.")
minimum = _binary("minimum", "The smaller one, or NaN if either is NaN.")
copysign = _binary("copysign", "The magnitude of x1 with the sign of x2.")
nextafter = _binary("nextafter", "The float next to x1, in the direction of x2.")
hypot = _binary("hypot", "sqrt(x1**2 + x2**2), without overflow on the way.")
logaddexp = _binary("logaddexp", "log(exp(x1) + exp(x2)), without overflow on the way.")
atan2 = _binary("atan2", "The angle of the point (x2, x1).")
equal = _binary("equal", "x1 == x2")
not_equal = _binary("not_equal", "x1 != x2")
less = _binary("less", "x1 < x2")
less_equal = _binary("less_equal", "x1 <= x2")
bitwise_and = _binary("bitwise_and", "x1 & x2")
bitwise_or = _binary("bitwise_or", "x1 | x2")
bitwise_xor = _binary("bitwise_xor", "x1 ^ x2")
bitwise_left_shift = _binary("bitwise_left_shift", "x1 << x2")
bitwise_right_shift = _binary("bitwise_right_shift", "x1 >> x2")

negative = _unary("negative", "-x")
abs = _unary("abs", "The magnitude.")
sign = _unary("sign", "x / abs(x), or 0 where x is 0.")
signbit = _unary("signbit", "Whether the sign bit is set, as it is in -0.0.")
bitwise_invert = _unary("bitwise_invert", "~x")
exp = _unary("exp", "e ** x")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
sqrt = _unary("sqrt", "The square root.")
sin = _unary("sin", "The sine of radians.")
cos = _unary("cos", "The cosine of radians.")
tan = _unary("tan", "The tangent of radians.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")

floor = _rounding("floor", "Round down.")
ceil = _rounding("ceil", "Round up.")
trunc = _rounding("trunc", "Round towards 0.")
round = _rounding("round", "Round to the nearest whole number, and halves to an even one.")

logical_and = _logical("logical_and", ops.bitwise_and, "Whether both are true.")
logical_or = _logical("logical_or", ops.bitwise_or, "Whether either is true.")
logical_xor = _logical("logical_xor", ops.bitwise_xor, "Whether just one is true.")


def logical_not(x: Array, /) -> Array:
    """Whether it is false."""
    return ~_checked_bool("logical_not", x)


def divide(x1: Operand, x2: Operand, /) -> Array:
    """x1 / x2. Integers become the device's default float."""
    return _core.true_divide(x1, x2)


def pow(x1: Operand, x2: Operand, /) -> Array:
    """x1 ** x2. For real floats, the numbers -1, 1, 2 and 3 as x2 give a quotient or a product."""
    return _core.power(x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Array:
    """x1 > x2"""
    return ops.less(x2, x1)


def greater_equal(x1: Operand, x2: Operand, /) -> Array:
    """x1 >= x2"""
    return ops.less_equal(x2, x1)


def positive(x: Array, /) -> Array:
    """+x, which is a copy."""
    return _core.contiguous_copy(checked_array("positive", x))


def square(x: Array, /) -> Array:
    """x * x"""
    return checked_array("square", x) * x


def reciprocal(x: Array, /) -> Array:
    """1 / x"""
    return 1 / checked_array("reciprocal", x)


def real(x: Array, /) -> Array:
    """The real parts, as a view."""
    return _core.complex_part(x, False) if is_complex(checked_array("real", x).dtype) else x


def imag(x: Array, /) -> Array:
    """The imaginary parts, as a view if x is complex."""
    checked_array("imag", x)
    return _core.complex_part(x, True) if is_complex(x.dtype) else zeros_like(x)


def conj(x: Array, /) -> Array:
    """The complex conjugate."""
    return ops.conj(x) if is_complex(checked_array("conj", x).dtype) else positive(x)


def isnan(x: Array, /) -> Array:
    """Whether it, or either part of it, is NaN."""
    return checked_array("isnan", x) != x


def isinf(x: Array, /) -> Array:
    """Whether it, or either part of it, is infinite."""
    if is_complex(checked_array("isinf", x).dtype):
        return isinf(real(x)) | isinf(imag(x))
    return ops.abs(x) == math.inf if is_floating(x.dtype) else zeros_like(x, dtype=bool_)


def isfinite(x: Array, /) -> Array:
    """Whether it is neither NaN nor infinite."""
    if is_complex(checked_array("isfinite", x).dtype):
        return isfinite(real(x)) & isfinite(imag(x))
    return ops.abs(x) < math.inf if is_floating(x.dtype) else full_like(x, True, dtype=bool_)


def where(condition: Array, x1: Operand, x2: Operand, /) -> Array:
    """Take from x1 where the condition is true, and from x2 elsewhere."""
    checked_array("where", condition)
    if not isinstance(x1, Array) and not isinstance(x2, Array):
        x1 = full((), x1, device=condition.device)
    return ops.where(condition, *_core.as_arrays("where", x1, x2))


def clip(x: Array, /, min: Operand | None = None, max: Operand | None = None) -> Array:
    """Limit x to a range. The result has the dtype of x, and is NaN if any of the three is."""
    result = checked_array("clip", x)
    if is_integer(x.dtype):
        # A bound beyond the dtype's own range limits nothing.
        limits = np.iinfo(to_numpy_dtype(x.dtype))
        min = None if isinstance(min, int) and min < limits.min else min
        max = None if isinstance(max, int) and max > limits.max else max
    if min is not None:
        result = ops.maximum(result, min)
    if max is not None:
        result = ops.minimum(result, max)
    if is_floating(result.dtype) and not is_floating(x.dtype):
        raise DTypeError(f"clip: an array of {x.dtype} cannot have float bounds")
    if is_integer(x.dtype) and result.dtype is not x.dtype:
        result = clip(result, limits.min, limits.max)  # A wider bound must not wrap.
    return positive(x) if result is x else _core.cast(result, x.dtype)
