"""Elementwise ops from primitives, with infinities, NaN and signed zeros kept right.

No primitive exposes the sign of a NaN or the bits of a float, so signbit, copysign and nextafter
have no decomposition. Nor have floor_divide and remainder of floats, which need an exact fmod.
"""

import math
from collections.abc import Callable

from ferrule import _core
from ferrule._array.elementwise import clip, isnan, where
from ferrule._array.inspection import finfo
from ferrule._array.powers import ldexp, max_exponent
from ferrule._base.dtypes import bool_, is_floating, is_unsigned
from ferrule._core import Array, ops
from ferrule._decompositions.registry import decomposition

# Past these, the smaller term of a formula is below the precision of float64.
_EXP_DOMINATES = 20.0
_SQUARE_DOMINATES = 1e9
_GELU_VANISHES = -8.5


def _odd_extension(x: Array, of_magnitude: Callable[[Array], Array]) -> Array:
    """Extend a function of positive numbers so that f(-x) = -f(x)."""
    result = of_magnitude(ops.abs(x))
    return where(x < 0, -result, where(x == 0, x, result))


@decomposition(takes_complex=True)
def not_equal(a: Array, b: Array) -> Array:
    return ~(a == b)


@decomposition
def less_equal(a: Array, b: Array) -> Array:
    return (a < b) | (a == b)


@decomposition
def minimum(a: Array, b: Array) -> Array:
    return where((a < b) | isnan(a), a, b)


@decomposition
def negative(x: Array) -> Array:
    return x * -1 if is_floating(x.dtype) else 0 - x


@decomposition
def abs(x: Array) -> Array:
    return where(x < 0, -x, x + 0)  # Adding 0 turns -0.0 into 0.0.


@decomposition
def sign(x: Array) -> Array:
    positive_or_zero = where(x > 0, 1, x)
    return positive_or_zero if is_unsigned(x.dtype) else where(x < 0, -1, positive_or_zero)


@decomposition
def floor_divide(a: Array, b: Array) -> Array | None:
    if is_floating(a.dtype):
        return None
    truncated = ops.divide(a, b)
    rounded_up = (truncated * b != a) & ((a < 0) != (b < 0)) & (b != 0)
    return truncated - _core.cast(rounded_up, a.dtype)


