"""Cumulative sums and products, and `prod`, in log2(length) passes over the array.

Reassociating floats would go wrong where a sequential loop does not: a partial product can
overflow, and a cumulative sum of positive terms can decrease. So each float is held as a pair: a
sum with its rounding error, or a mantissa with its exponent.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ferrule import _core
from ferrule._array.creation import zeros_like
from ferrule._array.elementwise import clip, isfinite, where
from ferrule._array.manipulation import concat, slice_axis
from ferrule._array.powers import ldexp, max_exponent, power_of_two
from ferrule._base.dtypes import int64, is_floating
from ferrule._core import Array, ops
from ferrule._decompositions.registry import decomposition

Parts = tuple[Array, ...]


class _Arithmetic(NamedTuple):
    """How to split a value into parts, combine two split values, and join the parts again."""

    split: Callable[[Array], Parts]
    combine: Callable[[Parts, Parts], Parts]
    join: Callable[..., Array]


def _plain(op: _core.Op) -> _Arithmetic:
    return _Arithmetic(lambda x: (x,), lambda a, b: (op(*a, *b),), lambda x: x)


def _add_with_error(a: Parts, b: Parts) -> Parts:
    """Knuth's two-sum finds exactly what the addition rounded away."""
    total = a[0] + b[0]
    from_b = total - a[0]
    return total, (a[0] - (total - from_b)) + (b[0] - from_b) + (a[1] + b[1])


def _add_error_back(total: Array, error: Array) -> Array:
    return where(isfinite(error) & (error != 0), total + error, total)


def _frexp(x: Array) -> Parts:
    limit = max_exponent(x)
    estimate = ops.floor(ops.log(ops.abs(x)) / math.log(2))
    exponent = where(isfinite(estimate), clip(estimate, -limit, limit), 0)
    return x / power_of_two(exponent), _core.cast(exponent, int64)


def _multiply_split(a: Parts, b: Parts) -> Parts:
    mantissa, exponent = _frexp(a[0] * b[0])
    return mantissa, exponent + a[1] + b[1]


def _ldexp(mantissa: Array, exponent: Array) -> Array:
    return ldexp(mantissa, _core.cast(exponent, mantissa.dtype))


_FLOAT_SUM = _Arithmetic(lambda x: (x, zeros_like(x)), _add_with_error, _add_error_back)
_FLOAT_PRODUCT = _Arithmetic(_frexp, _multiply_split, _ldexp)


def _sliced(parts: Parts, axis: int, start: int | None, stop: int | None) -> Parts:
    return tuple(slice_axis(part, axis, slice(start, stop)) for part in parts)


def _concatenated(first: Parts, second: Parts, axis: int) -> Parts:
    return tuple(concat(pair, axis=axis) for pair in zip(first, second, strict=True))


def _scan(arithmetic: _Arithmetic, x: Array, axis: int) -> Array:
    """A Hillis-Steele scan: each pass doubles the number of elements that every total covers."""
    parts, covered = arithmetic.split(x), 1
    while covered < x.shape[axis]:
        earlier, later = _sliced(parts, axis, None, -covered), _sliced(parts, axis, covered, None)
        parts = _concatenated(
            _sliced(parts, axis, None, covered), arithmetic.combine(earlier, later), axis
        )
        covered *= 2
    return arithmetic.join(*parts)


@decomposition
def cumulative_sum(x: Array, *, axis: int) -> Array:
    return _scan(_FLOAT_SUM if is_floating(x.dtype) else _plain(ops.add), x, axis)


@decomposition
def cumulative_prod(x: Array, *, axis: int) -> Array:
    return _scan(_FLOAT_PRODUCT if is_floating(x.dtype) else _plain(ops.multiply), x, axis)


@decomposition
def prod(x: Array, *, axes: int) -> Array:
    """A tree reduction: each pass multiplies one half of an axis into the other."""
    arithmetic = _FLOAT_PRODUCT if is_floating(x.dtype) else _plain(ops.multiply)
    parts = arithmetic.split(x)
    for axis in range(x.ndim):
        while axes >> axis & 1 and (half := parts[0].shape[axis] // 2):
            halves = _sliced(parts, axis, 0, half), _sliced(parts, axis, half, 2 * half)
            parts = _concatenated(
                arithmetic.combine(*halves), _sliced(parts, axis, 2 * half, None), axis
            )
    return arithmetic.join(*parts)
