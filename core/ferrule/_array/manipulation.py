"""Reshapes, transposes, broadcasts and concatenation. A result is a view if strides allow."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ferrule import _core
from ferrule._array.arguments import (
    Axes,
    Number,
    Shape,
    ShapeLike,
    check_same_device,
    checked_array,
    checked_axes,
    checked_axis,
    checked_ints,
    checked_matrices,
    checked_shape,
    with_length,
)
from ferrule._array.composites import is_one_op
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._base.sizes import slice_positions
from ferrule._core import Array, DType, ops


def reshape(x: Array, /, shape: ShapeLike, *, copy: bool | None = None) -> Array:
    """Give the elements, in row-major order, another shape. One length may be -1."""
    checked_array("reshape", x)
    lengths = checked_shape("reshape", shape)
    if -1 in lengths:
        known = -math.prod(lengths)
        if lengths.count(-1) > 1 or known <= 0 or x.size % known:
            raise ArgumentError(f"reshape: no length for -1 turns shape {x.shape} into {lengths}")
        lengths = with_length(lengths, lengths.index(-1), x.size // known)
    view = _core.reshape_view(x, lengths)
    if view is not None and not copy:
        return view
    if copy is False:
        raise ArgumentError(f"reshape: copy=False, but this view takes a copy to become {lengths}")
    return reshape(_core.contiguous_copy(x), lengths)


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """Put the axes in the given order."""
    order = checked_axes("permute_dims", axes, checked_array("permute_dims", x).ndim)
    if len(order) != x.ndim:
        raise ArgumentError(f"permute_dims: {axes} must name each axis of shape {x.shape}")
    shape, strides = x.shape, x._strides
    return _core.as_strided(
        x, tuple([shape[axis] for axis in order]), tuple([strides[axis] for axis in order]), 0
    )


def moveaxis(x: Array, source: Axes, destination: Axes, /) -> Array:
    """Move some axes to new positions, and keep the order of the others."""
    sources = checked_axes("moveaxis", source, checked_array("moveaxis", x).ndim)
    destinations = checked_axes("moveaxis", destination, x.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError(f"moveaxis: {source} and {destination} differ in length")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return permute_dims(x, order)


def matrix_transpose(x: Array, /) -> Array:
    """Exchange the last two axes."""
    return _core.matrix_transpose(checked_matrices("matrix_transpose", x))


def expand_dims(x: Array, /, axis: Axes = 0) -> Array:
    """Add axes of length 1, at these positions of the result."""
    added = checked_ints("expand_dims", "axis", axis)
    shape = list(checked_array("expand_dims", x).shape)
    for position in sorted(checked_axes("expand_dims", added, x.ndim + len(added))):
        shape.insert(position, 1)
    return reshape(x, shape)


def squeeze(x: Array, /, axis: Axes) -> Array:
    """Remove axes of length 1."""
    axes = checked_axes("squeeze", axis, checked_array("squeeze", x).ndim)
    if any(x.shape[removed] != 1 for removed in axes):
        raise ArgumentError(f"squeeze: axis {axis} of shape {x.shape} does not have length 1")
    return _core.drop_axes(x, sum([1 << removed for removed in axes]))


def flip(x: Array, /, *, axis: Axes | None = None) -> Array:
    """Reverse the order along some axes, or all."""
    for flipped in checked_axes("flip", axis, checked_array("flip", x).ndim):
        x = slice_axis(x, flipped, slice(None, None, -1))
    return x


def slice_axis(x: Array, axis: int, part: slice) -> Array:
    """x[:, ..., :, part], for an axis that is known to exist."""
    start, count, step = slice_positions(part, x.shape[axis])
    stride = x._strides[axis]
    return _core.as_strided(
        x,
        with_length(x.shape, axis, count),
        with_length(x._strides, axis, stride * step if count > 1 else stride),
        stride * start if count else 0,
    )


def split_axis(x: Array, axis: int, lengths: Sequence[int]) -> list[Array]:
    """Consecutive views of these lengths, along an axis that is known to exist."""
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [slice_axis(x, axis, slice(*part)) for part in bounds]


def diagonal_view(x: Array, offset: int) -> Array:
    """The diagonal of the last two axes. A positive `offset` is above the main one."""
    *batch, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(rows - row, columns - column), 0)
    *strides, down, across = x._strides
    shift = row * down + column * across if length and x.size else 0
    return _core.as_strided(x, (*batch, length), (*strides, down + across), shift)


def unbroadcast_shape(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    """The shape with its broadcast axes, those of stride 0, cut to length 1."""
    return tuple([n if step else min(n, 1) for n, step in zip(shape, strides, strict=True)])


def unbroadcast(x: Array) -> Array:
    """The view of x with its broadcast axes, those of stride 0, cut to length 1."""
    strides = x._strides
    return _core.as_strided(x, unbroadcast_shape(x.shape, strides), strides, 0)


def broadcast_to(x: Array, /, shape: ShapeLike) -> Array:
    """Repeat x along new axes and those of length 1, without copying."""
    return _core.broadcast_to(
        checked_array("broadcast_to", x), checked_shape("broadcast_to", shape)
    )


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that all of these broadcast to."""
    shapes = tuple([checked_shape("broadcast_shapes", shape) for shape in shapes])
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, start=len(result) - len(shape)):
            if length < 0 or (length != 1 and result[axis] not in (1, length)):
                raise ArgumentError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
            if length != 1:
                result[axis] = length
    return tuple(result)


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Broadcast the arrays to one shape."""
    shape = broadcast_shapes(*[checked_array("broadcast_arrays", x).shape for x in arrays])
    return tuple([_core.broadcast_to(x, shape) for x in arrays])


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Join arrays along an existing axis or, if `axis` is None, flattened."""
    arrays = _checked_arrays("concat", arrays)
    if axis is None:
        arrays, axis = [reshape(x, -1) for x in arrays], 0
    first = arrays[0]
    axis = checked_axis("concat", axis, first.ndim)
    for x in arrays:
        if x.ndim != first.ndim or with_length(x.shape, axis, first.shape[axis]) != first.shape:
            raise ArgumentError(
                f"concat: shapes {first.shape} and {x.shape} must agree on every axis but {axis}"
            )
    dtype = reduce(_core.promote, [x.dtype for x in arrays])
    if is_one_op(ops.concat, *arrays) and all(x.dtype is dtype for x in arrays):
        parts = [x for x in arrays if x.size]
        if len(parts) > 1:
            return _nested_concat(parts, axis)
    return concat_in_parts(arrays, axis, dtype)


