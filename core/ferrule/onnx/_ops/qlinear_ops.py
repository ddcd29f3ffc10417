"""onnxruntime's other QLinear ops, each as a float op between `dequantize` and `quantize`."""

from collections.abc import Callable
from typing import Any

from ferrule._array.elementwise import where
from ferrule._array.manipulation import moveaxis, reshape
from ferrule._base.errors import ModelError
from ferrule._core import Array, ops
from ferrule.onnx._ops import activations, pooling
from ferrule.onnx._ops.common import Ints, check_broadcast, checked_concat
from ferrule.onnx._ops.quantization import dequantize_linear, zero_point_or_zero
from ferrule.onnx._ops.quantization_checks import Attributes, Inputs, Linear
from ferrule.onnx._ops.window_attributes import AutoPad
from ferrule.onnx._registry import Output, converter, find_converter

_UNARY_CHECKS = [Linear("X", 0, 1, 2), Linear("X's result", 0, 3, 4)]
_UNARY: dict[str, Any] = {"checks": _UNARY_CHECKS, "outputs": [Output(is_quantized=True)]}
_POOL: dict[str, Any] = _UNARY | {"outputs": [Output(shape="same rank", is_quantized=True)]}


def _quantized(y: Array, scale: Array, zero_point: Array | None, like: Array) -> Array:
    zero = zero_point_or_zero(zero_point, like.dtype, like)
    return ops.quantize(y, reshape(scale, ()), reshape(zero, ()))


def _binary(op: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def function(
        a: Array,
        a_scale: Array,
        a_zero_point: Array | None,
        b: Array,
        b_scale: Array,
        b_zero_point: Array | None,
        c_scale: Array,
        c_zero_point: Array | None = None,
    ) -> Array:
        check_broadcast(a, b)
        left = dequantize_linear(a, a_scale, a_zero_point)
        right = dequantize_linear(b, b_scale, b_zero_point)
        return _quantized(op(left, right), c_scale, c_zero_point, a)

    return function


for _name, _op in {"QLinearAdd": ops.add, "QLinearMul": ops.multiply}.items():
    converter(
        f"com.microsoft.{_name}",
        checks=[Linear("A", 0, 1, 2), Linear("B", 3, 4, 5), Linear("C", 0, 6, 7)],
        outputs=[Output(shape=None, is_quantized=True)],
    )(_binary(_op))


@converter("com.microsoft.QLinearSigmoid", **_UNARY)
def qlinear_sigmoid(
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
) -> Array:
    y = ops.sigmoid(dequantize_linear(x, x_scale, x_zero_point))
    return _quantized(y, y_scale, y_zero_point, x)


@converter("com.microsoft.QLinearLeakyRelu", **_UNARY)
def qlinear_leaky_relu(
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 0.01,
) -> Array:
    y = activations.leaky_relu(dequantize_linear(x, x_scale, x_zero_point), alpha=alpha)
    return _quantized(y, y_scale, y_zero_point, x)


@converter("com.microsoft.QLinearSoftmax", **_UNARY)
def qlinear_softmax(
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Array:
    """`opset` is that of the Softmax, whose axis changed its meaning in 13."""
    if (softmax := find_converter("Softmax", opset)) is None:
        raise ModelError(f"there is no opset {opset}")
    y = softmax.function(dequantize_linear(x, x_scale, x_zero_point), axis=axis)
    return _quantized(y, y_scale, y_zero_point, x)


def _pooled(pool: Callable[[Array], Array], x: Array, channels_last: int) -> Array:
    return moveaxis(pool(moveaxis(x, -1, 1)), 1, -1) if channels_last else pool(x)


@converter("com.microsoft.QLinearGlobalAveragePool", **_POOL)
def qlinear_global_average_pool(
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    channels_last: int = 0,
) -> Array:
    values = dequantize_linear(x, x_scale, x_zero_point)
    y = _pooled(pooling.global_average_pool, values, channels_last)
    return _quantized(y, y_scale, y_zero_point, x)


def _ambiguous_pool(_: object, attributes: Attributes) -> str:
    """Its kernel divides a window that overhangs by another count than AveragePool does."""
    is_ambiguous = attributes.get("ceil_mode") and attributes.get("count_include_pad")
    return "both ceil_mode and count_include_pad" if is_ambiguous else ""


@converter("com.microsoft.QLinearAveragePool", unsupported_form=_ambiguous_pool, **_POOL)
def qlinear_average_pool(
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    def pool(images: Array) -> Array:
        return pooling.average_pool(
            images,
            kernel_shape=kernel_shape,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            pads=pads,
            strides=strides,
        )

    y = _pooled(pool, dequantize_linear(x, x_scale, x_zero_point), channels_last)
    return _quantized(y, y_scale, y_zero_point, x)


@converter(
    "com.microsoft.QLinearWhere",
    checks=[Linear("X", 1, 2, 3), Linear("Y", 4, 5, 6), Linear("Z", 1, 7, 8)],
    outputs=[Output(1, shape=None, is_quantized=True)],
)
def qlinear_where(
    condition: Array,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    y: Array,
    y_scale: Array,
    y_zero_point: Array,
    z_scale: Array,
    z_zero_point: Array,
) -> Array:
    check_broadcast(condition, x, y)
    first = dequantize_linear(x, x_scale, x_zero_point)
    second = dequantize_linear(y, y_scale, y_zero_point)
    return _quantized(where(condition, first, second), z_scale, z_zero_point, x)


def _check_concat(inputs: Inputs, attributes: Attributes) -> None:
    if len(inputs) < 5 or len(inputs) % 3 != 2 or any(x is None for x in inputs):
        raise ModelError("each of its parts needs codes, a scale and a zero point")
    Linear("Y", 2, 0, 1)(inputs, attributes)
    for number, first in enumerate(range(2, len(inputs), 3)):
        Linear(f"part {number}", first, first + 1, first + 2)(inputs, attributes)


@converter(
    "com.microsoft.QLinearConcat",
    checks=[_check_concat],
    outputs=[Output(1, shape=None, is_quantized=True)],
)
def qlinear_concat(y_scale: Array, y_zero_point: Array, *parts: Array, axis: int) -> Array:
    values = [dequantize_linear(*parts[first : first + 3]) for first in range(0, len(parts), 3)]
    return _quantized(checked_concat(values, axis), y_scale, y_zero_point, y_zero_point)
