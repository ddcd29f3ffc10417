"""Gather, scatter, embedding and advanced indexing."""

import math
from typing import Any

from ferrule import _core
from ferrule._array import gather
from ferrule._array.arguments import with_length
from ferrule._array.creation import arange, ones_like, zeros
from ferrule._array.elementwise import where
from ferrule._array.gather import as_indices, take
from ferrule._array.manipulation import broadcast_arrays, broadcast_to, reshape, stack
from ferrule._array.scatter import Reduction, scatter_rows
from ferrule._base.dtypes import bool_, int64, is_floating, uint8
from ferrule._core import Array, ops
from ferrule.torch._aten.elementwise import as_array
from ferrule.torch._aten.registry import converter, to_opmath, wrap_dim
from ferrule.torch._common.tensors import Layout

_REDUCTIONS: dict[str, Reduction] = {"prod": "mul", "amax": "max", "amin": "min"}


def _forbid_negative(index: Array, length: int) -> Array:
    """Torch refuses negative indices here, but our ops wrap them. So move them out of range."""
    index = as_indices("index", index)
    return where(index < 0, index - length, index)


def _cropped(x: Array, shape: tuple[int, ...]) -> Array:
    return x[tuple(map(slice, shape))]


def _flat_indices(x: Array) -> Array:
    return reshape(arange(x.size, device=x.device), x.shape)


@converter("index_select")
def _index_select(_: Layout, x: Array, dim: int, index: Array) -> Array:
    x, axis = wrap_dim(x, dim)
    return take(x, _forbid_negative(index, x.shape[axis]), axis=axis)


@converter("embedding")
def _embedding(out: Layout, weight: Array, index: Array, *_: object) -> Array:
    return _index_select(out, weight, 0, index)


@converter("gather")
def _gather(_: Layout | None, x: Array, dim: int, index: Array, *__: bool) -> Array:
    if index.size == 0:
        return index
    (x, axis), (index, _axis) = wrap_dim(x, dim), wrap_dim(index, dim)
    part = _cropped(x, with_length(index.shape, axis, x.shape[axis]))
    return ops.gather(part, _forbid_negative(index, x.shape[axis]), axis=axis)


def _scatter(x: Array, dim: int, index: Array, updates: Array, reduction: Reduction) -> Array:
    if index.size == 0:
        return x
    (x, axis), (index, _) = wrap_dim(x, dim), wrap_dim(index, dim)
    updates = _cropped(wrap_dim(updates, dim)[0], index.shape)
    covers_x = with_length(index.shape, axis, x.shape[axis]) == x.shape
    if covers_x and reduction in ("none", "add") and x.dtype is not bool_:
        op = ops.scatter if reduction == "none" else ops.scatter_add
        return op(x, _forbid_negative(index, x.shape[axis]), updates, axis=axis)
    positions = _gather(None, _flat_indices(x), axis, index)
    return reshape(scatter_rows(reshape(x, (x.size, 1)), positions, updates, reduction), x.shape)


@converter("scatter.src", "scatter.value")
def _scatter_overwrite(out: Layout, x: Array, dim: int, index: Array, source: Any) -> Array:
    if not isinstance(source, Array):
        source = broadcast_to(as_array(source, x.dtype, out), index.shape)
    return _scatter(x, dim, index, source, "none")


@converter("scatter_add")
def _scatter_add(_: Layout, x: Array, dim: int, index: Array, source: Array) -> Array:
    return _scatter(x, dim, index, source, "add")


@converter("scatter_reduce.two")
def _scatter_reduce(
    out: Layout, x: Array, dim: int, index: Array, source: Array, name: str, include_self: bool
) -> Array:
    if not include_self:
        # Start from the identity. For a maximum or minimum, any of its own updates will do.
        start = source if name in ("amax", "amin") else int(name == "prod")
        x = _scatter_overwrite(out, x, dim, index, start)
    result = _scatter(x, dim, index, source, _REDUCTIONS.get(name, "add"))
    if name != "mean":
        return result
    zero_counts = zeros(x.shape, dtype=int64, device=x.device)
    counts = _scatter(zero_counts, dim, index, ones_like(index, dtype=int64), "add") + int(
        include_self
    )
    counts = _core.cast(ops.maximum(counts, 1), x.dtype)
    return result / counts if is_floating(x.dtype) else result // counts


def _index_key(indices: list[Array | None]) -> tuple[Array | slice, ...]:
    return tuple(
        slice(None) if x is None else _core.cast(x, bool_) if x.dtype is uint8 else x
        for x in indices
    )


@converter("index.Tensor", "_unsafe_index.Tensor")
def _index(_: Layout | None, x: Array, indices: list[Array | None]) -> Array:
    return x[_index_key(indices)]


@converter("index_put", "_unsafe_index_put")
def _index_put(
    out: Layout, x: Array, indices: list[Array | None], values: Array, accumulate: bool
) -> Array:
    if accumulate:
        positions = _flat_indices(x)[_index_key(indices)]
        leading = max(values.ndim - positions.ndim, 0)
        updates = broadcast_to(reshape(values, values.shape[leading:]), positions.shape)
        return scatter_rows(reshape(x, (x.size, 1)), positions, updates, "add")
    result = _core.contiguous_copy(x)
    result[_index_key(indices)] = as_array(values, x.dtype, out)
    return result


@converter("embedding_dense_backward")
def _embedding_backward(
    out: Layout, grad: Array, index: Array, _: int, padding: int, scale_by_frequency: bool
) -> Array:
    grad, index = to_opmath(grad), as_indices("embedding", index)
    sums = zeros(out.shape, dtype=grad.dtype, device=out.device)
    sums = scatter_rows(sums, index, grad, "add")
    if scale_by_frequency:
        counts = zeros((out.shape[0], 1), dtype=grad.dtype, device=out.device)
        counts = scatter_rows(counts, index, ones_like(index, dtype=grad.dtype), "add")
        sums = sums / ops.maximum(counts, 1)
    if padding >= 0:
        sums[padding] = 0
    return sums


@converter("masked_scatter")
def _masked_scatter(out: Layout, x: Array, mask: Array, source: Array) -> Any:
    if source.size == 0:
        return NotImplemented
    mask = reshape(broadcast_to(mask, out.shape), math.prod(out.shape))
    positions = where(mask, ops.cumulative_sum(_core.cast(mask, int64), axis=0) - 1, 0)
    picked = take(reshape(source, source.size), positions)
    return where(reshape(mask, out.shape), reshape(picked, out.shape), x)


@converter("nonzero")
def _nonzero(_: None, x: Array) -> Array:
    if x.ndim == 0:
        return _core.empty((int(bool(x)), 0), int64, x.device)
    return stack(gather.nonzero(x), axis=1)


@converter("masked_select")
def _masked_select(_: None, x: Array, mask: Array) -> Any:
    if mask.dtype is not bool_:
        return NotImplemented
    x, mask = broadcast_arrays(x, mask)
    return reshape(x, x.size)[reshape(mask, mask.size)]
