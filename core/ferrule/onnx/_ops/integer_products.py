"""Matrix products and convolutions of 8-bit values."""

import math
from typing import Any

from ferrule import _core
from ferrule._array.manipulation import broadcast_shapes, broadcast_to, reshape, squeeze
from ferrule._array.quantization import per_channel, scalar
from ferrule._base.dtypes import float32, int32, uint8
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Ints, check_rank, upcast
from ferrule.onnx._ops.convolution import conv
from ferrule.onnx._ops.quantization import dynamic_quantize_linear, zero_point_or_zero
from ferrule.onnx._ops.quantization_checks import Attributes, Bias, Inputs, Linear, at, expect_dtype
from ferrule.onnx._ops.window_attributes import AutoPad, kernel_shape_of, window_attrs
from ferrule.onnx._registry import Output, converter


def _by_rows(x: Array) -> Array:
    """A scale or zero point of the left operand, shaped to broadcast against the product."""
    return reshape(x, ()) if x.size == 1 else x[:, None] if x.ndim == 1 else x


def _by_columns(x: Array) -> Array:
    return reshape(x, ()) if x.size == 1 else x


def _product_scale(a_scale: Array, b_scale: Array) -> Array:
    return _by_rows(upcast(a_scale)) * _by_columns(upcast(b_scale))


def integer_matmul(
    a: Array,
    b: Array,
    a_zero_point: Array | None,
    b_zero_point: Array | None,
    bias: Array | None = None,
    scale: Array | None = None,
    zero_point: Array | None = None,
) -> Array:
    """`qlinear_matmul`, with ONNX's rules for ranks. The bias and the scale broadcast."""
    a_zero = _by_rows(zero_point_or_zero(a_zero_point, a.dtype, a))
    b_zero = _by_columns(zero_point_or_zero(b_zero_point, b.dtype, b))
    zero_point = None if zero_point is None else reshape(zero_point, ())
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[max(b.ndim - 2, 0)]):
        raise ArgumentError(f"cannot multiply shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return squeeze(integer_matmul(a, b[:, None], a_zero, b_zero, bias, scale, zero_point), -1)
    if a.ndim == 1:
        return squeeze(integer_matmul(a[None], b, a_zero, b_zero, bias, scale, zero_point), -2)
    batch, columns = broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-1]
    shape = checked_size((*batch, a.shape[-2], columns), int32)

    def is_per_column(x: Array | None) -> bool:
        return x is None or all(n == 1 for n in x.shape[:-1])

    def vector(x: Array | None) -> Array | None:
        return None if x is None else per_channel(x, columns)

    def ones(*lengths: int) -> Array:
        return broadcast_to(scalar(1, uint8, a.device), lengths)

    # A zero point that the op cannot take is multiplied by the other operand's sums.
    if not a.shape[-1]:
        sums = broadcast_to(scalar(0, int32, a.device), shape)
    elif not is_per_column(b_zero):
        row_sums = integer_matmul(a, ones(a.shape[-1], 1), a_zero, None)
        sums = integer_matmul(a, b, a_zero, None) - row_sums * _core.cast(b_zero, int32)
    elif a_zero.ndim:
        column_sums = integer_matmul(ones(1, a.shape[-1]), b, None, b_zero)
        sums = integer_matmul(a, b, None, b_zero) - column_sums * _core.cast(a_zero, int32)
    else:
        rows = reshape(a, (math.prod(a.shape[:-1]), a.shape[-1])) if b.ndim == 2 else a
        operands = rows, b, a_zero, per_channel(b_zero, columns)
        if is_per_column(bias) and is_per_column(scale):
            y = ops.qlinear_matmul(*operands, vector(bias), vector(scale), zero_point, relu=0)
            return reshape(y, shape)
        sums = reshape(ops.qlinear_matmul(*operands, None, None, None, relu=0), shape)
    sums = sums if bias is None else sums + broadcast_to(bias, shape)
    if scale is None:
        return sums
    y = _core.cast(sums, float32) * broadcast_to(scale, shape)
    return y if zero_point is None else ops.quantize(y, scalar(1, float32, y.device), zero_point)


