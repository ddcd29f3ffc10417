"""Convolution and pooling, on NCHW tensors with any number of spatial axes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Shape, Values, is_inexact
from ferrule._conform.specs.matmul import ACTIVATIONS, sum_of_products, with_epilogue
from ferrule._conform.specs.spec import REAL_FLOAT, Call, Sample, Spec


class Axis(NamedTuple):
    length: int
    window: int
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    def count(self, ceil_mode: int = 0) -> int:
        """Return the number of windows. With ceil_mode, none may start in the end padding."""
        end = self.pad_before + self.length
        count = (end + self.pad_after - self.span + ceil_mode * (self.stride - 1)) // self.stride
        return count + (not ceil_mode or count * self.stride < end)

    def transposed_length(self) -> int:
        """Return the length of a transposed convolution's result."""
        return (self.length - 1) * self.stride + self.span - self.pad_before - self.pad_after


_SETTINGS = ("stride", "dilation", "pad_before", "pad_after")


def axes_of(x: Values, window: Sequence[int], settings: dict[str, Any]) -> list[Axis]:
    return [
        Axis(*row) for row in zip(x.shape[2:], window, *map(settings.get, _SETTINGS), strict=True)
    ]


def _taps(axes: list[Axis], counts: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    """For each kernel position, yield its index and the slice of the input that it multiplies."""
    for tap in np.ndindex(*(axis.window for axis in axes)):
        starts = [k * axis.dilation for k, axis in zip(tap, axes, strict=True)]
        rows = zip(starts, counts, axes, strict=True)
        region = (slice(at, at + n * axis.stride, axis.stride) for at, n, axis in rows)
        yield (..., *tap), (..., *region)


def _padded(x: Values, axes: list[Axis], value: float) -> Values:
    widths = [(axis.pad_before, axis.pad_after) for axis in axes]
    return np.pad(x, [(0, 0)] * (x.ndim - len(axes)) + widths, constant_values=value)


def _grouped(x: Values, groups: int, axis: int) -> Values:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def convolve(x: Values, w: Values, axes: list[Axis], groups: int) -> Values:
    counts = [axis.count() for axis in axes]
    padded, weights = _grouped(_padded(x, axes, 0), groups, 1), _grouped(w, groups, 0)
    out = np.zeros((len(x), *weights.shape[:2], *counts), x.dtype)
    for tap, region in _taps(axes, counts):
        out += np.einsum("ngc...,gmc->ngm...", padded[region], weights[tap])
    return out.reshape(len(x), len(w), *counts)


def _conv_transpose(x: Values, w: Values, axes: list[Axis], groups: int) -> Values:
    inputs, weights = _grouped(x, groups, 1), _grouped(w, groups, 0)
    room = [axis.pad_before + axis.transposed_length() + max(axis.pad_after, 0) for axis in axes]
    out = np.zeros((len(x), groups, w.shape[1], *room), x.dtype)
    for tap, region in _taps(axes, x.shape[2:]):
        out[region] += np.einsum("ngc...,gcm->ngm...", inputs, weights[tap])
    kept: Any = (
        ...,
        *(slice(axis.pad_before, axis.pad_before + axis.transposed_length()) for axis in axes),
    )
    return np.asarray(out.reshape(len(x), groups * w.shape[1], *room)[kept])


Linear = Callable[[Values, Values, list[Axis], int], Values]


def _convolution(
    linear: Linear, x: Values, w: Values, bias: Values | None, groups: int, **settings: Any
) -> Expected:
    axes = axes_of(x, w.shape[2:], settings)
    shift = 0 if bias is None else bias.reshape(-1, *[1] * len(axes))
    magnitude = linear(np.abs(x).astype(float), np.abs(w).astype(float), axes, groups)
    terms = x.shape[1] // groups * math.prod(w.shape[2:])
    return sum_of_products(linear(x, w, axes, groups) + shift, magnitude + np.abs(shift), terms)


def _fused(linear: Linear, *inputs: Any, activation: int, **settings: Any) -> Expected:
    return with_epilogue(_convolution(linear, *inputs[:3], **settings), inputs[3], activation)


def _windows(padded: Values, axes: list[Axis], ceil_mode: int, outside: float) -> Values:
    """Stack the input slice of each window position. ceil_mode reaches past the padding."""
    overhang = [(0, 0), (0, 0), *((0, axis.stride) for axis in axes)]
    extended = np.pad(padded, overhang, constant_values=outside)
    counts = [axis.count(ceil_mode) for axis in axes]
    return np.stack([extended[region] for _, region in _taps(axes, counts)])


def max_pool(x: Values, window: Shape, ceil_mode: int, **settings: Any) -> Expected:
    axes = axes_of(x, window, settings)
    lowest = -np.inf if is_inexact(x.dtype) else np.iinfo(x.dtype).min
    return Expected(_windows(_padded(x, axes, lowest), axes, ceil_mode, lowest).max(0))


def _avg_pool(x: Values, window: Shape, ceil_mode: int, **settings: Any) -> Expected:
    axes = axes_of(x, window, settings)
    terms = _windows(_padded(x, axes, 0), axes, ceil_mode, 0)
    counted = _padded(np.ones_like(x), axes, settings["count_padding"])
    counts = _windows(counted, axes, ceil_mode, 0).sum(0)
    return sum_of_products(terms.sum(0) / counts, np.abs(terms).sum(0) / counts, len(terms))


def settings_of(axes: Sequence[Axis], *more: str) -> dict[str, Any]:
    return {name: tuple(getattr(axis, name) for axis in axes) for name in (*_SETTINGS, *more)}


class Convolution(NamedTuple):
    axes: list[Axis]
    batch: int = 2
    channels: tuple[int, int] = (3, 5)
    groups: int = 1
    parts: str = "bias"
    activation: int = 1


def _conv_sample(transposed: bool, fused: bool, row: Convolution, gen: InputGenerator) -> Call:
    (c, m), axes = row.channels, row.axes
    shape = (row.batch, c, *(axis.length for axis in axes))
    x = gen.with_nonfinite(shape, -1, 1) if "special" in row.parts else gen(shape, -1, 1)
    channels = (c, m // row.groups) if transposed else (m, c // row.groups)
    w = gen((*channels, *(axis.window for axis in axes)), -1, 1)
    bias = gen((m,)) if "bias" in row.parts else None
    if not fused:
        return Call(x, w, bias, groups=row.groups, **settings_of(axes))
    out = (
        row.batch,
        m,
        *(axis.transposed_length() if transposed else axis.count() for axis in axes),
    )
    residual = gen(out) if "residual" in row.parts else None
    return Call(
        x, w, bias, residual, groups=row.groups, activation=row.activation, **settings_of(axes)
    )


_PADDED_3X3 = [Axis(13, 3, 1, 1, 1, 1), Axis(15, 3, 1, 1, 1, 1)]
_CONVOLUTIONS = {
    "odd": Convolution([Axis(7, 3, 1, 1, 1, 1), Axis(9, 2)], parts="bias residual"),
    "1-d": Convolution([Axis(37, 5, 2, 1, 2, 2)], parts="", activation=0),
    "3-d": Convolution([Axis(4, 2), Axis(5, 3, 2, 1, 1, 0), Axis(6, 2, 1, 2)]),
    "pointwise": Convolution([Axis(5, 1), Axis(5, 1)], channels=(19, 5), parts="residual"),
    "strided-pointwise": Convolution([Axis(7, 1, 2), Axis(6, 1, 2)]),
    "dilated": Convolution([Axis(11, 3, 1, 2, 2, 2), Axis(9, 2, 1, 3)]),
    "uneven-padding": Convolution([Axis(7, 3, 1, 1, 0, 2), Axis(8, 2, 1, 1, 3, 0)]),
    "groups": Convolution([Axis(7, 3), Axis(5, 3)], channels=(6, 9), groups=3),
    "depthwise": Convolution([Axis(7, 3, 1, 1, 1, 1)] * 2, channels=(19, 19), groups=19),
    "everything": Convolution([Axis(9, 3, 2, 2, 1, 2), Axis(11, 2, 3, 2, 2, 1)], 3, (4, 6), 2),
    "single": Convolution([Axis(1, 1)], 1, (1, 1)),
    "large": Convolution([Axis(29, 3, 1, 1, 1, 1)] * 2, 2, (17, 19), parts="bias residual"),
    "special": Convolution([Axis(9, 3, 1, 1, 1, 1), Axis(11, 2)], parts="special"),
    # Libraries change their algorithm when there are many channels.
    "many-channels": Convolution(_PADDED_3X3, 1, (35, 67), parts="bias residual"),
    "special-many-channels": Convolution(_PADDED_3X3, 1, (35, 33), parts="special"),
    "empty": Convolution([Axis(7, 3)], batch=0),
}
_OUTPUT_PADDING = {
    "output-padding": Convolution([Axis(5, 3, 2, 1, 1, 0), Axis(4, 2, 3, 1, 0, -2)]),
}
_ACTIVATED = {
    f"activation-{name}": Convolution([Axis(5, 3, 1, 1, 1, 1)] * 2, activation=code)
    for code, name in enumerate(ACTIVATIONS)
}


def _convolution_spec(*, transposed: bool, fused: bool) -> Spec:
    rows = _CONVOLUTIONS | (_OUTPUT_PADDING if transposed else {}) | (_ACTIVATED if fused else {})
    return Spec(
        REAL_FLOAT,
        partial(_fused if fused else _convolution, _conv_transpose if transposed else convolve),
        {name: partial(_conv_sample, transposed, fused, row) for name, row in rows.items()},
    )


def _pool_sample(axes: list[Axis], parts: str, gen: InputGenerator, lead: Shape = (2, 3)) -> Call:
    shape = (*lead, *(axis.length for axis in axes))
    x = gen.with_nonfinite(shape) if "special" in parts else gen(shape)
    flags = {name: int(name in parts) for name in ("ceil_mode", "count_padding")}
    return Call(x, oracle_args=None, **flags, **settings_of(axes, "window"))


POOLINGS: dict[str, Sample] = {
    "odd": partial(_pool_sample, [Axis(7, 3, 2, 1, 1, 1), Axis(9, 2)], ""),
    "1-d": partial(_pool_sample, [Axis(37, 5, 3)], ""),
    "3-d": partial(_pool_sample, [Axis(4, 2, 2), Axis(5, 3, 1, 1, 1, 0), Axis(6, 2, 3)], ""),
    "dilated": partial(_pool_sample, [Axis(11, 3, 1, 2, 1, 2), Axis(9, 2, 2, 3)], ""),
    "global": partial(_pool_sample, [Axis(7, 7), Axis(9, 9)], ""),
    "count-padding": partial(_pool_sample, [Axis(7, 3, 2, 1, 1, 2)] * 2, "count_padding"),
    "only-padding": partial(_pool_sample, [Axis(5, 2, 1, 1, 3, 2)], "count_padding"),
    "ceil-mode": partial(_pool_sample, [Axis(8, 3, 2), Axis(5, 2, 2, 1, 1, 1)], "ceil_mode"),
    "ceil-count": partial(_pool_sample, [Axis(8, 3, 2, 1, 1, 1)] * 2, "ceil_mode count_padding"),
    "large": partial(_pool_sample, [Axis(43, 3, 2, 1, 1, 1)] * 2, "", lead=(2, 19)),
    "special": partial(_pool_sample, [Axis(7, 3, 2, 1, 1, 1), Axis(9, 2)], "special"),
    "empty": partial(_pool_sample, [Axis(7, 3)], "", lead=(0, 3)),
}

SPECS = {
    "conv": _convolution_spec(transposed=False, fused=False),
    "conv_transpose": _convolution_spec(transposed=True, fused=False),
    "fused_conv": _convolution_spec(transposed=False, fused=True),
    "fused_conv_transpose": _convolution_spec(transposed=True, fused=True),
    "max_pool": Spec(REAL_FLOAT, max_pool, POOLINGS),
    "avg_pool": Spec(REAL_FLOAT, _avg_pool, POOLINGS),
}
