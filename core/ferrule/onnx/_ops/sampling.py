"""GridSample, DeformConv and RoiAlign, which interpolate at data-dependent coordinates."""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.creation import zeros
from ferrule._array.elementwise import clip, where
from ferrule._array.gather import take_along_axis
from ferrule._array.manipulation import reshape, stack
from ferrule._base.dtypes import int64
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Floats, Ints, along_axis, check_rank, in_float32
from ferrule.onnx._ops.resize import cubic_far, cubic_near
from ferrule.onnx._ops.window_attributes import kernel_shape_of, output_lengths, window_attrs
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import constant_array

_Mode = Literal["nearest", "linear", "bilinear", "cubic", "bicubic"]
_Padding = Literal["zeros", "border", "reflection"]

# Along one axis: whole-number coordinates, which may be out of bounds, and their weights.
_Tap = tuple[Array, Array | float]


def _taps(at: Array, mode: _Mode) -> list[_Tap]:
    if mode == "nearest":
        return [(ops.round(at), 1.0)]
    below = ops.floor(at)
    t = at - below
    if mode.endswith("linear"):
        return [(below, 1 - t), (below + 1, t)]
    a = -0.75
    weights = cubic_far(t + 1, a), cubic_near(t, a), cubic_near(1 - t, a), cubic_far(2 - t, a)
    return [(below + shift, weight) for shift, weight in enumerate(weights, start=-1)]


def _weighted_corners(x: Array, taps: Sequence[list[_Tap]]) -> list[Array]:
    """For x of (N, C, spatial...) and taps of (N, 1, P), each corner's weighted (N, C, P) values.

    A coordinate that is out of bounds reads zero.
    """
    pixels = reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    terms = []
    for corner in itertools.product(*taps):
        flat: Array | int = 0
        weight: Array | float = 1.0
        insides = []
        for (position, share), length in zip(corner, x.shape[2:], strict=True):
            insides.append((position >= 0) & (position <= length - 1))
            flat = _core.cast(where(insides[-1], position, 0), int64) + flat * length
            weight = share * weight
        assert isinstance(flat, Array)
        values = take_along_axis(pixels, flat, axis=2)
        terms.append(where(reduce(ops.bitwise_and, insides), values * weight, 0))
    return terms


def _apply_padding_mode(at: Array, length: int, padding: _Padding, align_corners: int) -> Array:
    if padding == "zeros":
        return at
    low, span = (0.0, length - 1) if align_corners else (-0.5, length)
    if padding == "reflection" and span:
        turns = ops.abs(at - low)
        turns = turns - ops.floor(turns / (2 * span)) * (2 * span)
        at = span - ops.abs(turns - span) + low
    return clip(at, 0, length - 1)


