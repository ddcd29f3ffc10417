"""The Gather family, and other ops that select elements by index."""

import math

from ferrule._array.arguments import Shape, checked_axis
from ferrule._array.creation import arange, zeros
from ferrule._array.elementwise import where
from ferrule._array.gather import as_indices, flat_nonzero, nonzero, take, take_along_axis
from ferrule._array.manipulation import reshape, slice_axis, stack
from ferrule._base.dtypes import int64
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import along_axis, check_rank
from ferrule.onnx._registry import converter

_DATA_DEPENDENT = "the shape of its result depends on the data"


@converter("Gather", precision="follow")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = checked_axis("Gather", axis, x.ndim)
    checked_size((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    return take(x, indices, axis=axis)


@converter("GatherElements", precision="follow")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = checked_axis("GatherElements", axis, x.ndim)
    return ops.gather(cropped_to(indices, x, axis), as_indices("indices", indices), axis=axis)


def cropped_to(indices: Array, x: Array, axis: int) -> Array:
    """Slice x to the shape of the indices, which may be shorter on every axis but `axis`."""
    others = [other for other in range(x.ndim) if other != axis]
    if indices.ndim != x.ndim or any(indices.shape[other] > x.shape[other] for other in others):
        raise ArgumentError(f"indices of shape {indices.shape} do not fit in shape {x.shape}")
    for other in others:
        x = slice_axis(x, other, slice(indices.shape[other]))
    return x


@converter("GatherND", precision="follow")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batch = x.shape[:batch_dims]
    if not 0 <= batch_dims < indices.ndim or indices.shape[:batch_dims] != batch:
        raise ArgumentError(f"shapes {x.shape} and {indices.shape} lack {batch_dims} common axes")
    positions = flat_indices(indices, x.shape[batch_dims:])
    indexed = batch_dims + indices.shape[-1]
    starts = arange(math.prod(batch)) * math.prod(x.shape[batch_dims:indexed])
    if batch:
        positions = positions + reshape(starts, batch + (1,) * (positions.ndim - batch_dims))
    return gather(reshape(x, (math.prod(x.shape[:indexed]), *x.shape[indexed:])), positions)


def flat_indices(indices: Array, shape: Shape) -> Array:
    """Turn each index tuple on the last axis into a flat index into the first axes of `shape`."""
    if indices.ndim == 0 or indices.shape[-1] > len(shape):
        raise ArgumentError(f"indices of shape {indices.shape} cannot index shape {shape}")
    positions = zeros(indices.shape[:-1], dtype=int64)
    for axis, length in enumerate(shape[: indices.shape[-1]]):
        positions = positions * length + _checked_indices(indices[..., axis], length)
    return positions


def _checked_indices(indices: Array, length: int) -> Array:
    """Check bounds and wrap negative indices, both by a gather from `arange`."""
    return take(arange(length), indices)


@converter("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Array, indices: Array) -> Array:
    return gather(x[None] if x.ndim == 1 else x, reshape(indices, indices.size), axis=-1)


@converter("ReverseSequence", precision="follow")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    check_rank("the input", x, 2, or_more=True)
    if {batch_axis, time_axis} != {0, 1} or lengths.shape != (x.shape[batch_axis],):
        raise ArgumentError(f"lengths of shape {lengths.shape} do not fit shape {x.shape}")
    times = along_axis(arange(x.shape[time_axis]), time_axis, x.ndim)
    ends = along_axis(as_indices("lengths", lengths), batch_axis, x.ndim)
    return take_along_axis(x, where(times < ends, ends - 1 - times, times), axis=time_axis)


@converter("NonZero", eager_reason=_DATA_DEPENDENT)
def non_zero(x: Array) -> Array:
    return stack(nonzero(x)) if x.ndim else zeros((0, flat_nonzero(x).size), dtype=int64)


@converter("Compress", eager_reason=_DATA_DEPENDENT, precision="follow")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    x = reshape(x, x.size) if axis is None else x
    return take(x, flat_nonzero(condition), axis=axis or 0)
