"""Linear quantization. Sums of integer products are made in float64, which holds them exactly."""

from typing import Any

from ferrule import _core
from ferrule._array.arguments import checked_axis
from ferrule._array.creation import arange
from ferrule._array.gather import take
from ferrule._array.manipulation import broadcast_to, reshape
from ferrule._base.dtypes import float32, float64, int32, int64, is_floating, uint8
from ferrule._core import Array, DType, ops
from ferrule.onnx._ops.common import along_axis, saturate_cast, upcast
from ferrule.onnx._ops.convolution import conv
from ferrule.onnx._ops.matmul import matmul
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPES


def _broadcast_parameter(parameter: Array, x: Array, axis: int, block_size: int = 0) -> Array:
    """Broadcast a per-tensor, per-axis or blocked scale or zero point against x."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = checked_axis("axis", axis, x.ndim)
    if block_size:
        parameter = take(parameter, ops.divide(arange(x.shape[axis]), block_size), axis=axis)
    return broadcast_to(
        along_axis(parameter, axis, x.ndim) if parameter.ndim == 1 else parameter, x.shape
    )


def _minus_zero_point(
    x: Array, zero_point: Array | None, axis: int, dtype: DType = float64
) -> Array:
    x = _core.cast(x, dtype)
    return (
        x
        if zero_point is None
        else x - _broadcast_parameter(_core.cast(zero_point, dtype), x, axis)
    )


def _requantized(sums: Array, factor: Array, zero_point: Array) -> Array:
    return saturate_cast(
        ops.round(sums * factor) + _core.cast(zero_point, float64), zero_point.dtype
    )


@converter("QuantizeLinear")
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    """`saturate` concerns only 8-bit floats, which are refused at load."""
    dtype = DTYPES[precision] if precision else scale.dtype if is_floating(scale.dtype) else float64
    steps = _core.cast(x, dtype) / _broadcast_parameter(
        _core.cast(scale, dtype), x, axis, block_size
    )
    steps = upcast(ops.round(steps))
    if zero_point is None:
        return saturate_cast(steps, DTYPES[output_dtype] if output_dtype else uint8)
    return saturate_cast(
        steps + _broadcast_parameter(_core.cast(zero_point, steps.dtype), x, axis, block_size),
        zero_point.dtype,
    )


@converter("DequantizeLinear")
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    steps = _core.cast(x, float32)
    if zero_point is not None:
        steps = steps - _broadcast_parameter(_core.cast(zero_point, float32), x, axis, block_size)
    y = steps * _broadcast_parameter(upcast(scale), x, axis, block_size)
    return _core.cast(y, DTYPES[output_dtype] if output_dtype else scale.dtype)


def _wrap_to_int32(sums: Array) -> Array:
    return _core.cast(_core.cast(sums, int64), int32)


@converter("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    return _wrap_to_int32(
        matmul(_minus_zero_point(a, a_zero_point, -2), _minus_zero_point(b, b_zero_point, -1))
    )


@converter("QLinearMatMul")
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    scale: Array,
    zero_point: Array,
) -> Array:
    sums = matmul(_minus_zero_point(a, a_zero_point, -2), _minus_zero_point(b, b_zero_point, -1))
    factor = (
        _broadcast_parameter(upcast(a_scale), sums, -2)
        * _broadcast_parameter(b_scale, sums, -1)
        / _broadcast_parameter(scale, sums, -2)
    )
    return _requantized(
        sums, _core.cast(factor, float64), _broadcast_parameter(zero_point, sums, -2)
    )


@converter("ConvInteger", attributes_of=conv)
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    **attrs: Any,
) -> Array:
    return _wrap_to_int32(
        conv(_minus_zero_point(x, x_zero_point, 1), _minus_zero_point(w, w_zero_point, 0), **attrs)
    )


@converter("QLinearConv", attributes_of=conv)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    scale: Array,
    zero_point: Array,
    bias: Array | None = None,
    **attrs: Any,
) -> Array:
    bias = None if bias is None else _core.cast(bias, float64)
    sums = conv(
        _minus_zero_point(x, x_zero_point, 1), _minus_zero_point(w, w_zero_point, 0), bias, **attrs
    )
    factor = reshape(x_scale, ()) * _broadcast_parameter(w_scale, sums, 1) / reshape(scale, ())
    return _requantized(sums, _core.cast(factor, float64), reshape(zero_point, ()))
