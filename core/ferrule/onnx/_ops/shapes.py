"""Shape queries, views, and ops that only rearrange or pad elements."""

import math
from typing import Literal

import numpy as np

from ferrule._array import manipulation, rearranging
from ferrule._array.arguments import checked_axes, checked_axis
from ferrule._array.manipulation import permute_dims, slice_axis
from ferrule._array.padding import PadMode, cropped, pad_axes
from ferrule._base.dtypes import int64
from ferrule._base.errors import ArgumentError
from ferrule._core import Array
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Floats, Ints, as_list, check_rank, checked_concat
from ferrule.onnx._ops.kv_cache import Cache, appended
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import constant_array


@converter("Identity", precision="follow")
def identity(x: Array) -> Array:
    return x


@converter("Shape", reads_shape_only=True)
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return constant_array(np.array(x.shape[start:end], np.int64))


@converter("Size", reads_shape_only=True)
def size_of(x: Array) -> Array:
    return constant_array(math.prod(x.shape), int64)


@converter("Reshape", host_inputs=["shape"], precision="follow")
def reshape(x: Array, shape: Ints | int, *, allowzero: int = 0) -> Array:
    lengths = as_list(shape)
    if not allowzero:
        if 0 in lengths[x.ndim :]:
            raise ArgumentError(f"a 0 in {lengths} copies an axis that shape {x.shape} lacks")
        lengths = [x.shape[axis] if n == 0 else n for axis, n in enumerate(lengths)]
    return manipulation.reshape(x, lengths)


@converter("Flatten", precision="follow")
def flatten(x: Array, *, axis: int = 1) -> Array:
    if axis != x.ndim:
        axis = checked_axis("Flatten", axis, x.ndim)
    return manipulation.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converter("Unsqueeze", host_inputs=["axes"], precision="follow")
def unsqueeze(x: Array, axes: Ints | int) -> Array:
    return manipulation.expand_dims(x, axes)


@converter("Squeeze", host_inputs=["axes"], precision="follow")
def squeeze(x: Array, axes: Ints | int | None = None) -> Array:
    if axes is None:
        axes = [axis for axis, length in enumerate(x.shape) if length == 1]
    return manipulation.squeeze(x, axes)


@converter("Transpose", precision="follow")
def transpose(x: Array, *, perm: Ints | None = None) -> Array:
    return permute_dims(x, range(x.ndim)[::-1] if perm is None else perm)


@converter("Expand", host_inputs=["shape"], precision="follow")
def expand(x: Array, shape: Ints | int) -> Array:
    lengths = manipulation.broadcast_shapes(x.shape, tuple(as_list(shape)))
    return manipulation.broadcast_to(x, checked_size(lengths, x.dtype))


@converter("Tile", host_inputs=["repeats"], precision="follow")
def tile(x: Array, repeats: Ints) -> Array:
    if len(repeats) != x.ndim:
        raise ArgumentError(f"{len(repeats)} repeats for shape {x.shape}")
    checked_size([length * count for length, count in zip(x.shape, repeats, strict=True)], x.dtype)
    return rearranging.tile(x, repeats)


@converter("Concat", precision="follow", caches={0: 0})
def concat(*parts: Array, axis: int) -> Array:
    if parts and isinstance(parts[0], Cache):
        return appended(parts[0], parts[1], axis)
    return checked_concat(parts, axis)


@converter("Split", host_inputs=["split"], precision="follow")
def split_tensor(
    x: Array, split: Ints | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> tuple[Array, ...]:
    axis = checked_axis("Split", axis, x.ndim)
    length = x.shape[axis]
    if not split:
        # Only with num_outputs may the last part be shorter.
        size = -(-length // outputs)
        split = [size] * (outputs - 1) + [length - size * (outputs - 1) if num_outputs else size]
    if len(split) != outputs or num_outputs not in (0, outputs):
        raise ArgumentError(f"{num_outputs or len(split)} parts for {outputs} outputs")
    return tuple(checked_split(x, split, axis))


def checked_split(x: Array, lengths: Ints, axis: int) -> list[Array]:
    if sum(lengths) != x.shape[axis] or any(length < 0 for length in lengths):
        raise ArgumentError(f"cannot split axis {axis} of shape {x.shape} into {lengths}")
    return manipulation.split_axis(x, axis, lengths)


@converter("Slice", host_inputs=["starts", "ends", "axes", "steps"], precision="follow")
def slice_of(
    x: Array, starts: Ints, ends: Ints, axes: Ints | int | None = None, steps: Ints | None = None
) -> Array:
    axes = checked_axes("Slice", range(len(starts)) if axes is None else axes, x.ndim)
    steps = steps or [1] * len(axes)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        counts = ", ".join(str(len(part)) for part in (starts, ends, axes, steps))
        raise ArgumentError(f"starts, ends, axes and steps must have one length, not {counts}")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step == 0:
            raise ArgumentError("Slice: a step cannot be 0")
        # Going backwards from before the first element, ONNX keeps it and Python does not.
        x = slice_axis(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


@converter("Pad", host_inputs=["pads", "value", "axes"], precision="follow")
def pad(
    x: Array,
    pads: Ints,
    value: Floats | float | None = None,
    axes: Ints | int | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Array:
    axes = checked_axes("Pad", axes, x.ndim)
    if len(pads) != 2 * len(axes):
        raise ArgumentError(f"{len(pads)} pads for {len(axes)} axes")
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    x, widths = cropped(x, [given.get(axis, (0, 0)) for axis in range(x.ndim)])
    checked_size([n + sum(width) for n, width in zip(x.shape, widths, strict=True)], x.dtype)
    # An empty tensor stands for no value.
    fill, *others = (mode == "constant" and as_list(value)) or [False]
    if others:
        raise ArgumentError(f"expected a single value to pad with, not {1 + len(others)}")
    return pad_axes(x, widths, PadMode[mode.upper()], fill) if any(map(any, widths)) else x


@converter("Trilu", host_inputs=["k"], precision="follow")
def trilu(x: Array, k: int | None = None, *, upper: int = 1) -> Array:
    return (rearranging.triu if upper else rearranging.tril)(x, k=k or 0)


@converter("DepthToSpace", precision="follow")
def depth_to_space(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    check_rank("the input", x, 4)
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        inner, order = (blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)
    else:
        inner, order = (depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    blocks = permute_dims(manipulation.reshape(x, (batch, *inner, height, width)), order)
    return manipulation.reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@converter("SpaceToDepth", precision="follow")
def space_to_depth(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    check_rank("the input", x, 4)
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = manipulation.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    blocks = permute_dims(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return manipulation.reshape(blocks, (batch, channels * blocksize**2, rows, columns))