@converter(
    "MatMulInteger", checks=[Linear("A", 0, None, 2, -2, True), Linear("B", 1, None, 3, -1, True)]
)
def matmul_integer(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    return integer_matmul(a, b, a_zero_point, b_zero_point)


@converter(
    "QLinearMatMul",
    checks=[
        Linear("a", 0, 1, 2, -2, True),
        Linear("b", 3, 4, 5, -1, True),
        Linear("y", None, 6, 7),
    ],
)
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    scale = _product_scale(a_scale, b_scale) / reshape(upcast(y_scale), ())
    return integer_matmul(a, b, a_zero_point, b_zero_point, None, scale, y_zero_point)


def _check_gemm_bias(inputs: Inputs, _: Attributes) -> None:
    expect_dtype("C", at(inputs, 6), [int32])


@converter(
    "com.microsoft.QGemm",
    checks=[
        Linear("A", 0, 1, 2),
        Linear("B", 3, 4, 5, lambda attributes: 0 if attributes.get("transB") else 1),
        Linear("Y", None, 7, 8),
        _check_gemm_bias,
    ],
    outputs=[Output(8, shape=2, dtype=float32, is_quantized=True)],
)
def qgemm(
    a: Array,
    a_scale: Array,
    a_zero_point: Array | None,
    b: Array,
    b_scale: Array,
    b_zero_point: Array | None = None,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    check_rank("A", a, 2)
    check_rank("B", b, 2)
    if (y_scale is None) != (y_zero_point is None):
        raise ArgumentError("it needs both y_scale and y_zero_point, or neither")
    scale = _product_scale(a_scale if alpha == 1 else a_scale * alpha, b_scale)
    scale = scale if y_scale is None else scale / reshape(y_scale, ())
    a, b = a.mT if transA else a, b.mT if transB else b
    return integer_matmul(a, b, a_zero_point, b_zero_point, c, scale, y_zero_point)


@converter(
    "com.microsoft.MatMulIntegerToFloat",
    checks=[Linear("A", 0, 2, 4, -2, True), Linear("B", 1, 3, 5, -1, True), Bias(6, 1, -1)],
    outputs=[Output(2, shape="product")],
)
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
) -> Array:
    y = integer_matmul(a, b, a_zero_point, b_zero_point, None, _product_scale(a_scale, b_scale))
    return _core.cast(y if bias is None else y + bias, a_scale.dtype)


@converter(
    "com.microsoft.DynamicQuantizeMatMul",
    checks=[Linear("B", 1, 2, 3, -1, True), Bias(4, 1, -1)],
    outputs=[Output(shape="product")],
)
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero_point: Array | None = None, bias: Array | None = None
) -> Array:
    codes, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


def _integer_conv(
    x: Array,
    w: Array,
    x_zero_point: Array | None,
    w_zero_point: Array | None,
    bias: Array | None = None,
    scale: Array | None = None,
    zero_point: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    check_rank("w", w, 3, or_more=True)
    attrs = window_attrs(x, kernel_shape_of(w, kernel_shape), strides, dilations, auto_pad, pads)
    return ops.qlinear_conv(
        x,
        w,
        reshape(zero_point_or_zero(x_zero_point, x.dtype, x), ()),
        per_channel(zero_point_or_zero(w_zero_point, w.dtype, w), w.shape[0]),
        bias,
        None if scale is None else per_channel(scale, w.shape[0]),
        None if zero_point is None else reshape(zero_point, ()),
        groups=group,
        relu=0,
        **attrs,
    )


@converter(
    "ConvInteger", attributes_of=conv, checks=[Linear("x", 0, None, 2), Linear("w", 1, None, 3, 0)]
)
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    **attrs: Any,
) -> Array:
    return _integer_conv(x, w, x_zero_point, w_zero_point, **attrs)


@converter(
    "QLinearConv",
    attributes_of=conv,
    checks=[
        Linear("x", 0, 1, 2),
        Linear("w", 3, 4, 5, 0),
        Linear("y", None, 6, 7),
        Bias(8, 3, 0, int32),
    ],
)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    **attrs: Any,
) -> Array:
    scale = _product_scale(x_scale, w_scale) / reshape(y_scale, ())
    return _integer_conv(x, w, x_zero_point, w_zero_point, bias, scale, y_zero_point, **attrs)
