"""Converters for ops that rearrange or pick elements."""

import math
from collections.abc import Sequence

from ferrule._array import manipulation
from ferrule._array.arguments import checked_axes, checked_axis
from ferrule._array.conversion import asarray
from ferrule._array.gathering import take
from ferrule._core import Array
from ferrule._dtypes import int64
from ferrule._errors import ArgumentError
from ferrule.onnx._registry import converter

Ints = Sequence[int]


@converter("Identity")
def identity(x: Array) -> Array:
    return x


@converter("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return asarray(x.shape[start:end], dtype=int64, device="cpu")


@converter("Reshape", first_setting=1)
def reshape(x: Array, shape: Ints, *, allowzero: int = 0) -> Array:
    if not allowzero:
        shape = [x.shape[axis] if length == 0 else length for axis, length in enumerate(shape)]
    return manipulation.reshape(x, shape)


@converter("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    if axis != x.ndim:
        axis = checked_axis("Flatten", axis, x.ndim)
    return manipulation.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converter("Unsqueeze", first_setting=1)
def unsqueeze(x: Array, axes: Ints) -> Array:
    return manipulation.expand_dims(x, axes)


@converter("Squeeze", first_setting=1)
def squeeze(x: Array, axes: Ints | None = None) -> Array:
    if axes is None:
        axes = [axis for axis, length in enumerate(x.shape) if length == 1]
    return manipulation.squeeze(x, axes)


@converter("Transpose")
def transpose(x: Array, *, perm: Ints | None = None) -> Array:
    return manipulation.permute_dims(x, range(x.ndim)[::-1] if perm is None else perm)


@converter("Concat")
def concat(*parts: Array, axis: int) -> Array:
    return manipulation.concat(parts, axis=axis)


@converter("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return take(x, indices, axis=axis)


@converter("Slice", first_setting=1)
def slice_of(
    x: Array, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Array:
    axes = checked_axes("Slice", range(len(starts)) if axes is None else axes, x.ndim)
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        if step == 0:
            raise ArgumentError("Slice: a step cannot be 0")
        # Going backwards from before the first element, ONNX keeps it and Python does not.
        x = manipulation.slice_axis(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x
