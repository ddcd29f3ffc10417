"""Reading an image between its pixels, at places that the data gives."""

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
from ferrule.onnx._ops.common import Floats, Ints, along, check_rank, rounded_once
from ferrule.onnx._ops.resizing import cubic_far, cubic_near
from ferrule.onnx._ops.windows import window_counts, window_of, window_settings
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import owned

_Mode = Literal["nearest", "linear", "bilinear", "cubic", "bicubic"]
_Padding = Literal["zeros", "border", "reflection"]

# Along one axis: positions that are whole numbers, though perhaps outside, and their weights.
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


def _terms(x: Array, taps: Sequence[list[_Tap]]) -> list[Array]:
    """For x of (N, C, spatial...) and taps of (N, 1, P), each corner's share of (N, C, P).

    Outside x lie zeros.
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


def _kept_inside(at: Array, length: int, padding: _Padding, align_corners: int) -> Array:
    if padding == "zeros":
        return at
    low, span = (0.0, length - 1) if align_corners else (-0.5, length)
    if padding == "reflection" and span:
        turns = ops.abs(at - low)
        turns = turns - ops.floor(turns / (2 * span)) * (2 * span)
        at = span - ops.abs(turns - span) + low
    return clip(at, 0, length - 1)


@converter("GridSample", precision="float32")
@rounded_once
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
            taps.append([(_kept_inside(p, *edge), weight) for p, weight in _taps(at, mode)])
        else:
            taps.append(_taps(_kept_inside(at, *edge), mode))
    return reshape(reduce(ops.add, _terms(x, taps)), shape)


@converter("DeformConv", precision="float32")
@rounded_once
def deformable_conv(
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
    (batch, channels, *lengths), window = x.shape, window_of(w, kernel_shape)
    settings = window_settings(x, window, strides, dilations, "NOTSET", pads)
    counts, rank = window_counts(lengths, window, settings), len(lengths)
    size, area, images = math.prod(window), math.prod(counts), batch * offset_group
    if offset.shape != (expected := (batch, offset_group * size * rank, *counts)):
        raise ArgumentError(f"offset must have shape {expected}, not {offset.shape}")
    shifts = reshape(offset, (images, size, rank, area))
    within = np.indices(window).reshape(rank, -1, 1)
    across = np.indices(counts).reshape(rank, 1, -1)
    taps = []
    for axis, (step, gap, before, _) in enumerate(zip(*settings.values(), strict=True)):
        regular = owned(across[axis] * step + within[axis] * gap - before, x.dtype)
        taps.append(
            _taps(reshape(shifts[:, :, axis] + regular, (images, 1, size * area)), "linear")
        )
    planes = reshape(x, (images, channels // offset_group, *lengths))
    columns = reduce(ops.add, _terms(planes, taps))
    if mask is not None:
        columns = columns * reshape(mask, (images, 1, size * area))
    columns = reshape(columns, (batch, group, channels // group * size, area))
    y = ops.matmul(reshape(w, (group, w.shape[0] // group, -1)), columns)
    y = reshape(y, (batch, w.shape[0], *counts))
    return y if bias is None else y + along(bias, 1, y.ndim)


@converter("RoiAlign", since=16, settings=["boxes", "images"], precision="float32")
@rounded_once
def roi_align(
    x: Array,
    boxes: Sequence[Floats],
    images: Ints,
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
    if len(boxes) != len(images) or any(len(box) != 4 for box in boxes):
        raise ArgumentError(f"rois must have shape ({len(images)}, 4), to match batch_indices")
    bins = output_height, output_width
    is_centered = coordinate_transformation_mode == "half_pixel"
    shape = checked_size((len(boxes), x.shape[1], *bins), x.dtype)
    combine, pool = (ops.add, reductions.mean) if mode == "avg" else (ops.maximum, reductions.max)
    results = []
    for box, image in zip(boxes, images, strict=True):
        left, top, right, bottom = np.array(box, np.float32) * spatial_scale - 0.5 * is_centered
        extents = [n if is_centered else max(n, 1) for n in (bottom - top, right - left)]
        counts = [sampling_ratio or math.ceil(n / m) for n, m in zip(extents, bins, strict=True)]
        if min(counts) < 1:  # A box without area has no samples.
            results.append(zeros(shape[1:], dtype=x.dtype))
            continue
        grid = checked_size((x.shape[1], bins[0], counts[0], bins[1], counts[1]), x.dtype)
        rows = _samples(top, extents[0], bins[0] * counts[0], x.shape[2])
        columns = _samples(left, extents[1], bins[1] * counts[1], x.shape[3])
        points = [
            owned(at.reshape(1, 1, -1), x.dtype) for at in np.meshgrid(rows, columns, indexing="ij")
        ]
        terms = _terms(x[image][None], [_taps(at, "linear") for at in points])
        results.append(pool(reshape(reduce(combine, terms), grid), axis=(2, 4)))
    return stack(results) if results else zeros(shape, dtype=x.dtype)


def _samples(start: float, extent: float, count: int, length: int) -> NDArray[np.float64]:
    """Evenly spaced places. Those within a pixel of the image move onto it, and others well off."""
    at = start + (np.arange(count) + 0.5) * extent / count
    return np.where((at < -1) | (at > length), -2, at.clip(0, length - 1))


converter("RoiAlign", settings=["boxes", "images"], precision="float32")(
    partial(roi_align, coordinate_transformation_mode="output_half_pixel")
)
