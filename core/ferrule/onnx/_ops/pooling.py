"""Pooling, MaxUnpool and Col2Im."""

import math
from collections.abc import Mapping
from typing import Any

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.composites import host_tables
from ferrule._array.creation import arange, zeros
from ferrule._array.gather import take
from ferrule._array.manipulation import broadcast_to, permute_dims, reshape
from ferrule._array.sliding_windows import max_pool_indices, pool_windows
from ferrule._base.dtypes import float32, int64, is_floating
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Ints, check_rank, in_float32, upcast_if_supported
from ferrule.onnx._ops.normalization import factored_norm
from ferrule.onnx._ops.reductions import max_or_min
from ferrule.onnx._ops.window_attributes import AutoPad, output_lengths, window_attrs
from ferrule.onnx._registry import SymbolicShape, converter


@converter("MaxPool", precision="follow")
def max_pool(
    x: Array,
    *,
    outputs: int,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> tuple[Array, ...]:
    attrs = window_attrs(x, kernel_shape, strides, dilations, auto_pad, pads)
    if outputs == 1:
        pool = ops.max_pool if is_floating(x.dtype) else ops.qlinear_max_pool
        return (pool(x, window=kernel_shape, ceil_mode=int(ceil_mode != 0), **attrs),)
    values = x if is_floating(x.dtype) else _core.cast(x, float32)  # 8-bit, so this is exact.
    pooled = ops.max_pool(values, window=kernel_shape, ceil_mode=int(ceil_mode != 0), **attrs)
    positions = max_pool_indices(pooled, values, kernel_shape, attrs)
    if storage_order:
        lengths = x.shape[2:]
        area = math.prod(lengths)
        with host_tables(*lengths):
            numbered = permute_dims(reshape(arange(area), lengths[::-1]), range(len(lengths))[::-1])
            by_columns = reshape(numbered, area).to_device(x.device)
        positions = positions // area * area + take(by_columns, positions % area)
    return _core.cast(pooled, x.dtype), positions


def _ambiguous_average_pool(shape: SymbolicShape | None, attrs: Mapping[str, Any]) -> str:
    """ONNX's reference and onnxruntime divide an overhanging last window differently here."""
    is_unpadded = not attrs.get("pads") and attrs.get("auto_pad", "NOTSET") == "NOTSET"
    if not (shape and is_unpadded and attrs.get("ceil_mode") and attrs.get("count_include_pad")):
        return ""
    strides, dilations = (attrs.get(name) or [1] * len(shape) for name in ("strides", "dilations"))
    for length, size, stride, dilation in zip(
        shape[2:], attrs["kernel_shape"], strides, dilations, strict=False
    ):
        if isinstance(length, int) and (length - (size - 1) * dilation - 1) % max(stride, 1):
            return "ceil_mode, count_include_pad and no pads (give pads, even as zeros)"
    return ""


@converter(
    "AveragePool",
    unsupported_form=_ambiguous_average_pool,
    form_is_ambiguous=True,
    precision="float32",
)
def average_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    attrs = window_attrs(x, kernel_shape, strides, dilations, auto_pad, pads)
    attrs |= {"ceil_mode": int(ceil_mode != 0), "count_padding": int(count_include_pad != 0)}
    return ops.avg_pool(x, window=kernel_shape, **attrs)


@converter("LpPool", precision="float32")
@in_float32
def lp_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: int = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    attrs = window_attrs(x, kernel_shape, strides, dilations, auto_pad, pads)
    # Pooling an empty batch gives the output shape, with ceil_mode's rules, at no cost.
    empty = ops.max_pool(x[:0], window=kernel_shape, ceil_mode=int(ceil_mode != 0), **attrs)
    windows = pool_windows(ops.abs(x) ** p, empty.shape, kernel_shape, attrs, 0)
    return reductions.sum(windows, axis=range(x.ndim, windows.ndim)) ** (1 / p)


@converter("GlobalAveragePool", precision="float32")
def global_average_pool(x: Array) -> Array:
    return reductions.mean(x, axis=range(2, x.ndim), keepdims=True)


@converter("GlobalMaxPool", precision="follow")
def global_max_pool(x: Array) -> Array:
    return max_or_min(ops.max, x, tuple(range(2, x.ndim)))


@converter("GlobalLpPool", precision="float32")
@in_float32
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    scale, scaled_norm = factored_norm(x, tuple(range(2, x.ndim)), p)
    return scale * scaled_norm


@converter("MaxUnpool", host_inputs=["output_shape"], precision="follow")
def max_unpool(
    x: Array,
    positions: Array,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    if output_shape is None:
        attrs = window_attrs(x, kernel_shape, strides, None, "NOTSET", pads)
        ends = attrs["pad_before"], attrs["pad_after"]
        axes = zip(x.shape[2:], attrs["stride"], kernel_shape, *ends, strict=True)
        lengths = [
            (n - 1) * stride + size - before - after for n, stride, size, before, after in axes
        ]
        output_shape = [*x.shape[:2], *lengths]
    output = zeros(math.prod(checked_size(output_shape, x.dtype)), dtype=x.dtype)
    flat = reshape(positions, positions.size), reshape(x, x.size)
    return reshape(ops.scatter(output, *flat, axis=0), output_shape)


@converter("Col2Im", host_inputs=["image_shape", "block_shape"], precision="float32")
def col2im(
    x: Array,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    check_rank("the input", x, 3)
    batch, rows, blocks = x.shape
    channels, area = rows // math.prod(block_shape), math.prod(checked_size(image_shape, int64))
    shape = checked_size((batch, channels, *image_shape), x.dtype)
    image = reshape(arange(area), (1, 1, *image_shape))
    attrs = window_attrs(image, block_shape, strides, dilations, "NOTSET", pads)
    counts = output_lengths(image_shape, block_shape, attrs)
    if math.prod(counts) != blocks:
        raise ArgumentError(f"x has {blocks} blocks, but the image has {counts}")
    # What falls in the padding goes to an extra element, which is then dropped.
    targets = pool_windows(image, (1, 1, *counts), block_shape, attrs, area)
    targets = reshape(reshape(targets, (blocks, -1)).mT, -1)
    updates = reshape(upcast_if_supported(x), (batch, channels, targets.size))
    output = zeros((batch, channels, area + 1), dtype=updates.dtype)
    sums = ops.scatter_add(output, broadcast_to(targets, updates.shape), updates, axis=2)
    return _core.cast(reshape(sums[..., :area], shape), x.dtype)
