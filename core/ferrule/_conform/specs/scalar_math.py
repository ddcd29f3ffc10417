"""The elementwise oracles that NumPy lacks, or defines otherwise than the headers do."""

import numpy as np

from ferrule._conform.numerics import Expected, Values, is_inexact, widened


def divide(a: Values, b: Values) -> Values:
    if is_inexact(a.dtype):
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)  # NumPy too gives 0 where b is 0.


def floor_divide(a: Values, b: Values) -> Expected:
    if not is_inexact(a.dtype):
        return Expected(a // b)
    # A quotient too large for T to tell it from the next whole number takes two roundings.
    return Expected(np.where(np.isinf(a) | np.isinf(b), a / b, a // b), 2, signed_zeros=True)


def power(a: Values, b: Values) -> Expected:
    if a.dtype.kind == "c":
        # It is exp(b log a), so an error in the exponent is magnified by the exponent's size.
        return Expected(a**b, 4 + 4 * np.abs(b * np.log(a)))
    if is_inexact(a.dtype):
        return Expected(np.power(a, b), 4, signed_zeros=True)
    inverse = np.where((a == 1) | (a == -1), np.power(a, b & 1), 0)
    return Expected(np.where(b < 0, inverse, np.power(a, np.maximum(b, 0))))


def nextafter(a: Values, b: Values) -> Values:
    return widened(np.where(a == b, b, np.nextafter(a, b)))


def logaddexp(a: Values, b: Values) -> Expected:
    # It is max(a, b) plus a term of at most log 2, and the two may cancel.
    larger = np.maximum(a, b)
    term = np.log1p(np.exp(-np.abs(a - b)))
    return Expected(np.logaddexp(a, b), 4, atol=np.where(larger < 0, 2 * term, 0))


def erf(x: Values) -> Values:
    """Sum a series whose terms have one sign, in the precision of x. Past 7, erf is 1."""
    clipped = np.clip(x, -7, 7)
    ratio = 2 * clipped**2
    term = total = clipped
    for odd in range(3, 400, 2):
        term = term * ratio / odd
        total = total + term
        if not np.any(np.abs(term) > np.abs(total) * np.finfo(x.dtype).eps):
            break
    pi = 4 * np.arctan(x.dtype.type(1))
    series = np.clip(total * np.exp(-(clipped**2)) * 2 / np.sqrt(pi), -1, 1)
    return np.where(np.abs(x) >= 7, np.sign(x), series)


def relu(x: Values) -> Values:
    return np.asarray(np.maximum(x, 0))


def sigmoid(x: Values) -> Values:
    return np.asarray(1 / (1 + np.exp(-x)))


def gelu(x: Values) -> Values:
    return np.asarray(x * ((1 + erf(x / np.sqrt(x.dtype.type(2)))) / 2))


def gelu_with_tolerance(x: Values) -> Expected:
    # The header's formula is an erf and four roundings. It cancels for a negative x, where an error
    # in erf is scaled by x. At -infinity it gives NaN, and the limit is 0.
    return Expected(gelu(x), 8, atol=np.clip(-2 * x, 0, 16), unspecified=np.isneginf(x))


def gelu_tanh(x: Values) -> Expected:
    # The allowances are gelu's, with tanh in the place of erf.
    real = x.dtype.type
    inner = np.sqrt(1 / (2 * np.arctan(real(1)))) * (x + real(44715) / 10**6 * x**3)
    value = x * sigmoid(2 * inner)
    return Expected(value, 8, atol=np.clip(-2 * x, 0, 16), unspecified=np.isneginf(x))


def silu(x: Values) -> Expected:
    # Where the sigmoid is subnormal, x scales its error. At -infinity the formula gives NaN, and
    # the limit is 0.
    tiny = np.finfo(np.float32 if x.dtype == np.float64 else np.float64).tiny
    return Expected(x * sigmoid(x), 8, 4 * np.clip(-x, 0, 750) * tiny, unspecified=np.isneginf(x))
