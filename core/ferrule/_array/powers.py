"""Powers and roots that must be exact, from primitives that need not be.

A plugin's float `pow` and `sqrt` may be wrong by 4 ULP, even where the true result is a float.
Its arithmetic is correctly rounded, and its integer `pow` is exact.
"""

import math

from ferrule import _core
from ferrule._array.elementwise import clip, where
from ferrule._array.inspection import finfo
from ferrule._base.dtypes import float64, int64
from ferrule._core import Array, ops
from ferrule._device import devices

# Rounding off this many bits of a mantissa removes an error of 4 ULP many times over.
_UNTRUSTED_BITS = 8

# No 64-bit integer but 0 and 1 has a whole root of a higher degree that is a power of two.
_HIGHEST_ROOT = 32


def max_exponent(x: Array) -> int:
    """The largest magnitude that `power_of_two` takes, in the dtype of x."""
    return -int(math.log2(finfo(x).smallest_normal)) - _UNTRUSTED_BITS


def power_of_two(exponent: Array) -> Array:
    """Exactly 2 ** exponent, for whole float32 or float64 exponents within `max_exponent`."""
    estimate = 2**exponent
    # Veltkamp's split rounds to fewer bits. Its product is exact here, so an FMA changes nothing.
    scaled = estimate * (1 << _UNTRUSTED_BITS) + estimate
    return scaled - (scaled - estimate)


def ldexp(x: Array | float, exponent: Array) -> Array:
    """x * 2 ** exponent, for whole float exponents, which it clips to twice `max_exponent`.

    It scales in two steps, which together take 1 past either end of the dtype's range.
    """
    limit = max_exponent(exponent)
    last = clip(exponent, -limit, limit)
    first = clip(exponent - last, -limit, limit)
    return x * power_of_two(first) * power_of_two(last)


def exp2(x: Array) -> Array:
    """2 ** x for float32 or float64, exact where x is whole."""
    if x.device is devices.host():  # The CPU's own pow is exact there.
        return 2**x
    return where(ops.floor(x) == x, ldexp(1.0, x), 2**x)


def floor_sqrt(x: Array) -> Array:
    """The square root of whole floats, rounded down."""
    nearest = ops.round(ops.sqrt(x))
    return where(nearest * nearest > x, nearest - 1, nearest)


def truncated_power(base: Array, exponent: Array) -> Array:
    """Integers to float powers, truncated to the dtype of the base, and exact where they are whole.

    A float is a fraction p / q whose q is a power of two. The result can be whole only if the base
    has a whole q-th root, and then it is a power of integers.
    """
    integers, floats = _core.cast(base, int64), _core.cast(base, float64)
    exponent = _core.cast(exponent, float64)
    estimate = floats**exponent
    estimate = where(ops.abs(floats) == 1, ops.round(estimate), estimate)

    scaled = exponent * _HIGHEST_ROOT
    numerator = _core.cast(where(ops.abs(scaled) < 2.0**62, scaled, 0), int64)
    bits = numerator | _HIGHEST_ROOT
    common_factor = bits & -bits
    p, q = ops.divide(numerator, common_factor), ops.divide(_HIGHEST_ROOT, common_factor)
    nearest_root = ops.round(ops.abs(floats) ** (1 / _core.cast(q, float64)))
    root = where(q == 1, integers, _core.cast(ops.minimum(nearest_root, 2.0**32), int64))
    exact = _core.cast(root**p, base.dtype)

    is_whole = (_core.cast(numerator, float64) == scaled) & (root**q == integers)
    # A power that has wrapped around is far from the estimate.
    fits = ops.abs(_core.cast(exact, float64) - estimate) < 1 + ops.abs(estimate) * 1e-9
    return where(is_whole & fits, exact, _core.cast(estimate, base.dtype))
