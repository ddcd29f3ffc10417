"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

import math
from collections.abc import Callable

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.arguments import checked_axis, with_length
from ferrule._array.elementwise import clip, where
from ferrule._array.manipulation import reshape, slice_axis
from ferrule._array.padding import PadMode, pad_axes
from ferrule._array.quantization import scalar
from ferrule._base.dtypes import HALF_FLOATS, float64, int8, is_floating, uint8
from ferrule._core import Array, DType, ops
from ferrule.onnx._ops.common import along_axis, upcast
from ferrule.onnx._ops.quantization_checks import check_dequantize, check_quantize
from ferrule.onnx._registry import Output, converter
from ferrule.onnx._tensors import DTYPES


def zero_point_or_zero(zero_point: Array | None, dtype: DType, like: Array) -> Array:
    return scalar(0, dtype, like.device) if zero_point is None else zero_point


def _apply(
    op: Callable[..., Array], x: Array, scale: Array, zero_point: Array, axis: int, block_size: int
) -> Array:
    """Call `quantize` or `dequantize`. Blocks get an axis of their own, and the last is padded."""
    if scale.size == 1:
        return op(x, reshape(scale, ()), reshape(zero_point, ()))
    axis = checked_axis("axis", axis, x.ndim)
    if not block_size:
        parameters = (
            p if p.ndim == 0 else along_axis(p, axis, x.ndim) for p in (scale, zero_point)
        )
        return op(x, *parameters)
    length, blocks = x.shape[axis], scale.shape[axis]
    block_size = block_size if blocks > 1 else length
    if extra := blocks * block_size - length:
        x = pad_axes(x, [(0, extra if n == axis else 0) for n in range(x.ndim)], PadMode.CONSTANT)
    shape = math.prod(x.shape[:axis]), blocks, block_size, math.prod(x.shape[axis + 1 :])
    single = with_length(shape, 2, 1)
    y = op(
        reshape(x, shape), *(p if p.ndim == 0 else reshape(p, single) for p in (scale, zero_point))
    )
    return slice_axis(reshape(y, x.shape), axis, slice(length))


@converter(
    "com.microsoft.QuantizeLinear",
    checks=[check_quantize],
    outputs=[Output(2, dtype=uint8, is_quantized=True)],
)
@converter("QuantizeLinear", checks=[check_quantize])
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    _four_bit: bool = False,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    """`saturate` concerns only 8-bit floats, which are refused at load."""
    zero_point = zero_point_or_zero(zero_point, DTYPES[output_dtype] if output_dtype else uint8, x)
    dtype = DTYPES[precision] if precision else scale.dtype if is_floating(scale.dtype) else float64

    def quantize(x: Array, scale: Array, zero_point: Array) -> Array:
        if precision and dtype in HALF_FLOATS:  # The op would not round the quotient.
            x, scale = x / scale, scalar(1, dtype, x.device)
        return ops.quantize(x, scale, zero_point)

    codes = _apply(
        quantize, _core.cast(x, dtype), _core.cast(scale, dtype), zero_point, axis, block_size
    )
    if _four_bit:
        return clip(codes, -8, 7) if codes.dtype is int8 else clip(codes, max=15)
    return codes


@converter("com.microsoft.DequantizeLinear", checks=[check_dequantize], outputs=[Output(1)])
@converter("DequantizeLinear", checks=[check_dequantize])
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    dtype = DTYPES[output_dtype] if output_dtype else scale.dtype
    scale = scale if scale.dtype is dtype else upcast(scale)
    zero_point = zero_point_or_zero(zero_point, x.dtype, x)
    return _core.cast(_apply(ops.dequantize, x, scale, zero_point, axis, block_size), dtype)


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    """As in onnxruntime, a tensor of zeros has the scale 1."""
    low = high = scalar(0, x.dtype, x.device)
    if x.size:
        low, high = ops.minimum(reductions.min(x), low), ops.maximum(reductions.max(x), high)
    scale = where(low == high, 1, (high - low) / 255)
    zero_point = ops.quantize(0 - low, scale, scalar(0, uint8, x.device))
    return ops.quantize(x, scale, zero_point), scale, zero_point
