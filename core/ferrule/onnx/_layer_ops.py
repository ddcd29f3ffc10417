"""Converters for convolution, pooling and normalization."""

from collections.abc import Sequence

from ferrule import _core
from ferrule._array.reductions import mean
from ferrule._core import Array, ops
from ferrule._dtypes import float32, int8, uint8
from ferrule._errors import ArgumentError, UnsupportedError
from ferrule._padding import Padding, same_padding, transposed_padding
from ferrule.onnx._registry import converter

Ints = Sequence[int]


def _per_axis(x: Array, name: str, values: Ints | None, default: int, per_axis: int = 1) -> Ints:
    count = (x.ndim - 2) * per_axis
    if values and len(values) != count:
        raise ArgumentError(f"{name} has {len(values)} entries, but x {x.shape} needs {count}")
    return values or [default] * count


def _window_of(w: Array, kernel_shape: Ints | None) -> Ints:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ArgumentError(f"kernel_shape is {kernel_shape}, but w has shape {w.shape}")
    return w.shape[2:]


def _stated_padding(x: Array, auto_pad: str, pads: Ints | None) -> Padding | None:
    """None if the padding is SAME, and has to be worked out."""
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        return None
    if auto_pad not in ("NOTSET", "VALID"):
        raise ArgumentError(f"auto_pad cannot be {auto_pad!r}")
    pads = _per_axis(x, "pads", pads if auto_pad == "NOTSET" else None, 0, per_axis=2)
    return list(pads[: x.ndim - 2]), list(pads[x.ndim - 2 :])


def _window_settings(
    x: Array,
    window: Ints,
    strides: Ints | None,
    dilations: Ints | None,
    auto_pad: str,
    pads: Ints | None,
) -> dict[str, Ints]:
    window = _per_axis(x, "the window", window, 0)
    strides, dilations = (
        _per_axis(x, "strides", strides, 1),
        _per_axis(x, "dilations", dilations, 1),
    )
    before, after = _stated_padding(x, auto_pad, pads) or same_padding(
        x.shape[2:], window, strides, dilations, extra_first=auto_pad == "SAME_LOWER"
    )
    return {"stride": strides, "dilation": dilations, "pad_before": before, "pad_after": after}


@converter("Conv")
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    settings = _window_settings(x, _window_of(w, kernel_shape), strides, dilations, auto_pad, pads)
    return ops.conv(x, w, bias, groups=group, **settings)


@converter("ConvTranspose")
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    lengths, window = x.shape[2:], _per_axis(x, "the window", _window_of(w, kernel_shape), 0)
    strides, dilations = (
        _per_axis(x, "strides", strides, 1),
        _per_axis(x, "dilations", dilations, 1),
    )
    extras = _per_axis(x, "output_padding", output_padding, 0)
    padding = _stated_padding(x, auto_pad, pads)
    if output_shape or padding is None:
        enlarged = [length * step for length, step in zip(lengths, strides, strict=True)]
        wanted = output_shape[-len(lengths) :] if output_shape else enlarged
        extra_first = auto_pad != "SAME_UPPER"
        padding = transposed_padding(
            lengths, window, strides, dilations, extras, wanted, extra_first=extra_first
        )
    after = [cut - extra for cut, extra in zip(padding[1], extras, strict=True)]
    settings = {"stride": strides, "dilation": dilations, "pad_before": padding[0]}
    return ops.conv_transpose(x, w, bias, groups=group, pad_after=after, **settings)


@converter("MaxPool")
def max_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Array:
    """`storage_order` concerns only the second output, which is refused at load."""
    settings = _window_settings(x, kernel_shape, strides, dilations, auto_pad, pads)
    values = _core.cast(x, float32) if x.dtype in (int8, uint8) else x  # Exact, both ways.
    pooled = ops.max_pool(values, window=kernel_shape, ceil_mode=int(ceil_mode != 0), **settings)
    return _core.cast(pooled, x.dtype)


@converter("AveragePool")
def average_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    settings = _window_settings(x, kernel_shape, strides, dilations, auto_pad, pads)
    if ceil_mode and count_include_pad and not pads and auto_pad == "NOTSET":
        axes = zip(x.shape[2:], kernel_shape, settings["stride"], settings["dilation"], strict=True)
        if any((length - (size - 1) * gap - 1) % max(step, 1) for length, size, step, gap in axes):
            raise UnsupportedError(
                "with ceil_mode, count_include_pad and no pads, ONNX's reference and onnxruntime "
                "divide the last window differently; give pads, even as zeros, to settle it"
            )
    flags = {"ceil_mode": int(ceil_mode != 0), "count_padding": int(count_include_pad != 0)}
    return ops.avg_pool(x, window=kernel_shape, **flags, **settings)


@converter("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return mean(x, axis=range(2, x.ndim), keepdims=True)


@converter("BatchNormalization")
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    running_mean: Array,
    running_variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Array:
    if training_mode or not spatial:
        raise UnsupportedError("only inference, with statistics for each channel, is supported")
    y = ops.batch_norm(x, running_mean, running_variance, scale, bias, eps=epsilon)
    return _core.cast(y, x.dtype)
