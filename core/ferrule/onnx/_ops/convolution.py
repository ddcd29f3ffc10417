"""Convolutions."""

from typing import Any

from ferrule._base.padding import transposed_padding
from ferrule._core import Array, ops
from ferrule.onnx._ops.common import Ints
from ferrule.onnx._ops.window_attributes import (
    AutoPad,
    explicit_padding,
    kernel_shape_of,
    per_axis,
    window_attrs,
)
from ferrule.onnx._registry import converter


@converter("Conv")
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    attrs = window_attrs(x, kernel_shape_of(w, kernel_shape), strides, dilations, auto_pad, pads)
    return ops.conv(x, w, bias, groups=group, **attrs)


@converter("ConvTranspose")
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    lengths, window = x.shape[2:], per_axis(x, "the window", kernel_shape_of(w, kernel_shape), 0)
    strides = per_axis(x, "strides", strides, 1)
    dilations = per_axis(x, "dilations", dilations, 1)
    extras = per_axis(x, "output_padding", output_padding, 0)
    padding = explicit_padding(x, auto_pad, pads)
    if output_shape or padding is None:
        enlarged = [length * stride for length, stride in zip(lengths, strides, strict=True)]
        wanted = output_shape[-len(lengths) :] if output_shape else enlarged
        extra_first = auto_pad != "SAME_UPPER"
        padding = transposed_padding(
            lengths, window, strides, dilations, extras, wanted, extra_first=extra_first
        )
    after = [cut - extra for cut, extra in zip(padding[1], extras, strict=True)]
    attrs: dict[str, Any] = {"stride": strides, "dilation": dilations, "pad_before": padding[0]}
    return ops.conv_transpose(x, w, bias, groups=group, pad_after=after, **attrs)
