"""Nearest-neighbour and linear resizing, as the op `resize` or as gathers along each axis."""

from enum import IntEnum

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.composites import is_one_op, tables_for
from ferrule._array.creation import arange
from ferrule._array.elementwise import clip
from ferrule._array.gather import broadcast_along, take
from ferrule._base.dtypes import working_dtype
from ferrule._core import Array, ops


class Coordinates(IntEnum):
    """The first list of FR_RESIZE_* values."""

    HALF_PIXEL = 0
    ASYMMETRIC = 1
    ALIGN_CORNERS = 2


class ResizeMode(IntEnum):
    """The second."""

    LINEAR = 0
    FLOOR = 1
    CEIL = 2
    ROUND_HALF_DOWN = 3
    ROUND_HALF_UP = 4


def resize(x: Array, shape: Shape, coordinates: Coordinates, mode: ResizeMode) -> Array:
    """Resize each axis to its length in `shape`, in a new array."""
    out = _core.empty(shape, x.dtype, x.device)
    if x.size and out.size and not is_one_op(ops.resize, x):
        return resize_in_parts(x, shape, coordinates, mode)
    return ops.resize(x, coordinates=int(coordinates), mode=int(mode), out=out)


def resize_in_parts(x: Array, shape: Shape, coordinates: int, mode: int) -> Array:
    changed = [axis for axis in range(x.ndim) if shape[axis] != x.shape[axis]]
    if not changed:
        return _core.contiguous_copy(x)
    y = _core.cast(x, working_dtype(x.dtype)) if mode == ResizeMode.LINEAR else x
    # Those that shrink go first. Then the last axis, whose gather is the slowest for each element.
    for axis in sorted(changed, key=lambda axis: (shape[axis] > x.shape[axis], -axis)):
        y = _resize_axis(y, axis, shape[axis], coordinates, mode)
    return _core.cast(y, x.dtype)


def interpolate(x: Array, axis: int, below: Array, above: Array, weights: Array) -> Array:
    """Mix two slices along the axis for each position. The weights are those of the second."""
    first, second = (take(x, positions, axis=axis) for positions in (below, above))
    low, high = (broadcast_along(w, first.shape, axis) for w in (1 - weights, weights))
    return first * low + second * high


def _resize_axis(x: Array, axis: int, new: int, coordinates: int, mode: int) -> Array:
    old = x.shape[axis]
    with tables_for(x.device, old, new):
        numerators, denominator = _fractions(old, new, coordinates)
        below = ops.divide(numerators + _rounding_offset(denominator, mode), denominator)
        tables = [below]
        if mode == ResizeMode.LINEAR:
            weights = _core.cast(numerators - below * denominator, x.dtype) / denominator
            tables += [ops.minimum(below + 1, old - 1), weights]
        tables = [table.to_device(x.device) for table in tables]
    if mode == ResizeMode.LINEAR:
        return interpolate(x, axis, *tables)
    return take(x, tables[0], axis=axis)


def _fractions(old: int, new: int, coordinates: int) -> tuple[Array, int]:
    """Each result's coordinate in the input, as integers over one denominator."""
    if coordinates == Coordinates.HALF_PIXEL:
        start, step, denominator = old - new, 2 * old, 2 * new
    elif coordinates == Coordinates.ASYMMETRIC:
        start, step, denominator = 0, old, new
    else:
        start, step, denominator = 0, old - 1, max(new - 1, 1)
    return clip(arange(new) * step + start, 0, (old - 1) * denominator), denominator


def _rounding_offset(denominator: int, mode: int) -> int:
    """What to add to a numerator, so that a division that rounds down rounds as the mode does."""
    if mode == ResizeMode.CEIL:
        return denominator - 1
    if mode == ResizeMode.ROUND_HALF_DOWN:
        return (denominator - 1) // 2
    return denominator // 2 if mode == ResizeMode.ROUND_HALF_UP else 0
