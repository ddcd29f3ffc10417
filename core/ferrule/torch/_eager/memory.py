"""The torch device's kernels that allocate, copy and view memory. All others build on these."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ferrule import _core
from ferrule._array.elementwise import conj
from ferrule._array.manipulation import unbroadcast
from ferrule._base.dtypes import uint8
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.torch._aten.views import to_dtype
from ferrule.torch._common.schemas import overload
from ferrule.torch._common.storage import RegisteredDevice, copy_bytes, cpu_kernel, set_storage
from ferrule.torch._common.tensors import (
    Layout,
    contiguous_strides,
    dtype_of,
    storage_length,
    to_cpu_tensor,
    view_cpu_tensor,
)
from ferrule.torch._eager.variants import Kernel

_METADATA_ONLY = """view as_strided _reshape_alias unfold view_as_real view_as_complex is_set_to
set_.source_Tensor"""
_TO_COPY = cpu_kernel(overload("_to_copy"))  # The same for every device.
_DENSE_KEYS = torch._C.DispatchKey.CPU, torch._C.DispatchKey.PrivateUse1


class MemoryKernels:
    def __init__(self, registered: RegisteredDevice) -> None:
        self._registered = registered

    def kernels(self) -> dict[str, Kernel]:
        return {name: cpu_kernel(overload(name)) for name in _METADATA_ONLY.split()} | {
            "empty.memory_format": self.empty,
            "empty_strided": self.empty_strided,
            "_copy_from": self.copy,
            "_to_copy": _blocking_copy,
            "_local_scalar_dense": self.item,
            "equal": self.equal,
            "fill_.Scalar": self.fill,
            "zero_": lambda tensor: self.fill(tensor, 0),
            "resize_": self.resize,
            "set_": lambda tensor: self.set(tensor, self._registered.new_storage(0)),
            "set_.source_Storage": self.set,
            "set_.source_Storage_storage_offset": self.set,
            "record_stream": lambda *_: None,  # The runtime keeps memory until work on it is done.
        }

    def empty(self, shape: Sequence[int], memory_format: Any = None, **options: Any) -> Tensor:
        like = torch.empty(shape, memory_format=memory_format, device="meta")
        return self.empty_strided(shape, like.stride(), **options)

    def empty_strided(
        self,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: torch.dtype | None = None,
        device: torch.device | None = None,
        **_: object,
    ) -> Tensor:
        self._registered.check(device)
        if len(shape) != len(strides) or min([*shape, *strides], default=0) < 0:
            raise ArgumentError(f"no tensor has shape {tuple(shape)} and strides {tuple(strides)}")
        element = dtype_of(dtype or torch.get_default_dtype())
        layout = Layout(tuple(shape), tuple(strides), element, self._registered.device)
        return self._registered.empty(layout)

    def copy(self, source: Tensor, target: Tensor, _: bool = False) -> Tensor:
        """Either may be on the CPU, which then does any conversion."""
        if target.is_cpu:
            return target.copy_(self.to_host(source, compact=True))
        out = self._registered.array_of(target)
        if source.is_cpu:
            x = view_cpu_tensor(source.to(target.dtype))
        elif (x := self._registered.values_of(source)).dtype is not out.dtype:
            x = to_dtype(Layout.of(target, out.device), x)
        x = conj(x) if target.is_conj() else x
        x = _core.broadcast_to(-x if target.is_neg() else x, out.shape)
        if x.device is not out.device:
            _check_writable(out)
            _core.transfer(x, out)
        elif x.dtype is uint8 and x._is_contiguous and out._is_contiguous:
            copy_bytes(x, out)
        else:
            ops.copy(x, out=out)
        return target

    def to_host(self, tensor: Tensor, compact: bool = False) -> Tensor:
        """Copy with the same strides: a kernel's results may depend on them, as `det`'s do.

        With `compact`, a tensor with gaps in its storage is made contiguous instead.
        """
        x, strides = self._registered.array_of(tensor), tensor.stride()
        if compact and storage_length(x.shape, strides) > x.size:
            strides = contiguous_strides(x.shape)
        result = to_cpu_tensor(x, strides)
        result = result.conj_physical() if tensor.is_conj() else result
        return -result if tensor.is_neg() else result

    def item(self, tensor: Tensor) -> Any:
        return self._registered.array_of(tensor).item()

    def equal(self, a: Tensor, b: Tensor) -> bool:
        return a.shape == b.shape and bool((a == b).all())

    def fill(self, tensor: Tensor, value: Any) -> Tensor:
        x = self._registered.array_of(tensor)
        number = torch.scalar_tensor(value, dtype=tensor.dtype, device="cpu").item()
        _core.fill(unbroadcast(x), number)
        return tensor

    def resize(self, tensor: Tensor, shape: Sequence[int], memory_format: Any = None) -> Tensor:
        if list(tensor.shape) == shape and memory_format is None:
            return tensor
        strides = torch.empty(shape, memory_format=memory_format, device="meta").stride()
        offset = int(tensor.storage_offset())
        return self.set(tensor, tensor.untyped_storage(), offset, shape, strides)

    def set(
        self,
        tensor: Tensor,
        storage: Any,
        offset: int = 0,
        shape: Sequence[int] | None = None,
        strides: Sequence[int] = (),
    ) -> Tensor:
        """A storage that is too small grows in place, so that the tensor's other views follow."""
        shape = [storage.nbytes() // tensor.itemsize] if shape is None else shape
        strides = strides or contiguous_strides(tuple(shape))
        needed = (offset + storage_length(shape, strides)) * tensor.itemsize
        if 0 not in shape and needed > storage.nbytes() and storage.device == tensor.device:
            self._registered.grow(storage, needed)
        set_storage(tensor, storage, offset, shape, strides)
        return tensor


def can_swap_data(tensor: Tensor, data: Tensor) -> bool:
    """Whether `tensor.data = data` is allowed. If it is not, `Module.to` replaces its parameters.

    Torch's own rule allows it between dense tensors on any of the devices that it knows.
    """
    ours, theirs = torch._C._dispatch_keys(tensor), torch._C._dispatch_keys(data)
    return ours == theirs or all(any(map(keys.has, _DENSE_KEYS)) for keys in (ours, theirs))


def _blocking_copy(tensor: Tensor, **options: Any) -> Any:
    """With `non_blocking`, torch would ask for pinned memory."""
    return _TO_COPY(tensor, **options | {"non_blocking": False})


def _check_writable(x: Array) -> None:
    if x.size and unbroadcast(x).shape != x.shape:
        raise ArgumentError("copy_: cannot write to an expanded tensor; clone it first")
