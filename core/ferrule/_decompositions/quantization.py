"""The quantized ops. Only casts touch their narrow integers, and all else is in floats and int64.

Integer products are summed in int64, since a plugin's float `matmul` need not be exact.
"""

from typing import Any

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.elementwise import where
from ferrule._array.gather import take
from ferrule._array.inspection import iinfo
from ferrule._array.manipulation import (
    broadcast_to,
    matrix_transpose,
    reshape,
    stack,
    unbroadcast,
)
from ferrule._base.dtypes import float32, int32, int64, uint8
from ferrule._core import Array, DType, ops
from ferrule._decompositions.registry import decomposition
from ferrule._decompositions.sliding_windows import conv


def _widened(codes: Array, dtype: DType) -> Array:
    return _core.cast(unbroadcast(codes), dtype)


def _saturated(steps: Array, zero_point: Array) -> Array:
    """round(steps) + zero_point, clamped to the zero point's dtype. NaN gives the lowest value."""
    limits = iinfo(zero_point.dtype)
    codes = ops.round(steps) + _widened(zero_point, steps.dtype)
    codes = where(codes > limits.min, codes, limits.min)
    return _core.cast(where(codes < limits.max, codes, limits.max), zero_point.dtype)


@decomposition
def quantize(x: Array, scale: Array, zero_point: Array) -> Array:
    return _saturated(x / scale, zero_point)


@decomposition
def dequantize(x: Array, scale: Array, zero_point: Array) -> Array:
    exact = int64 if x.dtype is int32 else scale.dtype
    return _core.cast(_widened(x, exact) - _widened(zero_point, exact), scale.dtype) * scale


def _dequantized_rows(
    w: Array, scales: Array, zero_points: Array | None, bits: int, block_size: int, columns: int
) -> Array:
    rows, blocks = scales.shape
    codes = _core.cast(w, scales.dtype)
    if bits == 4:
        high = ops.floor(codes * (1 / 16))
        codes = reshape(stack([codes - high * 16, high], axis=2), (rows, 2 * w.shape[1]))

    def for_each_column(x: Array) -> Array:
        if blocks == 1:
            return x
        repeated = broadcast_to(x[:, :, None], (rows, blocks, block_size))
        return reshape(repeated, (rows, blocks * block_size))[:, :columns]

    zero: Array | int = 1 << (bits - 1)
    if zero_points is not None:
        zero = for_each_column(_core.cast(zero_points, scales.dtype))
    return (codes[:, :columns] - zero) * for_each_column(scales)


@decomposition
def quantized_matmul(
    x: Array,
    w: Array,
    scales: Array,
    zero_points: Array | None,
    bias: Array | None,
    *,
    bits: int,
    block_size: int,
    **_: object,
) -> Array:
    weights = _dequantized_rows(w, scales, zero_points, bits, block_size, x.shape[1])
    y = ops.matmul(x, matrix_transpose(weights))
    return y if bias is None else y + bias


@decomposition
def quantized_gather(
    indices: Array,
    w: Array,
    scales: Array,
    zero_points: Array | None,
    *,
    bits: int,
    block_size: int,
    columns: int,
) -> Array:
    if uint8 not in w.device._plugin.kernel_dtypes(ops.gather):
        weights = _dequantized_rows(w, scales, zero_points, bits, block_size, columns)
        return take(weights, indices, axis=0)
    w, scales = take(w, indices, axis=0), take(scales, indices, axis=0)
    zero_points = None if zero_points is None else take(zero_points, indices, axis=0)
    return _dequantized_rows(w, scales, zero_points, bits, block_size, columns)


def _qlinear_result(
    sums: Array,
    channels: Shape,
    bias: Array | None,
    scale: Array | None,
    zero_point: Array | None,
    relu: int,
) -> Array:
    """What follows the int64 sums. `channels` is the shape that broadcasts a vector to them."""
    if bias is not None:
        sums = sums + reshape(_core.cast(bias, int64), channels)
    sums = ((sums + (1 << 31)) & ((1 << 32) - 1)) - (1 << 31)
    if relu:
        sums = ops.maximum(sums, 0)
    if scale is None:
        return _core.cast(sums, int32)
    y = _core.cast(sums, float32) * reshape(scale, channels)
    return y if zero_point is None else _saturated(y, zero_point)


@decomposition(takes_shape=True)
def qlinear_matmul(
    x: Array,
    w: Array,
    x_zero_point: Array,
    w_zero_point: Array,
    bias: Array | None,
    scale: Array | None,
    zero_point: Array | None,
    *,
    shape: Shape,
    relu: int,
) -> Array:
    left = _widened(x, int64) - _widened(x_zero_point, int64)
    right = _widened(w, int64) - _widened(w_zero_point, int64)
    sums = ops.matmul(broadcast_to(left, x.shape), broadcast_to(right, w.shape))
    return _qlinear_result(sums, shape[-1:], bias, scale, zero_point, relu)


@decomposition(takes_shape=True)
def qlinear_conv(
    x: Array,
    w: Array,
    x_zero_point: Array,
    w_zero_point: Array,
    bias: Array | None,
    scale: Array | None,
    zero_point: Array | None,
    *,
    shape: Shape,
    relu: int,
    **attrs: Any,
) -> Array:
    channels = (shape[1],) + (1,) * (x.ndim - 2)
    images = _core.cast(x, int64) - _core.cast(x_zero_point, int64)
    filters = _core.cast(w, int64) - reshape(_core.cast(w_zero_point, int64), (*channels, 1))
    sums = conv(images, filters, None, shape=shape, **attrs)
    return _qlinear_result(sums, channels, bias, scale, zero_point, relu)


@decomposition
def qlinear_max_pool(x: Array, **attrs: Any) -> Array:
    pooled = ops.max_pool(_core.cast(x, float32), **attrs)
    return _core.cast(ops.maximum(pooled, iinfo(x.dtype).min), x.dtype)
