"""x[key] and x[key] = value, as in NumPy.

Integers, slices, None and ... give a view. Index arrays and masks are then folded into one vector
of positions along one merged axis, for a single gather or scatter.
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.conversion import asarray
from ferrule._array.creation import arange, full
from ferrule._array.gathering import as_positions, check_positions, flat_nonzero, spread_along, take
from ferrule._array.manipulation import broadcast_shapes, broadcast_to, moveaxis, reshape
from ferrule._core import Array, ops
from ferrule._dtypes import bool_, int64, is_floating, is_integer
from ferrule._errors import ArgumentError, DTypeError, IndexingError


class _Pick(NamedTuple):
    """An index array or a mask, and the axes of the view that it selects from."""

    array: Array
    axes: range


class _Selection(NamedTuple):
    view: Array
    picks: list[_Pick]
    result_axis: int  # Where the picks' broadcast shape goes in the result.

    @property
    def picked_axes(self) -> list[int]:
        return [axis for pick in self.picks for axis in pick.axes]


def getitem(x: Array, key: object) -> Array:
    selection = _select(x, key)
    if not selection.picks:
        return selection.view
    _, rows = _as_rows(selection)
    positions = _row_positions(selection)
    start = selection.result_axis
    moved = range(positions.ndim)
    return moveaxis(take(rows, positions, axis=0), moved, [start + axis for axis in moved])


def setitem(x: Array, key: object, value: object) -> None:
    selection = _select(x, key)
    view, picks, start = selection
    if not picks and not isinstance(value, Array | list | tuple | np.ndarray):
        _core.fill(view, value)
        return
    values = _values_for(x, value)
    if not picks:
        ops.copy(_fitted(values, view.shape), out=view)
    elif (
        len(picks) == 1
        and picks[0].array.dtype is bool_
        and picks[0].array.size
        and not values.ndim
    ):
        # No positions are needed, so the host does not have to learn how many there are.
        mask, axes = picks[0]
        ops.where(
            reshape(mask, mask.shape + (1,) * (view.ndim - axes.stop)), values, view, out=view
        )
    else:
        unmerged, rows = _as_rows(selection)
        positions = _row_positions(selection)
        if rows.size == 0:
            check_positions(positions, rows.shape[0])
        rest = rows.shape[1:]
        updates = _fitted(values, (*rest[:start], *positions.shape, *rest[start:]))
        moved = range(positions.ndim)
        updates = moveaxis(updates, [start + axis for axis in moved], moved)
        index = spread_along(reshape(positions, positions.size), rows.shape, 0)
        ops.scatter(rows, index, reshape(updates, index.shape), axis=0, out=rows)
        if not _core.may_overlap(rows, unmerged):
            ops.copy(reshape(rows, unmerged.shape), out=unmerged)


def _select(x: Array, key: object) -> _Selection:
    given = key if isinstance(key, tuple) else (key,)
    items = [_checked_item(x, item) for item in given]
    spare_axes = x.ndim - sum(map(_axes_used, items))
    if spare_axes < 0:
        raise IndexingError(f"too many indices for an array of shape {x.shape}")
    ellipses = sum(item is Ellipsis for item in items)
    if ellipses > 1:
        raise IndexingError("an index can have only one ellipsis (...)")

    lengths, steps = x.shape, x._strides
    shape: list[int] = []
    strides: list[int] = []
    picks: list[_Pick] = []
    axis = shift = 0
    advanced: list[tuple[int, int]] = []  # The place in the key, and in the view, of each.
    for place, item in enumerate(items if ellipses else [*items, Ellipsis]):
        used = spare_axes if item is Ellipsis else _axes_used(item)
        if isinstance(item, int | Array):
            advanced.append((place, len(shape)))
        if isinstance(item, int):
            _check_bounds(item, axis, lengths[axis])
            shift += item % lengths[axis] * steps[axis]
        elif isinstance(item, slice):
            positions = _sliced(item, lengths[axis])
            shape.append(len(positions))
            strides.append(steps[axis] * positions.step if len(positions) > 1 else 0)
            shift += steps[axis] * positions.start if positions else 0
        else:
            covered = lengths[axis : axis + used]
            adds_axis = item is not Ellipsis and used == 0
            if isinstance(item, Array):
                if item.dtype is bool_ and not _mask_fits(item.shape, covered):
                    raise IndexingError(f"a mask of shape {item.shape} cannot index {covered}")
                if item.dtype is not bool_ and item.size and not isinstance(given[place], Array):
                    # Found here, a bad index cannot ruin the array as failed device work would.
                    for extreme in (np.min(given[place]), np.max(given[place])):
                        _check_bounds(int(extreme), axis, lengths[axis])
                picks.append(_Pick(item, range(len(shape), len(shape) + max(used, 1))))
            shape += (1,) if adds_axis else covered
            strides += (0,) if adds_axis else steps[axis : axis + used]
        axis += used

    # NumPy's rule: the picked axes stay in place if their indices are adjacent, or else go first.
    adjacent = advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    view = _core.as_strided(x, tuple(shape), tuple(strides), shift)
    return _Selection(view, picks, advanced[0][1] if adjacent else 0)


def _checked_item(x: Array, item: Any) -> Any:
    """Return an int, a slice, None, Ellipsis, or an integer or bool Array on x's device."""
    if type(item) in (int, slice) or item is None or item is Ellipsis:
        return item
    if isinstance(item, bool | np.bool_ | list | tuple | range | np.ndarray):
        try:
            values = np.asarray(item)
        except ValueError:
            raise IndexingError("this list of indices is not a regular array") from None
        if values.dtype.kind not in "biuf":
            raise IndexingError("an index array must hold 64-bit integers or bools")
        is_untyped = values.size == 0 and not isinstance(item, np.ndarray)
        wide = is_untyped or values.dtype.kind == "i"
        item = asarray(values, dtype=int64 if wide else None, device=x.device)
    if isinstance(item, Array):
        if item.dtype is not bool_ and not is_integer(item.dtype):
            raise IndexingError(f"an index array must hold integers or bools, not {item.dtype}")
        return item
    try:
        return operator.index(item)
    except TypeError:
        raise IndexingError(
            f"an index is an integer, a slice, None, ... or an array, not {type(item).__name__}"
        ) from None


