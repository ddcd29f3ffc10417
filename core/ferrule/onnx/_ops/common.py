"""What many converters share. They run with the device that they compute on as the default."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ferrule import _core
from ferrule._array.arguments import with_length
from ferrule._array.elementwise import clip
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


def listed(setting: Any) -> Any:
    """Some exporters give a scalar where the op's definition asks for a list of one."""
    return [setting] if isinstance(setting, int | float) else setting


def as_scalar(name: str, x: Array) -> Array:
    if x.size != 1:
        raise ArgumentError(f"expected a single value for {name}, not a tensor of shape {x.shape}")
    return reshape(x, ())


def check_rank(name: str, x: Array, rank: int, *, or_more: bool = False) -> None:
    if x.ndim < rank or (x.ndim > rank and not or_more):
        expected = f"{rank} or more" if or_more else rank
        raise ArgumentError(f"{name} must have rank {expected}, but has shape {x.shape}")


def along(vector: Array, axis: int, ndim: int) -> Array:
    """Shape a vector so that it broadcasts along one axis."""
    return reshape(vector, with_length((1,) * ndim, axis, vector.size))


def check_broadcast(*arrays: Array) -> None:
    checked_size(broadcast_shapes(*[x.shape for x in arrays]), arrays[-1].dtype)


def joined(parts: Sequence[Array], axis: int) -> Array:
    if parts:
        checked_size([sum(part.size for part in parts)], parts[0].dtype)
    return concat(parts, axis=axis)


def saturated(x: Array, dtype: DType) -> Array:
    """Round floats to the nearest integer that the dtype has."""
    return _core.cast(clip(ops.round(x), float(iinfo(dtype).min), float(iinfo(dtype).max)), dtype)


def widened(x: Any) -> Any:
    return _core.cast(x, working_dtype(x.dtype)) if isinstance(x, Array) else x


def upcast_if_supported(x: Array) -> Array:
    """As `widened`, but a device that would fall back in float32 keeps the half float."""
    return widened(x) if can_upcast(x.device, x.dtype) else x


def rounded_once(function: _Function) -> _Function:
    """Compute half floats in float32, for an op of several steps."""

    @functools.wraps(function)
    def wrapper(x: Array, *inputs: object, **attributes: object) -> Any:
        results = function(widened(x), *map(widened, inputs), **attributes)
        if isinstance(results, Array):
            return _core.cast(results, x.dtype)
        return tuple(_core.cast(result, x.dtype) for result in results)

    return cast(_Function, wrapper)
