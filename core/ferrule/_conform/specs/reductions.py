"""Ops that combine the elements along some axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ferrule._conform.draw import Draw
from ferrule._conform.numerics import Expected, Shape, Values, finfo, is_inexact
from ferrule._conform.specs.spec import NUMBER, ORDERED, Call, Sample, Spec

Source = Callable[[Draw, Shape], Values]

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


def _total(x: Values, axes: Shape) -> Expected:
    total = np.sum(x, axes, x.dtype, keepdims=True)
    if not is_inexact(x.dtype):
        return Expected(total)
    # The bound of adding pairwise, with room for short runs at the leaves.
    length = math.prod(x.shape[axis] for axis in axes)
    roundings = min(length, math.log2(max(length, 1)) + 16) / 2
    return Expected(total, 0.5, slack=roundings * np.sum(np.abs(x), axes, keepdims=True))


def _product(x: Values, axes: int) -> Expected:
    product = np.prod(x, _axes_in(axes), x.dtype, keepdims=True)
    factors = np.sum(np.abs(x) != 1, _axes_in(axes), keepdims=True)
    return Expected(product, 2 * factors + 1)


def _reduce_as(x: Values, shape: Shape) -> Expected:
    padded = (1,) * (x.ndim - len(shape)) + shape
    summed = _total(x, tuple(axis for axis, length in enumerate(padded) if length == 1))
    slack = np.broadcast_to(summed.slack, padded).reshape(shape)
    return Expected(np.reshape(summed.value, shape), summed.ulps, slack)


def _running_sum(x: Values, axis: int) -> Expected:
    terms = np.cumsum(np.ones(x.shape), axis)
    # Any order is allowed, and in the worst the errors add up like a random walk.
    slack = 2 * np.sqrt(terms) * np.cumsum(np.abs(x), axis) if is_inexact(x.dtype) else 0
    return Expected(np.cumsum(x, axis, x.dtype), 0.5, slack)


def _running_product(x: Values, axis: int) -> Expected:
    return Expected(np.cumprod(x, axis, x.dtype), 2 * np.cumsum(np.abs(x) != 1, axis) + 1)


def _factors(draw: Draw, shape: Shape) -> Values:
    """Values whose product neither vanishes nor overflows: all but a few are 1 or -1."""
    if draw.kind in "ui":
        return np.asarray(draw(shape) | 1)
    few = draw.mask(shape, min(1, 100 / max(math.prod(shape), 1)))
    return draw.of(np.where(few, draw(shape, 0.6, 1.1), 1) * draw.random.choice([-1, 1], shape))


def _spread(draw: Draw, shape: Shape) -> Values:
    """Values whose extremes are rare, so that each row has its own."""
    return draw.anything(shape) if draw.kind != "b" else draw.mask(shape, 0.2)


def _out_of_range_on_the_way(draw: Draw) -> Call:
    if draw.kind != "f":
        return Call(_factors(draw, (2, 4)), axes=0b10)
    big = 2.0 ** (finfo(draw.dtype).maxexp - 3)
    # The oracle needs the range of a wider type, which not every platform has for float64.
    big = big if np.isfinite(np.longdouble(big) ** 2) else 2.0
    return Call(draw.of([[big, big, 1 / big, 1 / big], [1 / big, 1 / big, big, big]]), axes=0b10)


def _over_axes(source: Source, **more: Sample) -> dict[str, Sample]:
    def sample(shape: Shape, axes: Shape, draw: Draw) -> Call:
        return Call(source(draw, shape), axes=sum(1 << axis for axis in axes))

    special: dict[str, Sample] = {
        "special": lambda draw: Call(draw.spoiled((9, 37), 0.8, 1.1), axes=0b10),
        "special-columns": lambda draw: Call(draw.spoiled((9, 37), 0.8, 1.1), axes=0b01),
    }
    return {name: partial(sample, *row) for name, row in _REDUCTIONS.items()} | special | more


def along_axis(source: Source, **attrs: Any) -> dict[str, Sample]:
    def sample(shape: Shape, axis: int, draw: Draw) -> Call:
        return Call(source(draw, shape), axis=axis, **attrs)

    return {name: partial(sample, *row) for name, row in ALONG_ONE_AXIS.items()} | {
        "special": lambda draw: Call(draw.spoiled((9, 37), 0.8, 1.1), axis=1, **attrs),
        "special-columns": lambda draw: Call(draw.spoiled((9, 37), 0.8, 1.1), axis=0, **attrs),
    }


def _extreme(function: Callable[..., Values]) -> Spec:
    return Spec(
        ORDERED,
        lambda x, axes: Expected(function(x, _axes_in(axes), keepdims=True)),
        # Rows of one value each show a wrong starting point, such as 0.
        _over_axes(_spread, edges=lambda draw: Call(np.tile(draw.edges(), (3, 1)), axes=0b01)),
    )


def _position(function: Callable[..., Values]) -> Spec:
    ties: dict[str, Sample] = {
        "ties": lambda draw: Call(draw.of(draw.mask((5, 131), 0.1)), axis=1),
        "edges": lambda draw: Call(np.tile(draw.edges(), (3, 1)), axis=0),
    }
    return Spec(
        ORDERED,
        lambda x, axis: Expected(function(x, axis, keepdims=True).astype(np.int64)),
        along_axis(_spread) | ties,
    )


def _summing_to(source: Shape, shape: Shape, draw: Draw) -> Call:
    return Call(draw(source), given={"shape": shape})


SPECS = {
    "sum": Spec(
        NUMBER,
        lambda x, axes: _total(x, _axes_in(axes)),
        _over_axes(
            Draw.__call__,
            # One running total drifts on these, since its errors all have one sign.
            accuracy=lambda draw: Call(draw((300_007,), 0.1, 0.1), axes=1),
            nothing=lambda draw: Call(draw((3, 0)), axes=0b10),
        ),
    ),
    "prod": Spec(NUMBER, _product, _over_axes(_factors, range=_out_of_range_on_the_way)),
    "max": _extreme(np.max),
    "min": _extreme(np.min),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "reduce_as": Spec(
        NUMBER,
        _reduce_as,
        {
            "odd": partial(_summing_to, (3, 5, 7), (5, 1)),
            "same": partial(_summing_to, (3, 5), (3, 5)),
            "to-0-d": partial(_summing_to, (3, 5), ()),
            "0-d": partial(_summing_to, (), ()),
            "large": partial(_summing_to, (257, 263), (263,)),
            "special": lambda draw: Call(draw.spoiled((9, 37)), given={"shape": (9, 1)}),
            "empty": partial(_summing_to, (0, 3), (3,)),
        },
    ),
    "cumulative_sum": Spec(NUMBER, _running_sum, along_axis(Draw.__call__)),
    "cumulative_prod": Spec(NUMBER, _running_product, along_axis(_factors)),
}