@decomposition
def remainder(a: Array, b: Array) -> Array | None:
    return None if is_floating(a.dtype) else where(b == 0, 0, a - a // b * b)


@decomposition
def bitwise_invert(x: Array) -> Array:
    if x.dtype is bool_:
        return ops.equal(x, False)
    return (256**x.dtype.itemsize - 1 if is_unsigned(x.dtype) else -1) - x


@decomposition
def bitwise_xor(a: Array, b: Array) -> Array:
    return a != b if a.dtype is bool_ else (a | b) - (a & b)


@decomposition
def bitwise_left_shift(a: Array, b: Array) -> Array:
    return a * 2**b


@decomposition
def bitwise_right_shift(a: Array, b: Array) -> Array:
    divisor = 2**b  # Not positive if b is negative, or shifts out all but the sign.
    return where(divisor > 0, a // divisor, -_core.cast(a < 0, a.dtype))


@decomposition
def ceil(x: Array) -> Array:
    return -ops.floor(-x)


@decomposition
def trunc(x: Array) -> Array:
    return _odd_extension(x, ops.floor)


@decomposition
def round(x: Array) -> Array:
    def round_magnitude(magnitude: Array) -> Array:
        whole = ops.floor(magnitude)
        fraction = magnitude - whole
        is_odd = ops.floor(whole * 0.5) * 2 < whole
        return where((fraction > 0.5) | ((fraction == 0.5) & is_odd), whole + 1, whole)

    return _odd_extension(x, round_magnitude)


def _nearest_exponent(x: Array, base: int, limit: int) -> Array:
    """The exponent of the power of the base that is nearest to x, or nearly so."""
    return clip(ops.floor(ops.log(x) / math.log(base) + 0.5), -limit, limit)


@decomposition
def log2(x: Array) -> Array:
    """It is exact at each power of two, since log(1) is 0 in every plugin."""
    exponent = _nearest_exponent(x, 2, 2 * max_exponent(x))
    return exponent + ops.log(ldexp(x, -exponent)) / math.log(2)


@decomposition
def log10(x: Array) -> Array:
    """It is whole at each power of ten that is a normal number.

    Rounding makes a small power exact. The error of a large one rounds away beside its exponent.
    """
    exponent = _nearest_exponent(x, 10, int(math.log10(finfo(x).max)))
    power = ops.floor(10 ** ops.abs(exponent) + 0.5)
    return exponent + ops.log(where(exponent < 0, x * power, x / power)) / math.log(10)


@decomposition
def hypot(a: Array, b: Array) -> Array:
    a, b = ops.abs(a), ops.abs(b)
    larger = ops.maximum(a, b)
    ratio = ops.minimum(a, b) / larger
    length = where(larger == 0, 0, larger * ops.sqrt(1 + ratio * ratio))
    return where((a == math.inf) | (b == math.inf), math.inf, length)


@decomposition
def logaddexp(a: Array, b: Array) -> Array:
    distance = where(a == b, 0, ops.abs(a - b))  # Equal infinities have no difference.
    return ops.maximum(a, b) + ops.log1p(ops.exp(-distance))


@decomposition
def tan(x: Array) -> Array:
    return ops.sin(x) / ops.cos(x)


@decomposition
def asin(x: Array) -> Array:
    return ops.atan2(x, ops.sqrt((1 - x) * (1 + x)))


@decomposition
def acos(x: Array) -> Array:
    return ops.atan2(ops.sqrt((1 - x) * (1 + x)), x)


@decomposition
def atan(x: Array) -> Array:
    return ops.atan2(x, 1)


def _half_exp(x: Array) -> Array:
    """exp(x) / 2, which stays finite for a little longer than exp(x) does."""
    root = ops.exp(x * 0.5)
    return root * 0.5 * root


@decomposition
def sinh(x: Array) -> Array:
    def of_magnitude(a: Array) -> Array:
        expm1 = ops.expm1(a)
        return where(a > _EXP_DOMINATES, _half_exp(a), (expm1 + expm1 / (expm1 + 1)) * 0.5)

    return _odd_extension(x, of_magnitude)


@decomposition
def cosh(x: Array) -> Array:
    a = ops.abs(x)
    exp = ops.exp(a)
    return where(a > _EXP_DOMINATES, _half_exp(a), (exp + 1 / exp) * 0.5)


@decomposition
def asinh(x: Array) -> Array:
    def of_magnitude(a: Array) -> Array:
        direct = ops.log1p(a + a * a / (1 + ops.sqrt(1 + a * a)))
        return where(a > _SQUARE_DOMINATES, ops.log(a) + math.log(2), direct)

    return _odd_extension(x, of_magnitude)


@decomposition
def acosh(x: Array) -> Array:
    excess = x - 1
    direct = ops.log1p(excess + ops.sqrt(excess) * ops.sqrt(x + 1))
    return where(x > _SQUARE_DOMINATES, ops.log(x) + math.log(2), direct)


@decomposition
def atanh(x: Array) -> Array:
    return _odd_extension(x, lambda a: ops.log1p(2 * a / (1 - a)) * 0.5)


@decomposition
def relu(x: Array) -> Array:
    return ops.maximum(x, 0)


@decomposition
def sigmoid(x: Array) -> Array:
    exp = ops.exp(-ops.abs(x))
    return where(x < 0, exp, 1) / (1 + exp)


@decomposition
def gelu(x: Array) -> Array:
    """A plugin's erf need not reach -1 exactly, and x would magnify what is left."""
    return x * 0.5 * where(x < _GELU_VANISHES, 0, 1 + ops.erf(x * math.sqrt(0.5)))


@decomposition
def gelu_tanh(x: Array) -> Array:
    """(1 + tanh(y)) / 2 is sigmoid(2 y), which does not cancel where y is very negative."""
    return x * ops.sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))


@decomposition
def silu(x: Array) -> Array:
    return x * ops.sigmoid(x)
