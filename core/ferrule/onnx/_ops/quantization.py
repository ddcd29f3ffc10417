"""Linear quantization. Sums of integer products are made in float64, which holds them exactly."""

from typing import Any

from ferrule import _core
from ferrule._array.arguments import checked_axis
from ferrule._array.creation import arange
from ferrule._array.gather import take
from ferrule._array.manipulation import broadcast_to, reshape
from ferrule._base.dtypes import float32, float64, int32, int64, is_floating, uint8
from ferrule._core import Array, DType, ops
from ferrule.onnx._ops.common import along, saturated, widened
from ferrule.onnx._ops.convolution import conv
from ferrule.onnx._ops.products import matmul
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPES


def _spread(parameter: Array, x: Array, axis: int, block_size: int = 0) -> Array:
    """A scale or a zero point is for all of x, for each position on an axis, or for each block."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = checked_axis("axis", axis, x.ndim)
    if block_size:
        parameter = take(parameter, ops.divide(arange(x.shape[axis]), block_size), axis=axis)
    return broadcast_to(
        along(parameter, axis, x.ndim) if parameter.ndim == 1 else parameter, x.shape
    )


def _centered(x: Array, zero: Array | None, axis: int, dtype: DType = float64) -> Array:
    x = _core.cast(x, dtype)
    return x if zero is None else x - _spread(_core.cast(zero, dtype), x, axis)


def _requantized(sums: Array, factor: Array, zero: Array) -> Array:
    return saturated(ops.round(sums * factor) + _core.cast(zero, float64), zero.dtype)


@converter("QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    """`saturate` concerns only 8-bit floats, which are refused at load."""
    dtype = DTYPES[precision] if precision else scale.dtype if is_floating(scale.dtype) else float64
    steps = _core.cast(x, dtype) / _spread(_core.cast(scale, dtype), x, axis, block_size)
    steps = widened(ops.round(steps))
    if zero is None:
        return saturated(steps, DTYPES[output_dtype] if output_dtype else uint8)
    return saturated(
        steps + _spread(_core.cast(zero, steps.dtype), x, axis, block_size), zero.dtype
    )


@converter("DequantizeLinear")
def dequantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    steps = _core.cast(x, float32)
    if zero is not None:
        steps = steps - _spread(_core.cast(zero, float32), x, axis, block_size)
    y = steps * _spread(widened(scale), x, axis, block_size)
    return _core.cast(y, DTYPES[output_dtype] if output_dtype else scale.dtype)


def _wrapped(sums: Array) -> Array:
    return _core.cast(_core.cast(sums, int64), int32)


@converter("MatMulInteger")
def integer_matmul(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return _wrapped(matmul(_centered(a, a_zero, -2), _centered(b, b_zero, -1)))


@converter("QLinearMatMul")
def quantized_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    scale: Array,
    zero: Array,
) -> Array:
    sums = matmul(_centered(a, a_zero, -2), _centered(b, b_zero, -1))
    factor = (
        _spread(widened(a_scale), sums, -2) * _spread(b_scale, sums, -1) / _spread(scale, sums, -2)
    )
    return _requantized(sums, _core.cast(factor, float64), _spread(zero, sums, -2))


@converter("ConvInteger", attributes_of=conv)
def integer_conv(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **settings: Any
) -> Array:
    return _wrapped(conv(_centered(x, x_zero, 1), _centered(w, w_zero, 0), **settings))


@converter("QLinearConv", attributes_of=conv)
def quantized_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    scale: Array,
    zero: Array,
    bias: Array | None = None,
    **settings: Any,
) -> Array:
    bias = None if bias is None else _core.cast(bias, float64)
    sums = conv(_centered(x, x_zero, 1), _centered(w, w_zero, 0), bias, **settings)
    factor = reshape(x_scale, ()) * _spread(w_scale, sums, 1) / reshape(scale, ())
    return _requantized(sums, _core.cast(factor, float64), reshape(zero, ()))
