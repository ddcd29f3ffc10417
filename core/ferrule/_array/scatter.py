"""Scatter with a reduction, where an index may repeat."""

from typing import Literal

from ferrule import _core
from ferrule._array.creation import ones_like
from ferrule._array.elementwise import where
from ferrule._array.gather import broadcast_along, take
from ferrule._array.manipulation import concat, reshape
from ferrule._base.dtypes import bool_, int64, is_floating, working_dtype
from ferrule._core import Array, Op, ops

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]

_COMBINE = {"add": ops.add, "mul": ops.multiply, "max": ops.maximum, "min": ops.minimum}
_COMBINE_BOOLS = _COMBINE | {"add": ops.maximum, "mul": ops.minimum}


def scatter_rows(rows: Array, positions: Array, updates: Array, reduction: Reduction) -> Array:
    """Combine each row of the updates into that row of a matrix. No position is negative."""
    positions = reshape(positions, positions.size)
    updates = reshape(updates, (positions.size, rows.shape[1]))
    index = broadcast_along(positions, updates.shape, 0)
    if reduction == "none":
        return ops.scatter(rows, index, updates, axis=0)
    if reduction == "add" and rows.dtype is not bool_:
        return ops.scatter_add(rows, index, updates, axis=0)
    if reduction == "mean":
        return _scatter_mean(rows, index, updates)
    combine = (_COMBINE_BOOLS if rows.dtype is bool_ else _COMBINE)[reduction]
    totals = combine(take(rows, positions, axis=0), _segment_totals(combine, positions, updates))
    return ops.scatter(rows, index, totals, axis=0)


def _scatter_mean(rows: Array, index: Array, updates: Array) -> Array:
    dtype = working_dtype(rows.dtype) if is_floating(rows.dtype) else int64
    counts = ops.scatter_add(
        ones_like(rows, dtype=dtype), index, ones_like(index, dtype=dtype), axis=0
    )
    sums = ops.scatter_add(_core.cast(rows, dtype), index, _core.cast(updates, dtype), axis=0)
    return _core.cast(sums / counts if is_floating(dtype) else sums // counts, rows.dtype)


def _segment_totals(combine: Op, positions: Array, updates: Array) -> Array:
    """Give each update the total of all with its index, by a sort and a segmented scan."""
    order = ops.argsort(positions, axis=0)
    ordered, totals = take(positions, order), take(updates, order, axis=0)
    distance = 1
    while distance < positions.size:
        is_same = (ordered[distance:] == ordered[:-distance])[:, None]
        later = where(is_same, combine(totals[:-distance], totals[distance:]), totals[distance:])
        totals = concat([totals[:distance], later])
        distance *= 2
    return take(totals, ops.searchsorted(ordered, positions, after_equals=1) - 1, axis=0)
