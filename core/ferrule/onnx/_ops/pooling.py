"""Pooling, and the ops that spread windows back over an image."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.creation import arange, zeros
from ferrule._array.gather import take
from ferrule._array.manipulation import broadcast_to, reshape
from ferrule._array.sliding_windows import max_pool_indices, pool_windows
from ferrule._base.dtypes import float32, int64, is_floating
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Ints, check_rank, rounded_once, upcast_if_supported
from ferrule.onnx._ops.normalization import norm
from ferrule.onnx._ops.reductions import extreme
from ferrule.onnx._ops.windows import AutoPad, window_counts, window_settings
from ferrule.onnx._registry import Lengths, converter
from ferrule.onnx._tensors import owned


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
    settings = window_settings(x, kernel_shape, strides, dilations, auto_pad, pads)
    values = x if is_floating(x.dtype) else _core.cast(x, float32)  # Bytes, so exact both ways.
    pooled = ops.max_pool(values, window=kernel_shape, ceil_mode=int(ceil_mode != 0), **settings)
    if outputs == 1:
        return (_core.cast(pooled, x.dtype),)
    positions = max_pool_indices(pooled, values, kernel_shape, settings)
    if storage_order:
        lengths = x.shape[2:]
        area = math.prod(lengths)
        by_columns = owned(np.arange(area).reshape(lengths[::-1]).T.ravel())
        positions = positions // area * area + take(by_columns, positions % area)
    return _core.cast(pooled, x.dtype), positions


def _disputed(shape: Lengths | None, settings: Mapping[str, Any]) -> str:
    """ONNX's reference and onnxruntime divide an overhanging last window differently here."""
    is_unpadded = not settings.get("pads") and settings.get("auto_pad", "NOTSET") == "NOTSET"
    if not (
        shape and is_unpadded and settings.get("ceil_mode") and settings.get("count_include_pad")
    ):
        return ""
    steps, gaps = (settings.get(name) or [1] * len(shape) for name in ("strides", "dilations"))
    for length, size, step, gap in zip(
        shape[2:], settings["kernel_shape"], steps, gaps, strict=False
    ):
        if isinstance(length, int) and (length - (size - 1) * gap - 1) % max(step, 1):
            return "ceil_mode, count_include_pad and no pads (give pads, even as zeros)"
    return ""


@converter("AveragePool", refuses=_disputed, precision="float32")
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
    settings = window_settings(x, kernel_shape, strides, dilations, auto_pad, pads)
    flags = {"ceil_mode": int(ceil_mode != 0), "count_padding": int(count_include_pad != 0)}
    return ops.avg_pool(x, window=kernel_shape, **flags, **settings)


@converter("LpPool", precision="float32")
@rounded_once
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
    settings = window_settings(x, kernel_shape, strides, dilations, auto_pad, pads)
    # A pool of no images gives the lengths, with all the rules of ceil_mode, for nothing.
    empty = ops.max_pool(x[:0], window=kernel_shape, ceil_mode=int(ceil_mode != 0), **settings)
    windows = pool_windows(ops.abs(x) ** p, empty.shape, kernel_shape, settings, 0)
    return reductions.sum(windows, axis=range(x.ndim, windows.ndim)) ** (1 / p)


@converter("GlobalAveragePool", precision="float32")
def global_average_pool(x: Array) -> Array:
    return reductions.mean(x, axis=range(2, x.ndim), keepdims=True)


@converter("GlobalMaxPool", precision="follow")
def global_max_pool(x: Array) -> Array:
    return extreme(ops.max, x, tuple(range(2, x.ndim)))


@converter("GlobalLpPool", precision="float32")
@rounded_once
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    scale, scaled_norm = norm(x, tuple(range(2, x.ndim)), p)
    return scale * scaled_norm


@converter("MaxUnpool", settings=["shape"], precision="follow")
def max_unpool(
    x: Array,
    positions: Array,
    shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    if shape is None:
        settings = window_settings(x, kernel_shape, strides, None, "NOTSET", pads)
        ends = settings["pad_before"], settings["pad_after"]
        axes = zip(x.shape[2:], settings["stride"], kernel_shape, *ends, strict=True)
        lengths = [(n - 1) * step + size - before - after for n, step, size, before, after in axes]
        shape = [*x.shape[:2], *lengths]
    canvas = zeros(math.prod(checked_size(shape, x.dtype)), dtype=x.dtype)
    flat = reshape(positions, positions.size), reshape(x, x.size)
    return reshape(ops.scatter(canvas, *flat, axis=0), shape)


@converter("Col2Im", settings=["image_shape", "window"], precision="float32")
def columns_to_image(
    x: Array,
    image_shape: Ints,
    window: Ints,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    check_rank("the input", x, 3)
    batch, rows, blocks = x.shape
    channels, area = rows // math.prod(window), math.prod(checked_size(image_shape, int64))
    shape = checked_size((batch, channels, *image_shape), x.dtype)
    image = reshape(arange(area), (1, 1, *image_shape))
    settings = window_settings(image, window, strides, dilations, "NOTSET", pads)
    counts = window_counts(image_shape, window, settings)
    if math.prod(counts) != blocks:
        raise ArgumentError(f"x has {blocks} blocks, but the image has {counts}")
    # What falls in the padding goes to one more position, which is then dropped.
    targets = pool_windows(image, (1, 1, *counts), window, settings, area)
    targets = reshape(reshape(targets, (blocks, -1)).mT, -1)
    updates = reshape(upcast_if_supported(x), (batch, channels, targets.size))
    canvas = zeros((batch, channels, area + 1), dtype=updates.dtype)
    sums = ops.scatter_add(canvas, broadcast_to(targets, updates.shape), updates, axis=2)
    return _core.cast(reshape(sums[..., :area], shape), x.dtype)
