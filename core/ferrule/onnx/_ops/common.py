"""Helpers for converters. A converter runs with its node's device as the default device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ferrule import _core
from ferrule._array.arguments import with_length
from ferrule._array.elementwise import clip, where
from ferrule._array.gather import as_indices, take
from ferrule._array.inspection import iinfo
from ferrule._array.manipulation import broadcast_shapes, concat, reshape
from ferrule._base.dtypes import working_dtype
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, DType, ops
from ferrule.onnx._capabilities import can_upcast
from ferrule.onnx._limits import checked_size

Ints = Sequence[int]
Floats = Sequence[float]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def as_list(value: Any) -> Any:
    """Some exporters give a scalar where the op's definition asks for a list of one."""
    return [value] if isinstance(value, int | float) else value


def as_scalar(name: str, x: Array) -> Array:
    if x.size != 1:
        raise ArgumentError(f"expected a single value for {name}, not a tensor of shape {x.shape}")
    return reshape(x, ())


def check_rank(name: str, x: Array, rank: int, *, or_more: bool = False) -> None:
    if x.ndim < rank or (x.ndim > rank and not or_more):
        expected = f"{rank} or more" if or_more else rank
        raise ArgumentError(f"{name} must have rank {expected}, but has shape {x.shape}")


def check_shape(name: str, x: Array | None, *allowed: Sequence[int]) -> None:
    if x is not None and x.shape not in map(tuple, allowed):
        expected = " or ".join(dict.fromkeys(str(tuple(shape)) for shape in allowed))
        raise ArgumentError(f"{name} must have shape {expected}, not {x.shape}")


def rows_at(name: str, table: Array, indices: Array) -> Array:
    """Rows of a matrix. A negative index is out of range, and does not count from the end."""
    positions = as_indices(name, indices)
    return take(table, where(positions < 0, positions - table.shape[0], positions), axis=0)


def along_axis(vector: Array, axis: int, ndim: int) -> Array:
    """Shape a vector so that it broadcasts along one axis."""
    return reshape(vector, with_length((1,) * ndim, axis, vector.size))


def check_broadcast(*arrays: Array) -> None:
    checked_size(broadcast_shapes(*[x.shape for x in arrays]), arrays[-1].dtype)


def checked_concat(parts: Sequence[Array], axis: int) -> Array:
    if parts:
        checked_size([sum(part.size for part in parts)], parts[0].dtype)
    return concat(parts, axis=axis)


def saturate_cast(x: Array, dtype: DType) -> Array:
    """Round floats to an integer dtype, and clamp those that are out of its range."""
    return _core.cast(clip(ops.round(x), float(iinfo(dtype).min), float(iinfo(dtype).max)), dtype)


def upcast(x: Any) -> Any:
    """Cast a half-float array to float32, and return anything else as it is."""
    return _core.cast(x, working_dtype(x.dtype)) if isinstance(x, Array) else x


def upcast_if_supported(x: Array) -> Array:
    """As `upcast`, but a device that would fall back in float32 keeps the half float."""
    return upcast(x) if can_upcast(x.device, x.dtype) else x


def in_float32(function: _Function) -> _Function:
    """Compute a converter of several ops in float32, and round only its results to a half float."""

    @functools.wraps(function)
    def wrapper(x: Array, *inputs: object, **attributes: object) -> Any:
        results = function(upcast(x), *map(upcast, inputs), **attributes)
        if isinstance(results, Array):
            return _core.cast(results, x.dtype)
        return tuple(_core.cast(result, x.dtype) for result in results)

    return cast(_Function, wrapper)