@converter("GridSample", precision="float32")
@in_float32
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: _Mode = "linear",
    padding_mode: _Padding = "zeros",
) -> Array:
    lengths = x.shape[2:]
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], len(lengths)):
        raise ArgumentError(f"a grid of shape {grid.shape} does not fit shape {x.shape}")
    shape = checked_size((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    points = reshape(grid, (shape[0], 1, math.prod(shape[2:]), len(lengths)))
    taps = []
    for axis, length in enumerate(lengths):
        share = points[..., -1 - axis] + 1
        at = share / 2 * (length - 1) if align_corners else (share * length - 1) / 2
        edge = length, padding_mode, align_corners
        if mode.endswith("cubic"):
            taps.append([(_apply_padding_mode(p, *edge), weight) for p, weight in _taps(at, mode)])
        else:
            taps.append(_taps(_apply_padding_mode(at, *edge), mode))
    return reshape(reduce(ops.add, _weighted_corners(x, taps)), shape)


@converter("DeformConv", precision="float32")
@in_float32
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    offset_group: int = 1,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    check_rank("the input", x, 3, or_more=True)
    (batch, channels, *lengths), window = x.shape, kernel_shape_of(w, kernel_shape)
    attrs = window_attrs(x, window, strides, dilations, "NOTSET", pads)
    counts, rank = output_lengths(lengths, window, attrs), len(lengths)
    size, area, images = math.prod(window), math.prod(counts), batch * offset_group
    if offset.shape != (expected := (batch, offset_group * size * rank, *counts)):
        raise ArgumentError(f"offset must have shape {expected}, not {offset.shape}")
    shifts = reshape(offset, (images, size, rank, area))
    within = np.indices(window).reshape(rank, -1, 1)
    across = np.indices(counts).reshape(rank, 1, -1)
    taps = []
    for axis, (stride, dilation, before, _) in enumerate(zip(*attrs.values(), strict=True)):
        regular = constant_array(across[axis] * stride + within[axis] * dilation - before, x.dtype)
        taps.append(
            _taps(reshape(shifts[:, :, axis] + regular, (images, 1, size * area)), "linear")
        )
    planes = reshape(x, (images, channels // offset_group, *lengths))
    columns = reduce(ops.add, _weighted_corners(planes, taps))
    if mask is not None:
        columns = columns * reshape(mask, (images, 1, size * area))
    columns = reshape(columns, (batch, group, channels // group * size, area))
    y = ops.matmul(reshape(w, (group, w.shape[0] // group, -1)), columns)
    y = reshape(y, (batch, w.shape[0], *counts))
    return y if bias is None else y + along_axis(bias, 1, y.ndim)


@converter("RoiAlign", since=16, host_inputs=["rois", "batch_indices"], precision="float32")
@in_float32
def roi_align(
    x: Array,
    rois: Sequence[Floats],
    batch_indices: Ints,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    """The host reads the boxes, since the number of samples in a bin depends on their sizes."""
    check_rank("the input", x, 4)
    if len(rois) != len(batch_indices) or any(len(box) != 4 for box in rois):
        raise ArgumentError(
            f"rois must have shape ({len(batch_indices)}, 4), to match batch_indices"
        )
    bins = output_height, output_width
    is_centered = coordinate_transformation_mode == "half_pixel"
    shape = checked_size((len(rois), x.shape[1], *bins), x.dtype)
    combine, pool = (ops.add, reductions.mean) if mode == "avg" else (ops.maximum, reductions.max)
    results = []
    for box, image in zip(rois, batch_indices, strict=True):
        left, top, right, bottom = np.array(box, np.float32) * spatial_scale - 0.5 * is_centered
        extents = [n if is_centered else max(n, 1) for n in (bottom - top, right - left)]
        counts = [sampling_ratio or math.ceil(n / m) for n, m in zip(extents, bins, strict=True)]
        if min(counts) < 1:  # A box without area has no samples.
            results.append(zeros(shape[1:], dtype=x.dtype))
            continue
        grid = checked_size((x.shape[1], bins[0], counts[0], bins[1], counts[1]), x.dtype)
        rows = _sample_coordinates(top, extents[0], bins[0] * counts[0], x.shape[2])
        columns = _sample_coordinates(left, extents[1], bins[1] * counts[1], x.shape[3])
        points = [
            constant_array(at.reshape(1, 1, -1), x.dtype)
            for at in np.meshgrid(rows, columns, indexing="ij")
        ]
        terms = _weighted_corners(x[image][None], [_taps(at, "linear") for at in points])
        results.append(pool(reshape(reduce(combine, terms), grid), axis=(2, 4)))
    return stack(results) if results else zeros(shape, dtype=x.dtype)


def _sample_coordinates(
    start: float, extent: float, count: int, length: int
) -> NDArray[np.float64]:
    """Evenly spaced coordinates: clamped within a pixel of the image, or else out of bounds."""
    at = start + (np.arange(count) + 0.5) * extent / count
    return np.where((at < -1) | (at > length), -2, at.clip(0, length - 1))


converter("RoiAlign", host_inputs=["rois", "batch_indices"], precision="float32")(
    partial(roi_align, coordinate_transformation_mode="output_half_pixel")
)
