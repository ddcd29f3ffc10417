"""Ops that create a tensor from a shape, a range or indices."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._array.arguments import checked_axis, with_length
from ferrule._array.creation import arange, eye, full
from ferrule._array.elementwise import where
from ferrule._array.manipulation import expand_dims, reshape
from ferrule._base.dtypes import float32, from_numpy_dtype, int64, is_floating
from ferrule._base.errors import ArgumentError
from ferrule._base.sizes import is_symbolic
from ferrule._base.tracing import untraced
from ferrule._core import Array
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Ints, along_axis, as_list, check_rank
from ferrule.onnx._registry import converter
from ferrule.onnx._shape_tensors import ShapeTensor
from ferrule.onnx._tensors import DTYPES, constant_array


@converter("ConstantOfShape", host_inputs=["shape"])
def constant_of_shape(shape: Ints | int, *, value: NDArray[Any] | None = None) -> Array:
    dtype, number = (float32, 0) if value is None else (from_numpy_dtype(value.dtype), value.item())
    return full(checked_size(as_list(shape), dtype), number, dtype=dtype)


@converter("EyeLike")
def eye_like(x: Array, *, dtype: int = 0, k: int = 0) -> Array:
    check_rank("the input", x, 2)
    rows, columns = x.shape
    return eye(rows, columns, k=k, dtype=DTYPES[dtype] if dtype else x.dtype)


@converter("Range", host_inputs=["start", "limit", "delta"])
def range_of(
    start: Array | ShapeTensor, limit: float, delta: float, *, stash_type: int = 1
) -> Array:
    """Floats are rounded once, from float64, whatever `stash_type` asks for."""
    if start.size != 1:
        raise ArgumentError(
            f"expected a single value for start, not a tensor of shape {start.shape}"
        )
    with untraced():
        first = start.item()
    bounds = first, limit, delta
    is_whole = not is_floating(start.dtype) or (
        any(map(is_symbolic, bounds)) and all(bound % 1 == 0 for bound in bounds)
    )
    if delta == 0 or not (is_whole or math.isfinite((limit - first) / delta)):
        raise ArgumentError(f"{first} to {limit} by {delta} has no finite length")
    if is_whole:
        first, limit, delta = map(math.floor, bounds)
        checked_size([max(0, (limit - first) // delta)], start.dtype)
        return arange(first, limit, delta, dtype=start.dtype)
    (count,) = checked_size([max(0, math.ceil((limit - first) / delta))], start.dtype)
    return constant_array(np.arange(count) * delta + first, start.dtype)


@converter("OneHot", host_inputs=["depth"])
def one_hot(indices: Array, depth: float, values: Array, *, axis: int = -1) -> Array:
    axis, depth = checked_axis("OneHot", axis, indices.ndim + 1), math.trunc(depth)
    classes = expand_dims(_core.cast(indices, int64), axis)
    checked_size(with_length(classes.shape, axis, depth), values.dtype)
    classes = where(classes < 0, classes + depth, classes)
    off, on = reshape(values, 2)
    return where(classes == along_axis(arange(depth), axis, classes.ndim), on, off)
