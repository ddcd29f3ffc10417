"""Reductions and cumulative ops."""

import functools
from collections.abc import Callable
from typing import Any

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.arguments import checked_axes
from ferrule._base.dtypes import bool_, int64, working_dtype
from ferrule._core import Array, Op, ops
from ferrule.torch._aten.registry import Ints, converter, to_opmath, wrap_dim
from ferrule.torch._aten.views import to_dtype
from ferrule.torch._common.tensors import Layout

_Dims = Ints | int | None


def _axes(x: Array, dims: Any) -> _Dims:
    """No dims means all axes. For an overload without `dims`, this gets its dtype or None."""
    is_given = isinstance(dims, int) or (isinstance(dims, list | tuple) and dims)
    return dims if is_given and x.ndim else None


def _to_accumulator_dtype(out: Layout, x: Array) -> Array:
    x = to_dtype(out, x)
    return _core.cast(x, int64 if out.dtype is bool_ else working_dtype(x.dtype))


def _accumulate(function: Callable[..., Array], out: Layout, x: Array, dims: Any, *_: Any) -> Array:
    return function(_to_accumulator_dtype(out, x), axis=_axes(x, dims))


def _reduce(function: Callable[..., Array], _: Layout, x: Array, dims: Any = None, *__: Any) -> Any:
    return function(x, axis=_axes(x, dims))


def _any_or_all(
    function: Callable[..., Array], _: Layout, x: Array, dims: Any = None, *__: Any
) -> Any:
    """Unlike the others, these take an empty list of dims to mean no axes."""
    return function(x, axis=dims if x.ndim else None)


_FAMILIES: list[tuple[Callable[..., Array], Callable[..., Array], tuple[str, ...]]] = [
    (_accumulate, reductions.sum, ("sum", "sum.dim_IntList")),
    (_accumulate, reductions.prod, ("prod", "prod.dim_int")),
    (_accumulate, reductions.mean, ("mean", "mean.dim")),
    (_reduce, reductions.max, ("max", "amax")),
    (_reduce, reductions.min, ("min", "amin")),
    (_reduce, reductions.argmax, ("argmax",)),
    (_reduce, reductions.argmin, ("argmin",)),
    (_any_or_all, reductions.any, ("any", "any.dim", "any.dims")),
    (_any_or_all, reductions.all, ("all", "all.dim", "all.dims")),
]
for _family, _function, _names in _FAMILIES:
    converter(*_names)(functools.partial(_family, _function))


def _values_and_indices(op: Op, _: Layout, x: Array, dim: int, __: bool) -> tuple[Array, Array]:
    x, axis = wrap_dim(x, dim)
    positions = op(x, axis=axis)
    return ops.gather(x, positions, axis=axis), positions


def _cumulative(op: Op, out: Layout, x: Array, dim: int, _: object) -> Array:
    x, axis = wrap_dim(_to_accumulator_dtype(out, x), dim)
    return op(x, axis=axis)


converter("max.dim")(functools.partial(_values_and_indices, ops.argmax))
converter("min.dim")(functools.partial(_values_and_indices, ops.argmin))
converter("cumsum")(functools.partial(_cumulative, ops.cumulative_sum))
converter("cumprod")(functools.partial(_cumulative, ops.cumulative_prod))


@converter("var_mean.correction")
def _var_mean(
    _: Layout, x: Array, dims: _Dims, correction: float | None, __: bool
) -> tuple[Array, Array]:
    axes = checked_axes("var", _axes(x, dims), x.ndim)
    return reductions.var_mean(to_opmath(x), axes, 1 if correction is None else correction)


@converter("var.correction", "var.dim")
def _variance(out: Layout, *arguments: Any) -> Array:
    return _var_mean(out, *arguments)[0]


@converter("linalg_vector_norm")
def _vector_norm(out: Layout, x: Array, order: float, dims: _Dims, _: bool, dtype: object) -> Array:
    magnitudes, axes = abs(to_opmath(x)), _axes(x, dims)
    if dtype is not None:
        magnitudes = to_opmath(to_dtype(out, magnitudes))
    if order == 0:
        return reductions.count_nonzero(magnitudes, axis=axes)
    if abs(order) == float("inf"):
        return (reductions.max if order > 0 else reductions.min)(magnitudes, axis=axes)
    if order == 2:
        return ops.sqrt(reductions.sum(magnitudes * magnitudes, axis=axes))
    return reductions.sum(magnitudes**order, axis=axes) ** (1 / order)