def _mask_fits(mask: Shape, covered: Shape) -> bool:
    """The standard lets any axis of a mask be empty. One with no axes fits anywhere."""
    return all(length in (0, other) for length, other in zip(mask, covered, strict=True))


def _check_bounds(index: int, axis: int, length: int) -> None:
    if not -length <= index < length:
        raise IndexingError(f"index {index} is out of range for axis {axis}, of length {length}")


def _axes_used(item: object) -> int:
    if isinstance(item, Array) and item.dtype is bool_:
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def _sliced(part: slice, length: int) -> range:
    try:
        return range(length)[part]
    except TypeError:
        raise IndexingError(f"a slice is made of integers, unlike {part}") from None
    except ValueError:
        raise ArgumentError("a slice's step cannot be 0") from None


def _as_rows(selection: _Selection) -> tuple[Array, Array]:
    """Return the view with its picked axes first, and that with them merged, perhaps as a copy."""
    axes = selection.picked_axes
    moved = moveaxis(selection.view, axes, range(len(axes)))
    return moved, reshape(moved, (math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))


def _row_positions(selection: _Selection) -> Array:
    view, picks, _ = selection
    indices = [
        flat_nonzero(index) if index.dtype is bool_ else as_positions("index", index)
        for index, _ in picks
    ]
    if len(picks) == 1:
        return indices[0]
    try:
        shape = broadcast_shapes(*[index.shape for index in indices])
    except ArgumentError as error:
        raise IndexingError(f"the index arrays do not match: {error}") from None
    positions = full(shape, 0, device=view.device)
    for index, pick in zip(indices, picks, strict=True):
        length = math.prod([view.shape[axis] for axis in pick.axes])
        # Looking each index up checks it against its own axis, and counts negative ones back.
        checked = take(arange(length, device=view.device), broadcast_to(index, shape))
        positions = positions * length + checked
    return positions


def _values_for(x: Array, value: object) -> Array:
    if isinstance(value, list | tuple):
        # Python numbers take x's dtype, but floats are not truncated to do so.
        truncates = not is_floating(x.dtype) and is_floating(asarray(value, device="cpu").dtype)
        value = asarray(value, device=x.device, dtype=None if truncates and value else x.dtype)
    elif isinstance(value, np.ndarray):
        value = asarray(value, device=x.device)
    if not isinstance(value, Array):
        return full((), value, dtype=x.dtype, device=x.device)  # type: ignore[arg-type]
    if _core.promote(value.dtype, x.dtype) is not x.dtype:
        raise DTypeError(
            f"cannot assign {value.dtype} to an array of {x.dtype} without loss; use astype first"
        )
    return _core.cast(value, x.dtype)


def _fitted(values: Array, shape: Shape) -> Array:
    surplus = max(values.ndim - len(shape), 0)
    if surplus and set(values.shape[:surplus]) == {1}:
        values = reshape(values, values.shape[surplus:])
    try:
        return broadcast_to(values, shape)
    except ArgumentError:
        message = f"cannot assign values of shape {values.shape} to a selection of shape {shape}"
        raise ArgumentError(message) from None
