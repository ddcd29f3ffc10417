"""Cumulative sums and products (scans), and `diff`."""

from ferrule._array.arguments import checked_array, checked_axis, checked_int
from ferrule._array.manipulation import concat, pad, reshape, slice_axis
from ferrule._array.reductions import as_accumulator_dtype
from ferrule._base.dtypes import bool_
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, DType, Op, ops


def cumulative_sum(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """The sum so far at each position, in the dtype that `sum` would use."""
    return _scan(ops.cumulative_sum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """The product so far at each position, in the dtype that `prod` would use."""
    return _scan(ops.cumulative_prod, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: Array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    """Each element minus the one before it, n times over. For bools, whether the two differ."""
    axis = checked_axis("diff", axis, checked_array("diff", x).ndim)
    if checked_int("diff", "n", n) < 0:
        raise ArgumentError(f"diff: n cannot be negative, but is {n}")
    parts = [part for part in (prepend, x, append) if part is not None]
    if len(parts) > 1 or n == 0 or x.shape[axis] == 0:
        x = concat(parts, axis=axis)
    subtract = ops.not_equal if x.dtype is bool_ else ops.subtract
    for _ in range(min(n, x.shape[axis])):
        x = subtract(slice_axis(x, axis, slice(1, None)), slice_axis(x, axis, slice(-1)))
    return x


def _scan(op: Op, x: Array, axis: int | None, dtype: DType | None, initial: int | None) -> Array:
    x = as_accumulator_dtype(op.name, x, dtype)
    if axis is None:
        if x.ndim > 1:
            raise ArgumentError(f"{op.name}: needs an axis, since x has shape {x.shape}")
        x, axis = reshape(x, x.size), 0
    axis = checked_axis(op.name, axis, x.ndim)
    totals = op(x, axis=axis)
    if initial is None:
        return totals
    return pad(totals, [(1, 0)] + [(0, 0)] * (x.ndim - axis - 1), initial)