def _nested_concat(parts: Sequence[Array], axis: int) -> Array:
    """The op takes only a few parts, so a longer list becomes a balanced tree of them."""
    most = ops.concat.input_count
    while len(parts) > 1:
        groups: list[list[Any]] = [list(parts[i : i + most]) for i in range(0, len(parts), most)]
        parts = [
            ops.concat(*(group + [None] * most)[:most], axis=axis) if len(group) > 1 else group[0]
            for group in groups
        ]
    return parts[0]


def concat_in_parts(arrays: Sequence[Array], axis: int, dtype: DType) -> Array:
    """Copy each array into its window of the result, where a graph can also cast it in place."""
    total = sum(x.shape[axis] for x in arrays)
    result = _core.empty(with_length(arrays[0].shape, axis, total), dtype, arrays[0].device)
    start = 0
    for x in arrays:
        stop = start + x.shape[axis]
        ops.copy(_core.cast(x, dtype), out=slice_axis(result, axis, slice(start, stop)))
        start = stop
    return result


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    arrays = _checked_arrays("stack", arrays)
    for x in arrays:
        if x.shape != arrays[0].shape:
            raise ArgumentError(f"stack: shapes {arrays[0].shape} and {x.shape} differ")
    axis = checked_axis("stack", axis, arrays[0].ndim + 1)
    return concat([expand_dims(x, axis) for x in arrays], axis=axis)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Split into one view for each position along an axis."""
    axis = checked_axis("unstack", axis, checked_array("unstack", x).ndim)
    return tuple(
        [squeeze(slice_axis(x, axis, slice(i, i + 1)), axis) for i in range(x.shape[axis])]
    )


def pad(x: Array, widths: Sequence[tuple[int, int]], value: Number | Array = 0) -> Array:
    """Add (before, after) elements to each of the last axes. Without any, x itself is returned."""
    if not any(before or after for before, after in widths):
        return x
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    shape = tuple([length + sum(width) for length, width in zip(x.shape, widths, strict=True)])
    result = _core.empty(shape, x.dtype, x.device)
    if isinstance(value, Array):
        ops.copy(value, out=result)
    else:
        _core.fill(result, value)
    strides = result._strides
    shift = sum(before * stride for (before, _), stride in zip(widths, strides, strict=True))
    ops.copy(x, out=_core.as_strided(result, x.shape, strides, shift))
    return result


def _checked_arrays(caller: str, arrays: Sequence[Array]) -> Sequence[Array]:
    if not isinstance(arrays, Sequence):
        raise DTypeError(f"{caller}: takes a list or tuple of arrays, not {type(arrays).__name__}")
    if not arrays:
        raise ArgumentError(f"{caller}: needs at least one array")
    for x in arrays:
        check_same_device(caller, arrays[0], x)
    return arrays
