"""Reductions along some axes, or along all if `axis` is None."""

import builtins
import math

from ferrule import _core
from ferrule._array.arguments import Axes, checked_array, checked_axes, checked_axis, checked_real
from ferrule._array.manipulation import reshape
from ferrule._base.dtypes import (
    bool_,
    checked_dtype,
    int64,
    is_complex,
    is_floating,
    is_unsigned,
    uint64,
    working_dtype,
)
from ferrule._core import Array, DType, Op, ops


def sum(
    x: Array, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """Add up the elements. Without a `dtype`, integers and bools are added in 64 bits."""
    return _reduce("sum", ops.sum, as_accumulator_dtype("sum", x, dtype), axis, keepdims)


def prod(
    x: Array, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """Multiply the elements, in the dtype that `sum` would use."""
    return _reduce("prod", ops.prod, as_accumulator_dtype("prod", x, dtype), axis, keepdims)


def max(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one."""
    return _reduce("max", ops.max, checked_array("max", x), axis, keepdims)


def min(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one."""
    return _reduce("min", ops.min, checked_array("min", x), axis, keepdims)


def any(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    if checked_array("any", x).size == 0:
        return count_nonzero(x, axis=axis, keepdims=keepdims) > 0
    return _reduce("any", ops.max, _core.cast(x, bool_), axis, keepdims)


def all(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    if checked_array("all", x).size == 0:
        return count_nonzero(x, axis=axis, keepdims=keepdims) == 0
    return _reduce("all", ops.min, _core.cast(x, bool_), axis, keepdims)


def count_nonzero(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """How many elements are not zero."""
    flags = _core.cast(_core.cast(checked_array("count_nonzero", x), bool_), int64)
    return _reduce("count_nonzero", ops.sum, flags, axis, keepdims)


def mean(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The average. Integers become the device's default float."""
    values, dtype = _for_statistics("mean", x)
    total = _reduce("mean", ops.sum, values, axis, keepdims)
    return _core.cast(total / _count("mean", x, axis), dtype)


def var(
    x: Array, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The variance: the sum of squared deviations over (their number - `correction`)."""
    values, dtype = _for_statistics("var", x)
    return _narrow(_variance("var", values, axis, correction, keepdims), dtype)


def std(
    x: Array, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The square root of `var`."""
    values, dtype = _for_statistics("std", x)
    return _narrow(ops.sqrt(_variance("std", values, axis, correction, keepdims)), dtype)


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first largest element, in the flattened array if `axis` is None."""
    return _arg_reduce(ops.argmax, x, axis, keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first smallest element, in the flattened array if `axis` is None."""
    return _arg_reduce(ops.argmin, x, axis, keepdims)


def var_mean(x: Array, axes: tuple[int, ...], correction: float) -> tuple[Array, Array]:
    """The op, also for the complex and the empty arrays that it refuses. The axes are kept."""
    if is_complex(x.dtype) or x.size == 0:
        return var_mean_in_parts(x, axes_mask(axes), correction)
    return ops.var_mean(x, axes=axes_mask(axes), correction=correction)


def var_mean_in_parts(x: Array, axes: int, correction: float) -> tuple[Array, Array]:
    count = math.prod([length for axis, length in enumerate(x.shape) if axes >> axis & 1])
    center = ops.sum(x, axes=axes) / count
    deviation = ops.abs(x - center) if is_complex(x.dtype) else x - center
    divisor = builtins.max(count - _whole_if_possible(correction), 0)
    return ops.sum(deviation * deviation, axes=axes) / divisor, center


def reduce_as(x: Array, target: Array) -> Array:
    """Sum x down to the shape of `target`: the inverse of broadcasting. The dtype stays."""
    checked_array("reduce_as", x)
    shape = checked_array("reduce_as", target).shape
    return ops.reduce_as(x, out=_core.empty(shape, x.dtype, x.device))


def axes_mask(axes: tuple[int, ...] | range) -> int:
    """The axes as a bit mask, which is how reduction ops take them."""
    return builtins.sum([1 << axis for axis in axes])


def _reduce(caller: str, op: Op, x: Array, axis: Axes | None, keepdims: bool) -> Array:
    if axis is None:
        mask = (1 << x.ndim) - 1
    elif type(axis) is int:
        mask = 1 << checked_axis(caller, axis, x.ndim)
    else:
        mask = axes_mask(checked_axes(caller, axis, x.ndim))
    result = op(x, axes=mask)
    return result if keepdims else _core.drop_axes(result, mask)


def _arg_reduce(op: Op, x: Array, axis: int | None, keepdims: bool) -> Array:
    checked_array(op.name, x)
    if axis is None:
        return reshape(op(reshape(x, x.size), axis=0), (1,) * x.ndim if keepdims else ())
    axis = checked_axis(op.name, axis, x.ndim)
    return _core.drop_axes(op(x, axis=axis), 0 if keepdims else 1 << axis)


def as_accumulator_dtype(caller: str, x: Array, dtype: DType | None) -> Array:
    checked_array(caller, x)
    if dtype is not None:
        return _core.cast(x, checked_dtype(dtype))
    return x if is_floating(x.dtype) else _core.cast(x, uint64 if is_unsigned(x.dtype) else int64)


def _for_statistics(caller: str, x: Array) -> tuple[Array, DType]:
    """Return x in a dtype whose sums will not overflow, and the dtype of the result."""
    checked_array(caller, x)
    dtype = x.dtype if is_floating(x.dtype) else x.device._default_float
    return _core.cast(x, working_dtype(dtype)), dtype


def _narrow(result: Array, dtype: DType) -> Array:
    return result if is_complex(dtype) else _core.cast(result, dtype)


def _count(caller: str, x: Array, axis: Axes | None) -> int:
    return math.prod([x.shape[reduced] for reduced in checked_axes(caller, axis, x.ndim)])


def _variance(caller: str, x: Array, axis: Axes | None, correction: float, keepdims: bool) -> Array:
    axes = checked_axes(caller, axis, x.ndim)
    correction = checked_real(caller, "correction", correction)
    variance, _ = var_mean(x, axes, correction)
    if not _count(caller, x, axes) > _whole_if_possible(correction):
        variance = variance * math.nan  # The op has divided by 0, and the standard asks for NaN.
    return variance if keepdims else _core.drop_axes(variance, axes_mask(axes))


def _whole_if_possible(correction: float) -> float:
    """A symbolic count stays so only in integer arithmetic."""
    return int(correction) if correction % 1 == 0 else correction
