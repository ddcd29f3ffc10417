"""Creation and conversion ops: fill, arange, copy and cast."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ferrule._conform.case import require
from ferrule._conform.input_generator import InputGenerator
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

    def shapes_and_dtypes(self, dtype: NumPyDType) -> list[tuple[Shape, NumPyDType]]:
        return [(self.x.shape, dtype)]

    def check(self, outputs: list[Values]) -> None:
        Expected(widened(self.x)).check(outputs)
        same = outputs[0].tobytes() == self.x.tobytes()
        require(same, "wrong value", "the sign of a zero or the bits of a NaN changed")


def _any_bits(gen: InputGenerator) -> Call:
    if gen.kind == "b":
        return Call(gen.edge_values())
    bits = np.frombuffer(gen.rng.bytes(1009 * gen.dtype.itemsize), gen.dtype)
    return Call(np.concatenate([gen.edge_values(), bits]))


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


def _ties(gen: InputGenerator, to: NumPyDType) -> Values:
    """Values halfway between neighbours of the target dtype, and as near to that as can be."""
    if kind_of(to) != "f" or gen.kind not in "uif":
        return gen.edge_values()
    size = 2.0 ** min(finfo(to).nmant + 8, finfo(to).maxexp - 2) if gen.kind in "ui" else 1.0
    below = gen.rng.uniform(size, 2 * size, 64).astype(to).astype(np.longdouble)
    ties = gen.cast((below + ulp(below, to) / 2).astype(np.int64 if size > 1 else np.float64))
    step = gen.cast(1 if gen.kind in "ui" else finfo(gen.dtype).eps)
    return np.concatenate([gen.edge_values(), ties, ties - step, ties + step])


def _cast_to(to: NumPyDType) -> Spec:
    def sample(shape: Shape, gen: InputGenerator) -> Call:
        return Call(gen(shape, 0 if to.kind == "u" else -100, 100))

    samples: dict[str, Sample] = {name: partial(sample, shape) for name, shape in SHAPES.items()}
    samples["whole-range"] = lambda gen: Call(gen.full_range((1009,)))
    samples["special"] = lambda gen: Call(_ties(gen, to))
    kinds = ANY if to.kind in "bc" else ANY.replace("c", "")
    return Spec(kinds, partial(_cast, to=to), samples)


def _casts(dtype: NumPyDType, declared: Sequence[NumPyDType]) -> dict[str, Spec]:
    return {f"{dtype}-{to}": _cast_to(to) for to in declared if to != dtype}


def _fill(shape: Shape, dtype: NumPyDType, integer: int, real: float, imag: float) -> Expected:
    if not is_inexact(dtype):
        return Expected(np.full(shape, integer, np.int64).astype(dtype))
    value = complex(real, imag) if dtype.kind == "c" else real
    return Expected(np.full(shape, value), signed_zeros=True)


def _fill_sample(shape: Shape, real: float, gen: InputGenerator) -> Call:
    whole = 1 if gen.kind in "bfc" else gen.edge_values()[-2].astype(np.int64)
    integer = int(whole) if real else 0
    oracle_args = {"shape": shape, "dtype": gen.dtype}
    return Call(
        oracle_args=oracle_args, integer=integer, real=real, imag=-2.7 if gen.kind == "c" else 0.0
    )


def _arange(length: int, dtype: NumPyDType, start: int, step: int) -> Expected:
    return _cast(np.int64(start) + np.arange(length) * np.int64(step), dtype)


def _arange_sample(length: int, start: int, step: int, gen: InputGenerator) -> Call:
    return Call(oracle_args={"length": length, "dtype": gen.dtype}, start=start, step=step)


def _copy_sample(shape: Shape, gen: InputGenerator) -> Call:
    return Call(gen(shape))


_SPECIAL_FILLS = {"negative-zero": -0.0, "nan": np.nan, "infinity": -np.inf, "huge": 1e300}

SPECS = {
    "copy": Spec(
        ANY,
        SameBits,
        {name: partial(_copy_sample, shape) for name, shape in SHAPES.items()}
        | {"special": _any_bits},
        keeps_dtype=True,
    ),
    "cast": replace(_cast_to(np.dtype(bool)), overloads=_casts),
    "fill": Spec(
        ANY,
        _fill,
        {name: partial(_fill_sample, shape, 0.1) for name, shape in SHAPES.items()}
        | {name: partial(_fill_sample, (9,), real) for name, real in _SPECIAL_FILLS.items()},
    ),
    "arange": Spec(
        REAL_NUMBER,
        _arange,
        {
            "odd": partial(_arange_sample, 37, 5, 3),
            "single": partial(_arange_sample, 1, 7, 0),
            "falling": partial(_arange_sample, 131, 40, -7),
            "large": partial(_arange_sample, 70_001, 2**24 - 5, 1),
            "wrapping": partial(_arange_sample, 9, 2**63 - 4, 2**61 + 1),
            "empty": partial(_arange_sample, 0, 0, 1),
        },
    ),
}
