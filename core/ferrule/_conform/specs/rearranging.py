"""concat, pad and resize."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Shape, Values, widened
from ferrule._conform.specs.spec import ANY, Call, Spec

_MOST_PARTS = 8
_PAD_MODES = ("constant", "edge", "reflect", "wrap")
_HALF = Fraction(1, 2)
_COORDINATES: dict[str, Callable[[int, int, int], Fraction]] = {
    "half-pixel": lambda o, n, m: (o + _HALF) * Fraction(n, m) - _HALF,
    "asymmetric": lambda o, n, m: o * Fraction(n, m),
    "align-corners": lambda o, n, m: o * Fraction(n - 1, max(m - 1, 1)),
}
_RESIZE_MODES: dict[str, Callable[[Fraction], int]] = {
    "linear": math.floor,
    "floor": math.floor,
    "ceil": math.ceil,
    "half-down": lambda c: math.ceil(c - _HALF),
    "half-up": lambda c: math.floor(c + _HALF),
}


def _concat(*parts: Values | None, axis: int) -> Expected:
    return Expected(np.concatenate([x for x in parts if x is not None], axis), signed_zeros=True)


def _concat_sample(shape: Shape, axis: int, lengths: Shape, gen: InputGenerator) -> Call:
    parts = [gen.full_range((*shape[:axis], n, *shape[axis:])) for n in lengths]
    return Call(*parts, *[None] * (_MOST_PARTS - len(parts)), axis=axis)


def _pad(x: Values, value: Values | None, mode: int, before: Shape, after: Shape) -> Expected:
    options: dict[str, Any] = {} if value is None else {"constant_values": value}
    options["mode"] = _PAD_MODES[mode]
    return Expected(np.pad(x, list(zip(before, after, strict=True)), **options), signed_zeros=True)


def _pad_sample(mode: str, shape: Shape, before: Shape, after: Shape, gen: InputGenerator) -> Call:
    value = gen.full_range(()) if mode == "value" else None
    number = _PAD_MODES.index(mode) if value is None else 0
    return Call(gen.full_range(shape), value, mode=number, before=before, after=after)


def _resize(x: Values, shape: Shape, coordinates: int, mode: int) -> Expected:
    locate, rounded = [*_COORDINATES.values()][coordinates], [*_RESIZE_MODES.values()][mode]
    y = widened(x)
    for axis, (n, m) in enumerate(zip(x.shape, shape, strict=True)):
        if n == m:
            continue
        at = [min(max(locate(o, n, m), Fraction(0)), Fraction(n - 1)) for o in range(m)]
        positions = np.array([rounded(c) for c in at], np.int64)
        below = y.take(positions, axis)
        if mode == 0:
            shares = np.array([y.dtype.type((c % 1).numerator) / c.denominator for c in at])
            shares = shares.reshape(-1, *[1] * (x.ndim - axis - 1))
            y = below + (y.take(np.minimum(positions + 1, n - 1), axis) - below) * shares
        else:
            y = below
    if mode == 0:
        return Expected(y, 0.5, atol=8 * np.abs(widened(x)).max(initial=0))
    return Expected(y, signed_zeros=True)


def _resize_sample(
    coordinates: str, mode: str, old: Shape, new: Shape, gen: InputGenerator
) -> Call:
    """A dtype that cannot be interpolated takes the nearest element."""
    mode = "half-up" if mode == "linear" and gen.kind != "f" else mode
    return Call(
        gen(old) if mode == "linear" else gen.full_range(old),
        oracle_args={"shape": new},
        coordinates=list(_COORDINATES).index(coordinates),
        mode=list(_RESIZE_MODES).index(mode),
    )


_linear = partial(_resize_sample, "half-pixel", "linear")

SPECS = {
    "concat": Spec(
        ANY,
        _concat,
        {
            "odd": partial(_concat_sample, (3, 7), 1, (5, 1, 2)),
            "first-axis": partial(_concat_sample, (19,), 0, (3, 4)),
            "last-axis": partial(_concat_sample, (3, 5), 2, (1, 37)),
            "eight-parts": partial(_concat_sample, (), 0, (1, 2, 3, 4, 5, 6, 7, 8)),
            "large": partial(_concat_sample, (257,), 1, (131, 132)),
            "empty": partial(_concat_sample, (0,), 1, (2, 3)),
        },
    ),
    "pad": Spec(
        ANY,
        _pad,
        {
            "odd": partial(_pad_sample, "constant", (3, 5, 7), (0, 1, 2), (1, 0, 3)),
            "value": partial(_pad_sample, "value", (3, 5), (2, 0), (1, 3)),
            "none": partial(_pad_sample, "edge", (3, 5), (0, 0), (0, 0)),
            **{
                name: partial(_pad_sample, mode, shape, before, after)
                for mode in _PAD_MODES[1:]
                for name, shape, before, after in [
                    (mode, (2, 5, 7), (0, 1, 3), (0, 2, 0)),
                    (f"wide-{mode}", (1, 3), (2, 7), (1, 9)),
                ]
            },
            "large": partial(_pad_sample, "constant", (257, 263), (1, 2), (3, 4)),
            "empty": partial(_pad_sample, "constant", (0, 3), (0, 1), (0, 1)),
        },
    ),
    "resize": Spec(
        ANY,
        _resize,
        {
            "odd": partial(_linear, (2, 3, 5, 7), (2, 3, 9, 4)),
            # These lengths put coordinates on whole numbers and on halves.
            **{
                f"{mode}-{name}": partial(_resize_sample, name, mode, (1, 2, 6, 3), (1, 2, 3, 5))
                for mode in _RESIZE_MODES
                for name in _COORDINATES
            },
            "doubled": partial(_resize_sample, "asymmetric", "half-down", (2, 3, 5), (2, 6, 10)),
            "every-axis": partial(_linear, (2, 3, 4), (3, 2, 5)),
            "same": partial(_linear, (3, 5), (3, 5)),
            "single": partial(_resize_sample, "align-corners", "linear", (1, 5), (3, 1)),
            "large": partial(_linear, (1, 19, 33, 35), (1, 19, 66, 70)),
            "empty": partial(_linear, (0, 3), (0, 6)),
        },
    ),
}
