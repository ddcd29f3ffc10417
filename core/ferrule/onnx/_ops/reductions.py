"""The Reduce family, ArgMax and ArgMin, cumulative ops and TopK."""

import math
from collections.abc import Callable
from functools import partial

from ferrule import _core
from ferrule._array import reductions, sorting
from ferrule._array.arguments import checked_axes, checked_axis
from ferrule._array.creation import full
from ferrule._array.elementwise import isfinite, where
from ferrule._array.inspection import iinfo
from ferrule._array.manipulation import flip, pad, slice_axis, squeeze
from ferrule._array.powers import floor_sqrt
from ferrule._base.dtypes import bool_, float64, is_floating
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, Op, ops
from ferrule.onnx._ops.common import Ints, as_list, upcast
from ferrule.onnx._registry import converter

_Axes = tuple[int, ...]

# It keeps the reduced axes, and may give a wider dtype.
_Reduction = Callable[[Array, _Axes], Array]


def sum_over(x: Array, axes: _Axes) -> Array:
    return ops.sum(x, axes=reductions.axes_mask(axes))


def max_or_min(op: Op, x: Array, axes: _Axes) -> Array:
    """Reduce by max or min. An empty reduction gives the dtype's lowest or highest value."""
    if all(x.shape[axis] for axis in axes):
        return op(x, axes=reductions.axes_mask(axes))
    if is_floating(x.dtype):
        least, most = -math.inf, math.inf
    elif x.dtype is bool_:
        least, most = False, True
    else:
        least, most = iinfo(x.dtype).min, iinfo(x.dtype).max
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    return full(shape, least if op is ops.max else most, dtype=x.dtype)


def _as_floats(x: Array) -> Array:
    return upcast(x) if is_floating(x.dtype) else _core.cast(x, float64)


def _mean(x: Array, axes: _Axes) -> Array:
    if is_floating(x.dtype):
        return reductions.mean(x, axis=axes, keepdims=True)
    sums = reductions.sum(x, axis=axes, keepdims=True)
    return ops.divide(sums, math.prod(x.shape[axis] for axis in axes))


def _sum_of_squares(x: Array, axes: _Axes) -> Array:
    x = upcast(x)
    return sum_over(x * x, axes)


def _l2_norm(x: Array, axes: _Axes) -> Array:
    squares = _sum_of_squares(_as_floats(x), axes)
    return ops.sqrt(squares) if is_floating(x.dtype) else floor_sqrt(squares)


def _log_sum_exp(x: Array, axes: _Axes) -> Array:
    x = _as_floats(x)
    largest = max_or_min(ops.max, x, axes)
    shift = where(isfinite(largest), largest, 0)
    # A plugin's exp(0) need not be 1, and a result just short of an integer would be truncated.
    terms = where(x == shift, 1, ops.exp(x - shift))
    return ops.log(sum_over(terms, axes)) + shift


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceL1": lambda x, axes: sum_over(ops.abs(x), axes),
    "ReduceL2": _l2_norm,
    "ReduceLogSum": lambda x, axes: ops.log(sum_over(_as_floats(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": partial(max_or_min, ops.max),
    "ReduceMean": _mean,
    "ReduceMin": partial(max_or_min, ops.min),
    "ReduceProd": lambda x, axes: ops.prod(x, axes=reductions.axes_mask(axes)),
    "ReduceSum": sum_over,
    "ReduceSumSquare": _sum_of_squares,
}


def _reduce(
    reduction: _Reduction,
    x: Array,
    axes: Ints | int | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    chosen = checked_axes("axes", as_list(axes) or (() if noop_with_empty_axes else None), x.ndim)
    result = _core.cast(reduction(x, chosen), x.dtype)
    return result if keepdims else squeeze(result, chosen)


def _arg_reduce(
    op: Op, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Array:
    axis = checked_axis(op.name, axis, x.ndim)
    if select_last_index:
        found = x.shape[axis] - 1 - op(flip(x, axis=axis), axis=axis)
    else:
        found = op(x, axis=axis)
    return found if keepdims else squeeze(found, axis)


def _cumulative(
    op: Op, identity: int, x: Array, axis: int, *, exclusive: int = 0, reverse: int = 0
) -> Array:
    axis = checked_axis(op.name, axis, x.ndim)
    x = flip(x, axis=axis) if reverse else x
    if exclusive:
        shifted = pad(x, [(1, 0)] + [(0, 0)] * (x.ndim - axis - 1), identity)
        x = slice_axis(shifted, axis, slice(-1))
    totals = op(x, axis=axis)
    return flip(totals, axis=axis) if reverse else totals


for _name, _reduction in _REDUCTIONS.items():
    _precision = "follow" if _name in ("ReduceMax", "ReduceMin") else "float32"
    converter(_name, host_inputs=["axes"], precision=_precision)(partial(_reduce, _reduction))
converter("ArgMax", precision="float32")(partial(_arg_reduce, ops.argmax))
converter("ArgMin", precision="float32")(partial(_arg_reduce, ops.argmin))
converter("CumSum", host_inputs=["axis"], precision="float32")(
    partial(_cumulative, ops.cumulative_sum, 0)
)
converter("CumProd", host_inputs=["axis"], precision="float32")(
    partial(_cumulative, ops.cumulative_prod, 1)
)


@converter("TopK", host_inputs=["k"], precision="float32")
def top_k(
    x: Array, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """The result is always sorted, which `sorted=0` allows too."""
    axis = checked_axis("TopK", axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ArgumentError(f"cannot take {k} of the {x.shape[axis]} elements on axis {axis}")
    return sorting.top_k(x, k, axis, largest != 0)
