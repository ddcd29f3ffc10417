"""Ops that are told what to make."""

from functools import partial

import numpy as np

from ferrule._conform.case import require
from ferrule._conform.draw import Draw
from ferrule._conform.numerics import (
    Expected,
    NumPyDType,
    Shape,
    Values,
    finfo,
    is_inexact,
    kind_of,
    ulp,
    widened,
)
from ferrule._conform.specs.elementwise import SHAPES
from ferrule._conform.specs.spec import ANY, REAL_NUMBER, Call, Sample, Spec


class SameBits:
    def __init__(self, x: Values) -> None:
        self.x = x

    def layouts(self, dtype: NumPyDType) -> list[tuple[Shape, NumPyDType]]:
        return [(self.x.shape, dtype)]

    def check(self, outputs: list[Values]) -> None:
        Expected(widened(self.x)).check(outputs)
        same = outputs[0].tobytes() == self.x.tobytes()
        require(same, "wrong value", "the sign of a zero or the bits of a NaN changed")


def _any_bits(draw: Draw) -> Call:
    if draw.kind == "b":
        return Call(draw.edges())
    noise = np.frombuffer(draw.random.bytes(1009 * draw.dtype.itemsize), draw.dtype)
    return Call(np.concatenate([draw.edges(), noise]))


def _cast(x: Values, to: NumPyDType) -> Expected:
    if kind_of(to) == "b":
        return Expected(x != 0)
    if is_inexact(to):
        exact = x.astype(np.clongdouble if to.kind == "c" else np.longdouble)
        return Expected(exact, signed_zeros=True, dtype=to)
    if not is_inexact(x.dtype):
        return Expected(x.astype(to))
    fits = (np.trunc(x) >= np.iinfo(to).min) & (x < float(np.iinfo(to).max + 1))
    return Expected(np.where(fits, x, 0).astype(to), unspecified=~fits)


def _ties(draw: Draw, to: NumPyDType) -> Values:
    """Values halfway between neighbours of the target dtype, and as near to that as can be."""
    if kind_of(to) != "f" or draw.kind not in "uif":
        return draw.edges()
    size = 2.0 ** min(finfo(to).nmant + 8, finfo(to).maxexp - 2) if draw.kind in "ui" else 1.0
    below = draw.random.uniform(size, 2 * size, 64).astype(to).astype(np.longdouble)
    ties = draw.of((below + ulp(below, to) / 2).astype(np.int64 if size > 1 else np.float64))
    step = draw.of(1 if draw.kind in "ui" else finfo(draw.dtype).eps)
    return np.concatenate([draw.edges(), ties, ties - step, ties + step])


def cast_to(to: NumPyDType) -> Spec:
    def sample(shape: Shape, draw: Draw) -> Call:
        return Call(draw(shape, 0 if to.kind == "u" else -100, 100))

    samples: dict[str, Sample] = {name: partial(sample, shape) for name, shape in SHAPES.items()}
    samples["whole-range"] = lambda draw: Call(draw.anything((1009,)))
    samples["special"] = lambda draw: Call(_ties(draw, to))
    takes = ANY if to.kind in "bc" else ANY.replace("c", "")
    return Spec(takes, partial(_cast, to=to), samples)


def _fill(shape: Shape, dtype: NumPyDType, integer: int, real: float, imag: float) -> Expected:
    if not is_inexact(dtype):
        return Expected(np.full(shape, integer, np.int64).astype(dtype))
    value = complex(real, imag) if dtype.kind == "c" else real
    return Expected(np.full(shape, value), signed_zeros=True)


def _filling(shape: Shape, real: float, draw: Draw) -> Call:
    whole = 1 if draw.kind in "bfc" else draw.edges()[-2].astype(np.int64)
    integer = int(whole) if real else 0
    given = {"shape": shape, "dtype": draw.dtype}
    return Call(given=given, integer=integer, real=real, imag=-2.7 if draw.kind == "c" else 0.0)


def _arange(length: int, dtype: NumPyDType, start: int, step: int) -> Expected:
    return _cast(np.int64(start) + np.arange(length) * np.int64(step), dtype)


def _counting(length: int, start: int, step: int, draw: Draw) -> Call:
    return Call(given={"length": length, "dtype": draw.dtype}, start=start, step=step)


def _copying(shape: Shape, draw: Draw) -> Call:
    return Call(draw(shape))


_SPECIAL_FILLS = {"negative-zero": -0.0, "nan": np.nan, "infinity": -np.inf, "huge": 1e300}

SPECS = {
    "copy": Spec(
        ANY,
        SameBits,
        {name: partial(_copying, shape) for name, shape in SHAPES.items()} | {"special": _any_bits},
        as_stored=True,
    ),
    # It stands for all the targets, each of which has a Spec of its own.
    "cast": cast_to(np.dtype(bool)),
    "fill": Spec(
        ANY,
        _fill,
        {name: partial(_filling, shape, 0.1) for name, shape in SHAPES.items()}
        | {name: partial(_filling, (9,), real) for name, real in _SPECIAL_FILLS.items()},
    ),
    "arange": Spec(
        REAL_NUMBER,
        _arange,
        {
            "odd": partial(_counting, 37, 5, 3),
            "single": partial(_counting, 1, 7, 0),
            "falling": partial(_counting, 131, 40, -7),
            "large": partial(_counting, 70_001, 2**24 - 5, 1),
            "wrapping": partial(_counting, 9, 2**63 - 4, 2**61 + 1),
            "empty": partial(_counting, 0, 0, 1),
        },
    ),
}
