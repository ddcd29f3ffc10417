"""x[key] and x[key] = value, as in NumPy.

Basic indexing (integers, slices, None and ...) gives a view. Advanced indices (index arrays and
masks) are then combined into linear indices along one merged axis, for a single gather or scatter.
"""

import math

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.conversion import asarray
from ferrule._array.creation import arange, full
from ferrule._array.gather import as_indices, broadcast_along, check_indices, flat_nonzero, take
from ferrule._array.index_key import Selection, parse_key
from ferrule._array.manipulation import broadcast_shapes, broadcast_to, moveaxis, reshape
from ferrule._base.dtypes import bool_, is_floating
from ferrule._base.errors import ArgumentError, DTypeError, IndexingError
from ferrule._base.lazy_numpy import np
from ferrule._core import Array, ops


def getitem(x: Array, key: object) -> Array:
    selection = parse_key(x, key)
    if not selection.advanced_indices:
        return selection.view
    _, rows = _as_rows(selection)
    positions = _linear_indices(selection)
    start = selection.result_axis
    moved = range(positions.ndim)
    return moveaxis(take(rows, positions, axis=0), moved, [start + axis for axis in moved])


def setitem(x: Array, key: object, value: object) -> None:
    selection = parse_key(x, key)
    view, advanced_indices, _ = selection
    if not advanced_indices and not isinstance(value, Array | list | tuple | np.ndarray):
        _core.fill(view, value)
        return
    values = _values_for(x, value)
    if not advanced_indices:
        ops.copy(_broadcast_values(values, view.shape), out=view)
        return
    mask, axes = advanced_indices[0]
    if len(advanced_indices) == 1 and mask.dtype is bool_ and mask.size and not values.ndim:
        # A masked fill needs no `nonzero`, and so no synchronization.
        mask = reshape(mask, mask.shape + (1,) * (view.ndim - axes.stop))
        ops.where(mask, values, view, out=view)
    else:
        _scatter(values, selection)


def _scatter(values: Array, selection: Selection) -> None:
    unmerged, rows = _as_rows(selection)
    positions = _linear_indices(selection)
    if rows.size == 0:
        check_indices(positions, rows.shape[0])
    start, rest = selection.result_axis, rows.shape[1:]
    updates = _broadcast_values(values, (*rest[:start], *positions.shape, *rest[start:]))
    moved = range(positions.ndim)
    updates = moveaxis(updates, [start + axis for axis in moved], moved)
    index = broadcast_along(reshape(positions, positions.size), rows.shape, 0)
    ops.scatter(rows, index, reshape(updates, index.shape), axis=0, out=rows)
    if not _core.may_overlap(rows, unmerged):
        ops.copy(reshape(rows, unmerged.shape), out=unmerged)


def _as_rows(selection: Selection) -> tuple[Array, Array]:
    """Return the view with its indexed axes first, and the same with them merged (may copy)."""
    axes = selection.indexed_axes
    moved = moveaxis(selection.view, axes, range(len(axes)))
    return moved, reshape(moved, (math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))


def _linear_indices(selection: Selection) -> Array:
    view, advanced_indices, _ = selection
    indices = [
        flat_nonzero(index) if index.dtype is bool_ else as_indices("index", index)
        for index, _ in advanced_indices
    ]
    if len(advanced_indices) == 1:
        return indices[0]
    try:
        shape = broadcast_shapes(*[index.shape for index in indices])
    except ArgumentError as error:
        raise IndexingError(f"the index arrays do not match: {error}") from None
    positions = full(shape, 0, device=view.device)
    for index, entry in zip(indices, advanced_indices, strict=True):
        length = math.prod([view.shape[axis] for axis in entry.axes])
        # The lookup bounds-checks each index against its own axis, and wraps negative ones.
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


def _broadcast_values(values: Array, shape: Shape) -> Array:
    surplus = max(values.ndim - len(shape), 0)
    if surplus and set(values.shape[:surplus]) == {1}:
        values = reshape(values, values.shape[surplus:])
    try:
        return broadcast_to(values, shape)
    except ArgumentError:
        message = f"cannot assign values of shape {values.shape} to a selection of shape {shape}"
        raise ArgumentError(message) from None
