"""Reductions, argmax and argmin, and cumulative sums and products."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Several, Shape, Values, finfo, is_inexact
from ferrule._conform.specs.spec import NUMBER, ORDERED, REAL_FLOAT, Call, Sample, Spec

Source = Callable[[InputGenerator, Shape], Values]

# A shape, and the axes to reduce.
_REDUCTIONS: dict[str, tuple[Shape, Shape]] = {
    "odd": ((3, 5, 7), (1,)),
    "first-axis": ((37, 19), (0,)),
    "last-axis": ((5, 131), (1,)),
    "apart-axes": ((3, 4, 5, 2, 3), (0, 2, 4)),
    "all-axes": ((3, 5, 7), (0, 1, 2)),
    "no-axis": ((3, 5), ()),
    "unit-axis": ((3, 1, 5), (1,)),
    "0-d": ((), ()),
    "large": ((257, 263), (1,)),
    "long": ((70_001,), (0,)),
    "long-columns": ((20_011, 3), (0,)),
    "empty": ((2, 0, 3), (0,)),
}

# The samples of an op that works along one axis.
ALONG_ONE_AXIS = {
    name: (shape, axes[0]) for name, (shape, axes) in _REDUCTIONS.items() if len(axes) == 1
}


def _axes_in(mask: int) -> Shape:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def _sum(x: Values, axes: Shape) -> Expected:
    total = np.sum(x, axes, x.dtype, keepdims=True)
    if not is_inexact(x.dtype):
        return Expected(total)
    # The error bound of pairwise summation, with short sequential runs at the leaves.
    length = math.prod(x.shape[axis] for axis in axes)
    roundings = min(length, math.log2(max(length, 1)) + 16) / 2
    return Expected(total, 0.5, atol=roundings * np.sum(np.abs(x), axes, keepdims=True))


def _product(x: Values, axes: int) -> Expected:
    product = np.prod(x, _axes_in(axes), x.dtype, keepdims=True)
    factors = np.sum(np.abs(x) != 1, _axes_in(axes), keepdims=True)
    return Expected(product, 2 * factors + 1)


def _reduce_as(x: Values, shape: Shape) -> Expected:
    padded = (1,) * (x.ndim - len(shape)) + shape
    summed = _sum(x, tuple(axis for axis, length in enumerate(padded) if length == 1))
    atol = np.broadcast_to(summed.atol, padded).reshape(shape)
    return Expected(np.reshape(summed.value, shape), summed.ulps, atol)


def _cumulative_sum(x: Values, axis: int) -> Expected:
    terms = np.cumsum(np.ones(x.shape), axis)
    # Any order is allowed, and in the worst the errors add up like a random walk.
    atol = 2 * np.sqrt(terms) * np.cumsum(np.abs(x), axis) if is_inexact(x.dtype) else 0
    return Expected(np.cumsum(x, axis, x.dtype), 0.5, atol)


def _cumulative_prod(x: Values, axis: int) -> Expected:
    return Expected(np.cumprod(x, axis, x.dtype), 2 * np.cumsum(np.abs(x) != 1, axis) + 1)


def _factors(gen: InputGenerator, shape: Shape) -> Values:
    """Values whose product neither vanishes nor overflows: all but a few are 1 or -1."""
    if gen.kind in "ui":
        return np.asarray(gen(shape) | 1)
    few = gen.mask(shape, min(1, 100 / max(math.prod(shape), 1)))
    return gen.cast(np.where(few, gen(shape, 0.6, 1.1), 1) * gen.rng.choice([-1, 1], shape))


def _spread(gen: InputGenerator, shape: Shape) -> Values:
    """Values whose extremes are rare, so that each row has its own."""
    return gen.full_range(shape) if gen.kind != "b" else gen.mask(shape, 0.2)


def _intermediate_overflow(gen: InputGenerator) -> Call:
    if gen.kind != "f":
        return Call(_factors(gen, (2, 4)), axes=0b10)
    big = 2.0 ** (finfo(gen.dtype).maxexp - 3)
    # The oracle needs the range of a wider type, which not every platform has for float64.
    big = big if np.isfinite(np.longdouble(big) ** 2) else 2.0
    return Call(gen.cast([[big, big, 1 / big, 1 / big], [1 / big, 1 / big, big, big]]), axes=0b10)


def _over_axes(source: Source, **more: Sample) -> dict[str, Sample]:
    def sample(shape: Shape, axes: Shape, gen: InputGenerator) -> Call:
        return Call(source(gen, shape), axes=sum(1 << axis for axis in axes))

    special: dict[str, Sample] = {
        "special": lambda gen: Call(gen.with_nonfinite((9, 37), 0.8, 1.1), axes=0b10),
        "special-columns": lambda gen: Call(gen.with_nonfinite((9, 37), 0.8, 1.1), axes=0b01),
    }
    return {name: partial(sample, *row) for name, row in _REDUCTIONS.items()} | special | more


def along_axis(source: Source, **attrs: Any) -> dict[str, Sample]:
    def sample(shape: Shape, axis: int, gen: InputGenerator) -> Call:
        return Call(source(gen, shape), axis=axis, **attrs)

    return {name: partial(sample, *row) for name, row in ALONG_ONE_AXIS.items()} | {
        "special": lambda gen: Call(gen.with_nonfinite((9, 37), 0.8, 1.1), axis=1, **attrs),
        "special-columns": lambda gen: Call(gen.with_nonfinite((9, 37), 0.8, 1.1), axis=0, **attrs),
    }


def _min_max_spec(function: Callable[..., Values]) -> Spec:
    return Spec(
        ORDERED,
        lambda x, axes: Expected(function(x, _axes_in(axes), keepdims=True)),
        # Rows of one value each show a wrong identity element, such as 0.
        _over_axes(_spread, edges=lambda gen: Call(np.tile(gen.edge_values(), (3, 1)), axes=0b01)),
    )


def _arg_min_max_spec(function: Callable[..., Values]) -> Spec:
    ties: dict[str, Sample] = {
        "ties": lambda gen: Call(gen.cast(gen.mask((5, 131), 0.1)), axis=1),
        "edges": lambda gen: Call(np.tile(gen.edge_values(), (3, 1)), axis=0),
    }
    return Spec(
        ORDERED,
        lambda x, axis: Expected(function(x, axis, keepdims=True).astype(np.int64)),
        along_axis(_spread) | ties,
    )


def _var_mean(x: Values, axes: int, correction: float = 0) -> Several:
    reduced = _axes_in(axes)
    count = math.prod(x.shape[axis] for axis in reduced)
    total, divisor = _sum(x, reduced), max(count - correction, 0)
    mean = np.divide(total.value, count)
    squares = _sum((x - mean) ** 2, reduced)
    variance, atol = np.divide(squares.value, divisor), np.divide(squares.atol, divisor)
    # The rounding of the mean moves every deviation alike, which counts only when squared.
    return Several(
        variance=Expected(variance, 4, atol=2 * atol),
        mean=Expected(mean, 1, atol=np.divide(total.atol, count)),
    )


def _far_from_zero(gen: InputGenerator) -> Call:
    """Here mean(x * x) - mean(x) ** 2 cancels."""
    centre = float(finfo(gen.dtype).eps) ** -0.4
    return Call(gen((3, 131), centre - 4, centre + 4), axes=0b10)


def _reduce_as_sample(source: Shape, shape: Shape, gen: InputGenerator) -> Call:
    return Call(gen(source), oracle_args={"shape": shape})


SPECS = {
    "sum": Spec(
        NUMBER,
        lambda x, axes: _sum(x, _axes_in(axes)),
        _over_axes(
            InputGenerator.__call__,
            # Naive summation drifts on these, since its rounding errors all have one sign.
            accuracy=lambda gen: Call(gen((300_007,), 0.1, 0.1), axes=1),
            nothing=lambda gen: Call(gen((3, 0)), axes=0b10),
        ),
    ),
    "prod": Spec(NUMBER, _product, _over_axes(_factors, range=_intermediate_overflow)),
    "max": _min_max_spec(np.max),
    "min": _min_max_spec(np.min),
    "argmax": _arg_min_max_spec(np.argmax),
    "argmin": _arg_min_max_spec(np.argmin),
    "reduce_as": Spec(
        NUMBER,
        _reduce_as,
        {
            "odd": partial(_reduce_as_sample, (3, 5, 7), (5, 1)),
            "same": partial(_reduce_as_sample, (3, 5), (3, 5)),
            "to-0-d": partial(_reduce_as_sample, (3, 5), ()),
            "0-d": partial(_reduce_as_sample, (), ()),
            "large": partial(_reduce_as_sample, (257, 263), (263,)),
            "special": lambda gen: Call(gen.with_nonfinite((9, 37)), oracle_args={"shape": (9, 1)}),
            "empty": partial(_reduce_as_sample, (0, 3), (3,)),
        },
    ),
    "var_mean": Spec(
        REAL_FLOAT,
        _var_mean,
        _over_axes(InputGenerator.__call__)
        | {
            "odd": lambda gen: Call(gen((3, 5, 7)), axes=0b100),
            "middle-axis": lambda gen: Call(gen((3, 5, 7)), axes=0b010),
            "unbiased": lambda gen: Call(gen((5, 37)), axes=0b10, correction=1),
            "per-channel": lambda gen: Call(gen((3, 5, 37)), axes=0b101, correction=0.5),
            "no-freedom": lambda gen: Call(gen.cast([[1, 2], [3, 3]]), axes=0b10, correction=3),
            "far-from-zero": _far_from_zero,
        },
    ),
    "cumulative_sum": Spec(NUMBER, _cumulative_sum, along_axis(InputGenerator.__call__)),
    "cumulative_prod": Spec(NUMBER, _cumulative_prod, along_axis(_factors)),
}
