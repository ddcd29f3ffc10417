"""The Scatter family."""

import math
from typing import Literal

from ferrule import _core
from ferrule._array.arguments import checked_axis
from ferrule._array.creation import arange
from ferrule._array.gather import as_indices
from ferrule._array.manipulation import reshape
from ferrule._array.scatter import Reduction, scatter_rows
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._ops.common import along_axis, check_rank, upcast_if_supported
from ferrule.onnx._ops.indexing import cropped_to, flat_indices
from ferrule.onnx._ops.kv_cache import Cache, scattered
from ferrule.onnx._registry import converter


def _scatter_rows(rows: Array, positions: Array, updates: Array, reduction: Reduction) -> Array:
    if reduction not in ("add", "mul"):
        return scatter_rows(rows, positions, updates, reduction)
    totals = scatter_rows(
        upcast_if_supported(rows), positions, upcast_if_supported(updates), reduction
    )
    return _core.cast(totals, rows.dtype)


@converter("Scatter", "ScatterElements", precision="follow")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: Reduction = "none"
) -> Array:
    axis = checked_axis("ScatterElements", axis, x.ndim)
    if indices.shape != updates.shape:
        raise ArgumentError(f"indices are {indices.shape} but updates are {updates.shape}")
    if cropped_to(indices, x, axis).shape == x.shape and reduction == "none":
        return ops.scatter(x, as_indices("indices", indices), updates, axis=axis)
    places = cropped_to(indices, reshape(arange(x.size), x.shape), axis)
    positions = ops.gather(places, as_indices("indices", indices), axis=axis)
    rows = _scatter_rows(reshape(x, (x.size, 1)), positions, updates, reduction)
    return reshape(rows, x.shape)


@converter("ScatterND", precision="follow")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: Reduction = "none") -> Array:
    positions = flat_indices(indices, x.shape)
    indexed, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    if updates.shape != positions.shape + rest:
        raise ArgumentError(
            f"updates must have shape {positions.shape + rest}, not {updates.shape}"
        )
    rows = reshape(x, (math.prod(indexed), math.prod(rest)))
    return reshape(_scatter_rows(rows, positions, updates, reduction), x.shape)


@converter("TensorScatter", precision="follow", caches={0: 0})
def tensor_scatter(
    cache: Array | Cache,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Array:
    shape = cache.buffer.shape if isinstance(cache, Cache) else cache.shape
    axis = checked_axis("TensorScatter", axis, len(shape))
    check_rank("update", update, len(shape))
    positions = along_axis(arange(update.shape[axis]), axis, len(shape))
    if starts is not None:
        positions = positions + along_axis(starts, 0, len(shape))
    if mode == "circular":
        positions = positions % shape[axis]
    return scattered(cache, positions, update, axis)
