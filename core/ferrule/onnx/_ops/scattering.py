"""Writing elements by position."""

import math
from typing import Literal

from ferrule import _core
from ferrule._array.arguments import checked_axis
from ferrule._array.creation import arange, ones_like
from ferrule._array.elementwise import where
from ferrule._array.gathering import as_positions, spread_along, take
from ferrule._array.manipulation import broadcast_to, concat, reshape
from ferrule._core import Array, Op, ops
from ferrule._dtypes import bool_, int64, is_floating
from ferrule._errors import ArgumentError
from ferrule.onnx._ops.common import along, widened
from ferrule.onnx._ops.indexing import cropped_to, flat_positions
from ferrule.onnx._registry import converter

_Reduction = Literal["none", "add", "mul", "max", "min", "mean"]

_COMBINE = {"add": ops.add, "mul": ops.multiply, "max": ops.maximum, "min": ops.minimum}
_COMBINE_BOOLS = _COMBINE | {"add": ops.maximum, "mul": ops.minimum}


@converter("Scatter", "ScatterElements")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: _Reduction = "none"
) -> Array:
    axis = checked_axis("ScatterElements", axis, x.ndim)
    if indices.shape != updates.shape:
        raise ArgumentError(f"indices are {indices.shape} but updates are {updates.shape}")
    if cropped_to(indices, x, axis).shape == x.shape and reduction == "none":
        return ops.scatter(x, as_positions("indices", indices), updates, axis=axis)
    places = cropped_to(indices, reshape(arange(x.size), x.shape), axis)
    positions = ops.gather(places, as_positions("indices", indices), axis=axis)
    rows = _scatter_rows(reshape(x, (x.size, 1)), positions, updates, reduction)
    return reshape(rows, x.shape)


@converter("ScatterND")
def scatter_nd(
    x: Array, indices: Array, updates: Array, *, reduction: _Reduction = "none"
) -> Array:
    positions = flat_positions(indices, x.shape)
    indexed, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    if updates.shape != positions.shape + rest:
        raise ArgumentError(
            f"updates must have shape {positions.shape + rest}, not {updates.shape}"
        )
    rows = reshape(x, (math.prod(indexed), math.prod(rest)))
    return reshape(_scatter_rows(rows, positions, updates, reduction), x.shape)


def _scatter_rows(rows: Array, positions: Array, updates: Array, reduction: _Reduction) -> Array:
    """Combine each row of the updates into that row of a matrix. No position is negative."""
    positions = reshape(positions, positions.size)
    updates = reshape(updates, (positions.size, rows.shape[1]))
    index = spread_along(positions, updates.shape, 0)
    if reduction == "none":
        return ops.scatter(rows, index, updates, axis=0)
    if reduction == "add" and rows.dtype is not bool_:
        return ops.scatter_add(rows, index, updates, axis=0)
    if reduction == "mean":
        return _scatter_mean(rows, index, updates)
    combine = (_COMBINE_BOOLS if rows.dtype is bool_ else _COMBINE)[reduction]
    totals = combine(take(rows, positions, axis=0), _group_totals(combine, positions, updates))
    return ops.scatter(rows, index, totals, axis=0)


def _scatter_mean(rows: Array, index: Array, updates: Array) -> Array:
    dtype = widened(rows).dtype if is_floating(rows.dtype) else int64
    counts = ops.scatter_add(
        ones_like(rows, dtype=dtype), index, ones_like(index, dtype=dtype), axis=0
    )
    sums = ops.scatter_add(_core.cast(rows, dtype), index, _core.cast(updates, dtype), axis=0)
    return _core.cast(sums / counts if is_floating(dtype) else sums // counts, rows.dtype)


def _group_totals(combine: Op, positions: Array, updates: Array) -> Array:
    """Give each update the total of all that share its position, by a scan over them in order."""
    order = ops.argsort(positions, axis=0)
    ordered, totals = take(positions, order), take(updates, order, axis=0)
    for bit in range(max(positions.size - 1, 0).bit_length()):
        reach = 1 << bit
        is_same = (ordered[reach:] == ordered[:-reach])[:, None]
        later = where(is_same, combine(totals[:-reach], totals[reach:]), totals[reach:])
        totals = concat([totals[:reach], later])
    return take(totals, ops.searchsorted(ordered, positions, after_equals=1) - 1, axis=0)


@converter("TensorScatter")
def tensor_scatter(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Array:
    axis = checked_axis("TensorScatter", axis, cache.ndim)
    positions = along(arange(update.shape[axis]), axis, cache.ndim)
    if starts is not None:
        positions = positions + along(starts, 0, cache.ndim)
    if mode == "circular":
        positions = positions % cache.shape[axis]
    return ops.scatter(cache, broadcast_to(positions, update.shape), update, axis=axis)
