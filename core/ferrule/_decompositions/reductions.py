"""Reductions from sum and max."""

from ferrule._array.arguments import Shape
from ferrule._array.creation import arange
from ferrule._array.elementwise import isnan, where
from ferrule._array.gather import broadcast_along
from ferrule._array.manipulation import reshape
from ferrule._array.reductions import axes_mask, var_mean_in_parts
from ferrule._base.dtypes import is_floating
from ferrule._core import Array, ops
from ferrule._decompositions.registry import decomposition


def reverse_order(x: Array) -> Array:
    """Map the smallest value to the largest, and back. -x would overflow for integers."""
    return -x if is_floating(x.dtype) else ~x


@decomposition
def min(x: Array, *, axes: int) -> Array:
    return reverse_order(ops.max(reverse_order(x), axes=axes))


@decomposition
def argmax(x: Array, *, axis: int) -> Array:
    is_largest = (x == ops.max(x, axes=1 << axis)) | isnan(x)
    positions = broadcast_along(arange(x.shape[axis], device=x.device), x.shape, axis)
    return ops.min(where(is_largest, positions, x.shape[axis]), axes=1 << axis)


@decomposition
def argmin(x: Array, *, axis: int) -> Array:
    return ops.argmax(reverse_order(x), axis=axis)


@decomposition
def var_mean(x: Array, *, axes: int, correction: float) -> tuple[Array, Array]:
    return var_mean_in_parts(x, axes, correction)


@decomposition(takes_shape=True, takes_complex=True)
def reduce_as(x: Array, *, shape: Shape) -> Array:
    aligned = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis in range(x.ndim) if aligned[axis] != x.shape[axis])
    return reshape(ops.sum(x, axes=axes_mask(axes)) if axes else x, shape)
