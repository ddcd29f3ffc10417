"""Parses the key of x[key] into a view (basic indexing) and its advanced indices."""

import operator
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.conversion import asarray
from ferrule._base.dtypes import bool_, int64, is_integer
from ferrule._base.errors import ArgumentError, IndexingError
from ferrule._base.lazy_numpy import np
from ferrule._base.sizes import slice_positions
from ferrule._core import Array, SymInt


class _AdvancedIndex(NamedTuple):
    """An index array or a mask, and the axes of the view that it selects from."""

    array: Array
    axes: range


class Selection(NamedTuple):
    view: Array
    advanced_indices: list[_AdvancedIndex]
    result_axis: int  # Where the advanced indices' broadcast shape goes in the result.

    @property
    def indexed_axes(self) -> list[int]:
        return [axis for entry in self.advanced_indices for axis in entry.axes]


def parse_key(x: Array, key: object) -> Selection:
    given = key if isinstance(key, tuple) else (key,)
    items, ellipsis_axes = _checked_key(x, given)
    lengths, steps = x.shape, x._strides
    shape: list[int] = []
    strides: list[int] = []
    advanced_indices: list[_AdvancedIndex] = []
    axis = shift = 0
    advanced: list[tuple[int, int]] = []  # Each one's position in the key and the view.
    for at, item in enumerate(items):
        used = ellipsis_axes if item is Ellipsis else _axes_used(item)
        if isinstance(item, int):
            _check_bounds(item, axis, lengths[axis])
            advanced.append((at, len(shape)))
            shift += (item + lengths[axis] if item < 0 else item) * steps[axis]
        elif isinstance(item, slice):
            start, count, step = _sliced(item, lengths[axis])
            shape.append(count)
            strides.append(steps[axis] * step if count > 1 else 0)
            shift += steps[axis] * start if count else 0
        else:
            covered = lengths[axis : axis + used]
            if isinstance(item, Array):
                _check_advanced_index(item, given[at], axis, covered)
                advanced.append((at, len(shape)))
                axes = range(len(shape), len(shape) + max(used, 1))
                advanced_indices.append(_AdvancedIndex(item, axes))
            adds_axis = item is not Ellipsis and used == 0
            shape += (1,) if adds_axis else covered
            strides += (0,) if adds_axis else steps[axis : axis + used]
        axis += used

    # NumPy's rule: indexed axes stay in place if their indices are adjacent, or else go first.
    adjacent = advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    view = _core.as_strided(x, tuple(shape), tuple(strides), shift)
    return Selection(view, advanced_indices, advanced[0][1] if adjacent else 0)


def _checked_key(x: Array, given: tuple[object, ...]) -> tuple[list[Any], int]:
    """Return the items, of which one is an ellipsis, and how many axes that stands for."""
    items = [_checked_item(x, item) for item in given]
    ellipsis_axes = x.ndim - sum(map(_axes_used, items))
    if ellipsis_axes < 0:
        raise IndexingError(f"too many indices for an array of shape {x.shape}")
    ellipses = sum([item is Ellipsis for item in items])
    if ellipses > 1:
        raise IndexingError("an index can have only one ellipsis (...)")
    return items if ellipses else [*items, Ellipsis], ellipsis_axes


def _checked_item(x: Array, item: Any) -> Any:
    """Return an int, a slice, None, Ellipsis, or an integer or bool Array on x's device."""
    if type(item) in (int, slice, SymInt) or item is None or item is Ellipsis:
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


def _check_advanced_index(index: Array, given: Any, axis: int, covered: Shape) -> None:
    if index.dtype is bool_:
        # The standard lets any axis of a mask be empty. One with no axes fits anywhere.
        if any(n not in (0, length) for n, length in zip(index.shape, covered, strict=True)):
            raise IndexingError(f"a mask of shape {index.shape} cannot index {covered}")
    elif index.size and not isinstance(given, Array):
        # Check on the host, since a failed kernel would poison the array that it writes.
        for extreme in (np.min(given), np.max(given)):
            _check_bounds(int(extreme), axis, covered[0])


def _check_bounds(index: int, axis: int, length: int) -> None:
    if not -length <= index < length:
        raise IndexingError(f"index {index} is out of range for axis {axis}, of length {length}")


def _axes_used(item: object) -> int:
    if isinstance(item, Array) and item.dtype is bool_:
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def _sliced(part: slice, length: int) -> tuple[int, int, int]:
    try:
        return slice_positions(part, length)
    except TypeError:
        raise IndexingError(f"a slice is made of integers, unlike {part}") from None
    except ValueError:
        raise ArgumentError("a slice's step cannot be 0") from None
