"""repeat, tile, roll, tril, triu and meshgrid, all of which copy."""

from collections.abc import Sequence
from typing import Literal

from ferrule import _core
from ferrule._array.arguments import (
    Axes,
    checked_array,
    checked_axis,
    checked_int,
    checked_ints,
    checked_matrices,
    with_length,
)
from ferrule._array.creation import arange
from ferrule._array.elementwise import where
from ferrule._array.gather import as_indices, broadcast_along, take
from ferrule._array.manipulation import (
    broadcast_to,
    concat,
    expand_dims,
    reshape,
    slice_axis,
)
from ferrule._base.dtypes import int64
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Repeat each element along an axis, or of the flattened array, so many times."""
    checked_array("repeat", x)
    if axis is None:
        x, axis = reshape(x, x.size), 0
    axis = checked_axis("repeat", axis, x.ndim)
    length = x.shape[axis]
    if not isinstance(repeats, Array):
        if checked_int("repeat", "repeats", repeats) < 0:
            raise ArgumentError(f"repeat: cannot repeat {repeats} times")
        expanded = expand_dims(x, axis + 1)
        expanded = broadcast_to(expanded, with_length(expanded.shape, axis + 1, repeats))
        return reshape(
            expanded,
            with_length(x.shape, axis, length * checked_int("repeat", "repeats", repeats)),
            copy=True,
        )

    if repeats.shape not in ((), (1,), (length,)):
        raise ArgumentError(f"repeat: counts of shape {repeats.shape} for {length} elements")
    counts = broadcast_to(as_indices("repeat", repeats), length)
    ends = ops.cumulative_sum(counts, axis=0)
    if length and ops.max((counts < 0) | (ends < 0), axes=1):
        raise ArgumentError("repeat: a count is negative, or their sum is too large")
    positions = arange(int(ends[-1]) if length else 0, device=x.device)
    return take(x, ops.searchsorted(ends, positions, after_equals=1), axis=axis)


def tile(x: Array, repetitions: Sequence[int], /) -> Array:
    """Lay whole copies of x side by side, so many along each of the last axes."""
    counts = checked_ints("tile", "each repetition", repetitions)
    if any(count < 0 for count in counts):
        raise ArgumentError(f"tile: cannot repeat {counts} times")
    shape = (1,) * (len(counts) - checked_array("tile", x).ndim) + x.shape
    x = reshape(x, shape)
    counts = (1,) * (x.ndim - len(counts)) + counts
    tiled = tuple([count * length for count, length in zip(counts, shape, strict=True)])
    # Each axis becomes (copies, elements). Leaving out those of length 1 keeps the rank in bounds.
    axes = [
        axis
        for count, length, stride in zip(counts, shape, x._strides, strict=True)
        for axis in ((count, 0), (length, stride))
        if axis[0] != 1
    ]
    expanded = _core.as_strided(x, tuple([n for n, _ in axes]), tuple([s for _, s in axes]), 0)
    return reshape(expanded, tiled, copy=True)


def roll(x: Array, /, shift: Axes, *, axis: Axes | None = None) -> Array:
    """Shift along some axes, or flattened. Elements that leave one end enter the other."""
    checked_array("roll", x)
    if axis is None:
        return reshape(roll(reshape(x, x.size), shift, axis=0), x.shape)
    shifts, axes = checked_ints("roll", "shift", shift), checked_ints("roll", "axis", axis)
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"roll: {len(shifts)} shifts for {len(axes)} axes")
    if not axes:
        return _core.contiguous_copy(x)
    for steps, along in zip(shifts * (len(axes) // len(shifts)), axes, strict=True):
        along = checked_axis("roll", along, x.ndim)
        cut = -steps % max(x.shape[along], 1)
        x = concat(
            [slice_axis(x, along, part) for part in (slice(cut, None), slice(cut))], axis=along
        )
    return x


def tril(x: Array, /, *, k: int = 0) -> Array:
    """Keep what is on or below the k-th diagonal of each matrix, and zero the rest."""
    return where(_diagonal_offsets("tril", x) <= checked_int("tril", "k", k), x, False)


def triu(x: Array, /, *, k: int = 0) -> Array:
    """Keep what is on or above the k-th diagonal of each matrix, and zero the rest."""
    return where(_diagonal_offsets("triu", x) >= checked_int("triu", "k", k), x, False)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Spread each vector along its own axis of one grid. "xy" exchanges the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    for x in arrays:
        if checked_array("meshgrid", x).ndim != 1:
            raise ArgumentError(f"meshgrid: takes vectors, not shape {x.shape}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple([arrays[axis].size for axis in axes])
    grids = [broadcast_along(x, shape, axis) for x, axis in zip(arrays, axes, strict=True)]
    return tuple(map(_core.contiguous_copy, grids))


def _diagonal_offsets(name: str, x: Array) -> Array:
    """Column minus row at each position of x's matrices, as a strided view of one vector."""
    checked_matrices(name, x)
    if x.size == 0:
        return _core.empty(x.shape, int64, x.device)
    rows, columns = x.shape[-2:]
    numbers = arange(1 - rows, columns, device=x.device)
    return _core.as_strided(numbers, (rows, columns), (-1, 1), rows - 1)
