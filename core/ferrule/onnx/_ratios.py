"""Floats that are computed from symbolic sizes, such as `0.5 * length`, as ratios of integers."""

import math
from typing import NamedTuple

import numpy as np

from ferrule._base.dtypes import float32
from ferrule._base.sizes import is_symbolic
from ferrule._core import DType

_FLOAT32_BITS, _FLOAT64_BITS = 24, 53  # Of the significand.


class Ratio(NamedTuple):
    """The float that is nearest to a quotient. The denominator is positive."""

    numerator: int
    denominator: int

    @classmethod
    def of(cls, number: "float | Ratio") -> "Ratio":
        if isinstance(number, float):
            return cls(*number.as_integer_ratio())
        return number if isinstance(number, Ratio) else cls(number, 1)

    def is_exact(self, dtype: DType) -> bool:
        """True only if nothing is rounded, so that further arithmetic may use the quotient."""
        return self._is_dyadic() and _is_within(self.numerator, _bits(dtype))

    def fits_float64(self) -> bool:
        """Whether both parts do, so that one division gives the float."""
        return _is_within(self.numerator, _FLOAT64_BITS) and self.denominator < 2**_FLOAT64_BITS

    def _is_dyadic(self) -> bool:
        return not is_symbolic(self.denominator) and int(self.denominator).bit_count() == 1

    def floor(self, dtype: DType) -> int:
        """Of the float32 or float64, which rounding may have carried up to an integer."""
        numerator, denominator, bits = *self, _bits(dtype)
        if _is_within(numerator, bits):  # Then a fraction is too far from every integer.
            return numerator // denominator
        if not self._is_dyadic() or abs(numerator) >= denominator * 2 ** (bits - 1):
            return math.floor(self.value(dtype))
        half_step = 1  # Half the distance between floats, which is the same up to a power of two.
        while abs(numerator) >= half_step * 2 ** (bits + 1):
            half_step *= 2
        return (numerator + half_step) // denominator

    def ceil(self, dtype: DType) -> int:
        return -Ratio(-self.numerator, self.denominator).floor(dtype)

    def truncated(self, dtype: DType) -> int:
        return self.ceil(dtype) if self.numerator < 0 else self.floor(dtype)

    def value(self, dtype: DType) -> float:
        """It specializes both parts."""
        quotient = self.numerator / self.denominator
        return float(np.float32(quotient)) if dtype is float32 else quotient


def _bits(dtype: DType) -> int:
    return _FLOAT32_BITS if dtype is float32 else _FLOAT64_BITS


def _is_within(number: int, bits: int) -> bool:
    return bool(-(2**bits) < number < 2**bits)


def add(a: Ratio, b: Ratio) -> Ratio:
    """The denominators are powers of two."""
    common = max(a.denominator, b.denominator)
    return Ratio(sum(x.numerator * (common // x.denominator) for x in (a, b)), common)


def subtract(a: Ratio, b: Ratio) -> Ratio:
    return add(a, Ratio(-b.numerator, b.denominator))


def multiply(a: Ratio, b: Ratio) -> Ratio:
    return Ratio(a.numerator * b.numerator, a.denominator * b.denominator)


def divide(a: Ratio, b: Ratio) -> Ratio:
    """`b` is not 0."""
    sign = -1 if b.numerator < 0 else 1
    return multiply(a, Ratio(sign * b.denominator, sign * b.numerator))
