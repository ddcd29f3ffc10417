"""Torch's dtypes and layouts, and moving data between arrays and torch's CPU tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.dlpack import from_dlpack
from ferrule._array.manipulation import unbroadcast_shape
from ferrule._base.errors import DTypeError
from ferrule._core import Array, Device, DType, ops
from ferrule._device import devices

DTYPES: dict[torch.dtype, DType] = {
    getattr(torch, name): dtype for name, dtype in _core.dtypes.items()
}
TORCH_DTYPES = {dtype: torch_dtype for torch_dtype, dtype in DTYPES.items()}


def dtype_of(torch_dtype: torch.dtype) -> DType:
    try:
        return DTYPES[torch_dtype]
    except KeyError:
        raise DTypeError(f"Ferrule has no dtype for {torch_dtype}") from None


class Layout(NamedTuple):
    """All that torch knows of a tensor without its data, apart from its offset."""

    shape: Shape
    strides: Shape
    dtype: DType
    device: Device

    @classmethod
    def of(cls, tensor: torch.Tensor, device: Device) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), dtype_of(tensor.dtype), device)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last."""
    reach = sum([(length - 1) * step for length, step in zip(shape, strides, strict=True)])
    return 0 if 0 in shape else reach + 1


def has_strides(x: Array, strides: Shape) -> bool:
    """Those of axes with one element do not matter."""
    return x._strides == strides or all(
        length == 1 or ours == theirs
        for length, ours, theirs in zip(x.shape, x._strides, strides, strict=True)
    )


def copy_with_strides(x: Array, strides: Shape) -> Array:
    """Copy x to the start of new memory. Where a stride is 0, x must repeat too."""
    memory = _core.empty((span(x.shape, strides),), x.dtype, x.device)
    distinct = unbroadcast_shape(x.shape, strides)
    source = _core.as_strided(x, distinct, x._strides, 0)
    ops.copy(source, out=_core.as_strided(memory, distinct, strides, 0))
    return _core.as_strided(memory, x.shape, strides, 0)


def borrow(tensor: torch.Tensor) -> Array:
    """An array over a CPU tensor's memory."""
    dtype = dtype_of(tensor.dtype)
    if tensor.numel() == 0:  # A lazy module's parameter has a `size()`, but refuses `shape`.
        return _core.empty(tuple(tensor.size()), dtype, devices.host())
    return from_dlpack(tensor.detach().resolve_conj().resolve_neg())


def download(x: Array, strides: Shape) -> torch.Tensor:
    """Copy an array into a new CPU tensor. Where a stride is 0, x must repeat too."""
    tensor = torch.empty_strided(x.shape, strides, dtype=TORCH_DTYPES[x.dtype], device="cpu")
    if x.size:
        distinct = unbroadcast_shape(x.shape, strides)
        target = tensor.as_strided(distinct, strides)
        if target.dtype is torch.bool:
            target.zero_()  # Or `borrow` would find bytes that are no bools, and make a copy.
        _core.transfer(_core.as_strided(x, distinct, x._strides, 0), borrow(target))
    return tensor


def row_major(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def mapped(function: Callable[[Any], Any], kind: Any, tree: Any) -> Any:
    """Apply a function to each instance of `kind` in an op's arguments or results."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, tuple | list):
        items = [mapped(function, kind, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    if isinstance(tree, dict):
        return {name: mapped(function, kind, item) for name, item in tree.items()}
    return tree


def instances(kind: Any, tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, kind, tree)
    return found
