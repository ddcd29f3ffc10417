"""Sliding windows over the spatial axes of (N, C, spatial...), as views: im2col with no copy."""

import math
from collections.abc import Mapping, Sequence

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.arguments import Shape
from ferrule._array.creation import arange
from ferrule._array.elementwise import isnan, where
from ferrule._array.manipulation import pad, reshape
from ferrule._core import Array

# An attribute with an entry for each spatial axis, and then zeros.
PerAxis = Sequence[int]


def covered_lengths(
    count: PerAxis, window: PerAxis, stride: PerAxis, dilation: PerAxis
) -> list[int]:
    """How many positions `count` windows cover, on each spatial axis."""
    return [
        (n - 1) * step + (size - 1) * spacing + 1
        for n, size, step, spacing in zip(count, window, stride, dilation, strict=False)
    ]


def window_view(
    x: Array, count: PerAxis, window: PerAxis, stride: PerAxis, dilation: PerAxis
) -> Array:
    """View (N, C, spatial...) as (N, C, count..., window...), where the windows may overlap."""
    outer, steps = x._strides[:2], x._strides[2:]
    across = [step * factor for step, factor in zip(steps, stride, strict=False)]
    within = [step * factor for step, factor in zip(steps, dilation, strict=False)]
    shape = (*x.shape[:2], *count, *window[: len(count)])
    return _core.as_strided(x, shape, (*outer, *across, *within), 0)


def padded_windows(
    x: Array,
    shape: Shape,
    window: PerAxis,
    stride: PerAxis,
    dilation: PerAxis,
    pad_before: PerAxis,
    outside: float,
) -> Array:
    """The input window for each position of the output `shape`, with x padded by `outside`."""
    covered = covered_lengths(shape[2:], window, stride, dilation)
    widths = [
        (before, max(0, needed - before - length))
        for before, needed, length in zip(pad_before, covered, x.shape[2:], strict=False)
    ]
    return window_view(pad(x, widths, outside), shape[2:], window, stride, dilation)


def pool_windows(
    x: Array, shape: Shape, window: PerAxis, attrs: Mapping[str, PerAxis], outside: float
) -> Array:
    """As `padded_windows`, given the attributes of a pool."""
    stride, dilation, pad_before = attrs["stride"], attrs["dilation"], attrs["pad_before"]
    return padded_windows(x, shape, window, stride, dilation, pad_before, outside)


def max_pool_indices(
    pooled: Array, x: Array, window: PerAxis, attrs: Mapping[str, PerAxis]
) -> Array:
    """The index in the flattened x of each window's first maximum."""
    values = pool_windows(x, pooled.shape, window, attrs, -math.inf)
    flat_indices = reshape(arange(x.size, device=x.device), x.shape)
    positions = pool_windows(flat_indices, pooled.shape, window, attrs, x.size)
    is_largest = (values == reshape(pooled, pooled.shape + (1,) * len(window))) | isnan(values)
    return reductions.min(where(is_largest, positions, x.size), axis=range(x.ndim, values.ndim))
