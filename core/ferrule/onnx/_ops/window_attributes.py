"""The kernel_shape, strides, dilations and pads attributes of convolution and pooling."""

from typing import Any, Literal

from ferrule._base.errors import ArgumentError
from ferrule._base.padding import Padding, same_padding
from ferrule._core import Array
from ferrule.onnx._ops.common import Ints

AutoPad = Literal["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def per_axis(x: Array, name: str, values: Ints | None, default: int, each: int = 1) -> Ints:
    count = (x.ndim - 2) * each
    if values and len(values) != count:
        raise ArgumentError(f"{name} has {len(values)} entries, but x {x.shape} needs {count}")
    return values or [default] * count


def kernel_shape_of(w: Array, kernel_shape: Ints | None) -> Ints:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ArgumentError(f"kernel_shape is {kernel_shape}, but w has shape {w.shape}")
    return w.shape[2:]


def explicit_padding(x: Array, auto_pad: AutoPad, pads: Ints | None) -> Padding | None:
    """None if the padding is SAME, and so depends on the input's shape."""
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        return None
    pads = per_axis(x, "pads", None if auto_pad == "VALID" else pads, 0, each=2)
    return list(pads[: x.ndim - 2]), list(pads[x.ndim - 2 :])


def window_attrs(
    x: Array,
    window: Ints,
    strides: Ints | None,
    dilations: Ints | None,
    auto_pad: AutoPad,
    pads: Ints | None,
) -> dict[str, Any]:
    window = per_axis(x, "the window", window, 0)
    strides = per_axis(x, "strides", strides, 1)
    dilations = per_axis(x, "dilations", dilations, 1)
    before, after = explicit_padding(x, auto_pad, pads) or same_padding(
        x.shape[2:], window, strides, dilations, extra_first=auto_pad == "SAME_LOWER"
    )
    return {"stride": strides, "dilation": dilations, "pad_before": before, "pad_after": after}


def output_lengths(lengths: Ints, window: Ints, attrs: dict[str, Ints]) -> list[int]:
    """The output length of each spatial axis."""
    if min(*window, *attrs["stride"], *attrs["dilation"]) < 1:
        raise ArgumentError("the window, the strides and the dilations must be positive")
    if min(*attrs["pad_before"], *attrs["pad_after"]) < 0:
        raise ArgumentError("the pads cannot be negative")
    return [
        (length + before + after - (size - 1) * dilation - 1) // stride + 1
        for length, size, stride, dilation, before, after in zip(
            lengths, window, *attrs.values(), strict=True
        )
    ]
