"""Reductions, running totals and sorting."""

import functools
from collections.abc import Callable
from typing import Any

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.manipulation import reshape, slice_axis
from ferrule._base.dtypes import bool_, int64, working_dtype
from ferrule._core import Array, Op, ops
from ferrule.torch._aten.elementwise import common_dtype
from ferrule.torch._aten.table import Ints, converter, widened, with_axis
from ferrule.torch._aten.views import converted
from ferrule.torch._tensors import Layout

_Dims = Ints | int | None


def _axes(x: Array, dims: Any) -> _Dims:
    """No dims means all. An overload without that argument has its dtype, or nothing, here."""
    is_given = isinstance(dims, int) or (isinstance(dims, list | tuple) and dims)
    return dims if is_given and x.ndim else None


def _accumulated(out: Layout, x: Array) -> Array:
    x = converted(out, x)
    return _core.cast(x, int64 if out.dtype is bool_ else working_dtype(x.dtype))


def _accumulate(function: Callable[..., Array], out: Layout, x: Array, dims: Any, *_: Any) -> Array:
    return function(_accumulated(out, x), axis=_axes(x, dims))


def _select(function: Callable[..., Array], _: Layout, x: Array, dims: Any = None, *__: Any) -> Any:
    return function(x, axis=_axes(x, dims))


def _test(function: Callable[..., Array], _: Layout, x: Array, dims: Any = None, *__: Any) -> Any:
    """Unlike the others, these take an empty list of dims to mean none."""
    return function(x, axis=dims if x.ndim else None)


_FAMILIES: list[tuple[Callable[..., Array], Callable[..., Array], tuple[str, ...]]] = [
    (_accumulate, reductions.sum, ("sum", "sum.dim_IntList")),
    (_accumulate, reductions.prod, ("prod", "prod.dim_int")),
    (_accumulate, reductions.mean, ("mean", "mean.dim")),
    (_select, reductions.max, ("max", "amax")),
    (_select, reductions.min, ("min", "amin")),
    (_select, reductions.argmax, ("argmax",)),
    (_select, reductions.argmin, ("argmin",)),
    (_test, reductions.any, ("any", "any.dim", "any.dims")),
    (_test, reductions.all, ("all", "all.dim", "all.dims")),
]
for _family, _function, _names in _FAMILIES:
    converter(*_names)(functools.partial(_family, _function))


def _extreme_and_position(op: Op, _: Layout, x: Array, dim: int, __: bool) -> tuple[Array, Array]:
    x, axis = with_axis(x, dim)
    positions = op(x, axis=axis)
    return ops.gather(x, positions, axis=axis), positions


def _running(op: Op, out: Layout, x: Array, dim: int, _: object) -> Array:
    x, axis = with_axis(_accumulated(out, x), dim)
    return op(x, axis=axis)


converter("max.dim")(functools.partial(_extreme_and_position, ops.argmax))
converter("min.dim")(functools.partial(_extreme_and_position, ops.argmin))
converter("cumsum")(functools.partial(_running, ops.cumulative_sum))
converter("cumprod")(functools.partial(_running, ops.cumulative_prod))


@converter("var.correction", "var.dim")
def _variance(_: Layout, x: Array, dims: _Dims, correction: float | None, __: bool) -> Array:
    x, axes = widened(x), _axes(x, dims)
    deviations = abs(x - reductions.mean(x, axis=axes, keepdims=True))
    squares = reductions.sum(deviations * deviations, axis=axes)
    count = x.size // max(squares.size, 1)
    return squares / max(count - (1 if correction is None else correction), 0)


@converter("var_mean.correction")
def _variance_and_mean(out: Layout, x: Array, dims: _Dims, *rest: Any) -> tuple[Array, Array]:
    return _variance(out, x, dims, *rest), reductions.mean(x, axis=_axes(x, dims))


@converter("linalg_vector_norm")
def _norm(out: Layout, x: Array, order: float, dims: _Dims, _: bool, dtype: object) -> Array:
    sizes, axes = abs(widened(x)), _axes(x, dims)
    if dtype is not None:
        sizes = widened(converted(out, sizes))
    if order == 0:
        return reductions.count_nonzero(sizes, axis=axes)
    if abs(order) == float("inf"):
        return (reductions.max if order > 0 else reductions.min)(sizes, axis=axes)
    if order == 2:
        return ops.sqrt(reductions.sum(sizes * sizes, axis=axes))
    return reductions.sum(sizes**order, axis=axes) ** (1 / order)


@converter("sort")
def _sort(out: Layout, x: Array, dim: int, descending: bool) -> Any:
    return _top(out, x, None, dim, descending)


@converter("sort.stable")
def _stable_sort(out: Layout, x: Array, _: object, dim: int, descending: bool) -> Any:
    return _top(out, x, None, dim, descending)


@converter("topk")
def _top(_: Layout, x: Array, count: int | None, dim: int, largest: bool, *__: bool) -> Any:
    x, axis = with_axis(x, dim)
    order = slice_axis(ops.argsort(x, axis=axis, descending=int(largest)), axis, slice(count))
    return ops.gather(x, order, axis=axis), order


@converter("isin.Tensor_Tensor")
def _is_in(_: Layout, x: Array, members: Array, __: bool, invert: bool) -> Any:
    """By comparing all pairs, which needs no sorting kernel. So only for a few members."""
    if members.size > 64:
        return NotImplemented
    dtype = common_dtype(x, members)
    pairs = _core.cast(x, dtype)[..., None] == reshape(_core.cast(members, dtype), members.size)
    found = reductions.any(pairs, axis=-1)
    return ~found if invert else found
