"""Nearest-neighbour and linear upsampling, and their gradients.

Torch finds its sources in floating point, from a scale that need not be the ratio of the lengths.
The op `resize` serves wherever its exact fractions mean the same. The rest goes an axis at a time.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ferrule import _core
from ferrule._array.arguments import with_length
from ferrule._array.creation import arange, zeros
from ferrule._array.gather import broadcast_along, take
from ferrule._array.resizing import Coordinates, ResizeMode, interpolate, resize
from ferrule._base.dtypes import float32, int64, is_floating
from ferrule._base.sizes import is_symbolic
from ferrule._core import Array, DType, ops
from ferrule._graph.layouts import are_equal
from ferrule.torch._aten.library import define
from ferrule.torch._aten.registry import Ints, converter, to_opmath
from ferrule.torch._common.sizes import quotient, real_operand
from ferrule.torch._common.tensors import Layout

_Scale = float | None


def _step(length: int, count: int, scale: float | None, dtype: DType, out: Layout) -> float | Array:
    """How far apart in the input two neighbours in the output are."""
    return 1 / scale if scale else real_operand(quotient(length, count), dtype, out.device)


def _nearest_sources(length: int, count: int, scale: _Scale, out: Layout) -> Array:
    step = _step(length, count, scale, float32, out)
    return _positions(arange(count, dtype=float32, device=out.device) * step, length)


def _linear_sources(
    length: int, count: int, align_corners: bool, scale: _Scale, dtype: DType, out: Layout
) -> tuple[Array, Array, Array]:
    """The two neighbours of each position, and the weight of the second."""
    indices = arange(count, dtype=dtype, device=out.device)
    if align_corners:
        sources = indices * _step(length - 1, max(count - 1, 1), None, dtype, out)
    else:
        step = _step(length, count, scale if scale and count != length else None, dtype, out)
        sources = ops.maximum((indices + 0.5) * step - 0.5, 0)
    below = ops.floor(sources)
    return _positions(below, length), _positions(below + 1, length), sources - below


def _positions(sources: Array, length: int) -> Array:
    return ops.minimum(_core.cast(sources, int64), length - 1)


def _is_exact_ratio(length: int, count: int, scale: float) -> bool:
    """Whether the scale is count / length, whatever value a symbolic one takes."""
    numerator, denominator = scale.as_integer_ratio()
    if is_symbolic(length) or is_symbolic(count):
        return scale.is_integer() and are_equal([count], [length * numerator])
    return int(count) * denominator == int(length) * numerator


def _is_nearest_exact(length: int, count: int, scale: _Scale) -> bool:
    """Whether float32 rounds no source to the other side of a whole number."""
    if is_symbolic(length) or is_symbolic(count):
        factors = [scale] if scale else [1.0, 2.0, 4.0, 8.0]
        return any(x in (1, 2, 4, 8) and _is_exact_ratio(length, count, x) for x in factors)
    length, count = int(length), int(count)
    step, indices = np.float32(1 / scale if scale else length / count), np.arange(count)
    sources = (indices.astype(np.float32) * step).astype(np.int64)
    return np.array_equal(sources, indices * length // count)


@converter("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")
def _nearest(out: Layout, x: Array, _: Ints, *scales: _Scale) -> Array:
    axes = list(zip(x.shape[2:], out.shape[2:], scales, strict=True))
    if all(_is_nearest_exact(*axis) for axis in axes):
        return resize(x, out.shape, Coordinates.ASYMMETRIC, ResizeMode.FLOOR)
    for axis, lengths_and_scale in enumerate(axes, start=2):
        x = take(x, _nearest_sources(*lengths_and_scale, out), axis=axis)
    return x


@converter("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
def _linear(out: Layout, x: Array, _: Ints, align_corners: bool, *scales: _Scale) -> Array:
    axes = list(zip(x.shape[2:], out.shape[2:], scales, strict=True))
    x = to_opmath(x) if is_floating(x.dtype) else _core.cast(x, float32)
    if align_corners or all(not s or _is_exact_ratio(n, m, s) for n, m, s in axes):
        coordinates = Coordinates.ALIGN_CORNERS if align_corners else Coordinates.HALF_PIXEL
        x = resize(x, out.shape, coordinates, ResizeMode.LINEAR)
    else:
        for axis, (length, count, scale) in enumerate(axes, start=2):
            x = interpolate(x, axis, *_linear_sources(length, count, False, scale, x.dtype, out))
    return x if is_floating(out.dtype) else ops.round(x)


@define(
    "interpolate(Tensor x, SymInt[] shape, SymInt[] strides, float[] scales, bool is_linear, "
    "bool align_corners) -> Tensor"
)
def _interpolate_meta(x: Tensor, shape: Ints, strides: Ints, *_: object) -> Tensor:
    return x.new_empty_strided(shape, strides)


@converter("ferrule::interpolate")
def _interpolate(
    out: Layout, x: Array, shape: Ints, _: Ints, scales: Sequence[float], *flags: bool
) -> Array:
    """A scale of 0 stands for none."""
    is_linear, align_corners = flags
    if is_linear:
        return _linear(out, x, shape, align_corners, *scales)
    return _nearest(out, x, shape, *scales)


def _index_add(grad: Array, axis: int, length: int, positions: Array) -> Array:
    """Add each slice of `grad` along the axis to its source, among the input's `length`."""
    sums = zeros(with_length(grad.shape, axis, length), dtype=grad.dtype, device=grad.device)
    return ops.scatter_add(sums, broadcast_along(positions, grad.shape, axis), grad, axis=axis)


@converter("upsample_nearest1d_backward", "upsample_nearest2d_backward")
def _nearest_backward(out: Layout, grad: Array, _: Ints, __: Ints, *scales: _Scale) -> Array:
    grad = to_opmath(grad)
    for axis, scale in enumerate(scales, start=2):
        length, count = out.shape[axis], grad.shape[axis]
        is_scaled = scale and count not in (length, 2 * length)
        sources = _nearest_sources(length, count, scale if is_scaled else None, out)
        grad = _index_add(grad, axis, length, sources)
    return grad


@converter("upsample_linear1d_backward", "upsample_bilinear2d_backward")
def _linear_backward(
    out: Layout, grad: Array, _: Ints, __: Ints, align_corners: bool, *scales: _Scale
) -> Array:
    grad = to_opmath(grad)
    for axis, scale in enumerate(scales, start=2):
        length, count = out.shape[axis], grad.shape[axis]
        below, above, weights = _linear_sources(
            length, count, align_corners, scale, grad.dtype, out
        )
        upper_grad = grad * broadcast_along(weights, grad.shape, axis)
        lower = _index_add(grad - upper_grad, axis, length, below)
        grad = lower + _index_add(upper_grad, axis, length, above)
    return grad
