"""Torch's dtypes and layouts, and moving data between arrays and torch's CPU tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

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
    """A tensor's metadata, apart from its storage offset. It is no `torch.layout`."""

    shape: Shape
    strides: Shape
    dtype: DType
    device: Device

    @classmethod
    def of(cls, tensor: torch.Tensor, device: Device) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), dtype_of(tensor.dtype), device)


def storage_length(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of storage a tensor spans, from its first to its last."""
    last_offset = sum(
        [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    )
    return 0 if 0 in shape else last_offset + 1


def has_strides(x: Array, strides: Shape) -> bool:
    """The strides of axes of length 1 are ignored."""
    return x._strides == strides or all(
        length == 1 or ours == theirs
        for length, ours, theirs in zip(x.shape, x._strides, strides, strict=True)
    )


def copy_with_strides(x: Array, strides: Shape) -> Array:
    """Copy x to the start of new memory. Where a stride is 0, x must be broadcast too."""
    memory = _core.empty((storage_length(x.shape, strides),), x.dtype, x.device)
    unbroadcast = unbroadcast_shape(x.shape, strides)
    source = _core.as_strided(x, unbroadcast, x._strides, 0)
    ops.copy(source, out=_core.as_strided(memory, unbroadcast, strides, 0))
    return _core.as_strided(memory, x.shape, strides, 0)


def view_cpu_tensor(tensor: torch.Tensor) -> Array:
    """An array over a CPU tensor's memory, or over a copy if its conj or neg bit is set."""
    dtype = dtype_of(tensor.dtype)
    if tensor.numel() == 0:  # A lazy module's parameter has a `size()`, but refuses `shape`.
        return _core.empty(tuple(tensor.size()), dtype, devices.host())
    return from_dlpack(tensor.detach().resolve_conj().resolve_neg())


def to_cpu_tensor(x: Array, strides: Shape) -> torch.Tensor:
    """Copy an array into a new CPU tensor. Where a stride is 0, x must be broadcast too."""
    tensor = torch.empty_strided(x.shape, strides, dtype=TORCH_DTYPES[x.dtype], device="cpu")
    if x.size:
        unbroadcast = unbroadcast_shape(x.shape, strides)
        target = tensor.as_strided(unbroadcast, strides)
        if target.dtype is torch.bool:
            target.zero_()  # `from_dlpack` would copy bytes that are neither 0 nor 1.
        _core.transfer(_core.as_strided(x, unbroadcast, x._strides, 0), view_cpu_tensor(target))
    return tensor


def contiguous_strides(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
