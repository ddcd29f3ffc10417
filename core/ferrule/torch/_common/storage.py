"""Tensors on the torch device. Torch holds their layouts, and each storage holds an array."""

import threading
from typing import Any

import torch

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.elementwise import conj
from ferrule._base.dtypes import float32, uint8
from ferrule._base.errors import UnknownDeviceError, UnsupportedError
from ferrule._core import Array, Device, DType, ops
from ferrule.torch._common.tensors import TORCH_DTYPES, Layout, dtype_of, storage_length

_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SET_STORAGE = torch.library.get_kernel(torch.ops.aten.set_.source_Storage_storage_offset, "CPU")


class RegisteredDevice:
    """The Ferrule device in torch's PrivateUse1 slot. It converts between tensors and arrays."""

    def __init__(self, device: Device, name: str) -> None:
        self.device = device
        self.torch_device = torch.device(name, 0)
        self._lock = threading.Lock()
        # Torch tells storages apart by address. These fake ones are unique, and cannot be mapped.
        self._next_address = 1 << 62

    def check(self, device: torch.device | None) -> None:
        if device is not None and device.index not in (None, 0):
            raise UnknownDeviceError(
                f"there is no torch device {device}: this process has only {self.torch_device}, "
                f"which is {self.device}; choose another with ferrule.torch.use"
            )

    def storage_of(self, memory: Array) -> torch.UntypedStorage:
        """Wrap an array, whose offset must be 0, in a torch storage."""
        size = memory._storage_size
        with self._lock:
            address = self._next_address
            self._next_address += (size | 63) + 1
        storage: Any = torch._C._construct_storage_from_data_pointer(
            address if size else 0, self.torch_device, size
        )
        storage._array = memory
        return storage  # type: ignore[no-any-return]

    def new_storage(self, size: int) -> torch.UntypedStorage:
        return self.storage_of(_core.empty((size,), uint8, self.device))

    def grow(self, storage: Any, size: int) -> None:
        larger: Any = self.new_storage(size)
        if old_size := storage.nbytes():
            copy_bytes(
                _core.view(storage._array, uint8, (old_size,), (1,), 0), larger._array[:old_size]
            )
        storage._swap_data_ptr_(self.new_storage(0))  # Torch swaps only equal or empty ones.
        storage._swap_data_ptr_(larger)
        storage._array = larger._array

    def tensor_of(self, memory: Array, layout: Layout) -> torch.Tensor:
        """Wrap an array in a new tensor. Nothing else may use its memory."""
        tensor = torch._C._acc.create_empty_tensor((0,), TORCH_DTYPES[layout.dtype])
        set_storage(tensor, self.storage_of(memory), 0, layout.shape, layout.strides)
        return tensor

    def empty(self, layout: Layout) -> torch.Tensor:
        memory = _core.empty(
            (storage_length(layout.shape, layout.strides),), layout.dtype, self.device
        )
        return self.tensor_of(memory, layout)

    def array_of(self, tensor: torch.Tensor) -> Array:
        """A view of a tensor's memory, which ignores its conj and neg bits."""
        return self._view(tensor, tensor.size(), tensor.stride(), dtype_of(tensor.dtype))

    def values_of(self, tensor: torch.Tensor) -> Array:
        """As `array_of`, but a copy with the conj and neg bits resolved if either is set."""
        return self.read(tensor, tensor.size(), tensor.stride(), tensor.dtype)

    def read(self, tensor: torch.Tensor, shape: Shape, strides: Shape, dtype: torch.dtype) -> Array:
        """As `values_of`, for a caller that has the tensor's layout at hand."""
        x = self._view(tensor, shape, strides, dtype_of(dtype))
        x = conj(x) if dtype.is_complex and tensor.is_conj() else x
        return -x if tensor.is_neg() else x

    def _view(self, tensor: torch.Tensor, shape: Shape, strides: Shape, dtype: DType) -> Array:
        try:
            memory = tensor.untyped_storage()._array  # type: ignore[attr-defined]
        except AttributeError:
            if tensor.numel() == 0:
                return _core.empty(shape, dtype, self.device)
            raise UnsupportedError(
                f"this tensor's storage holds no memory of {self.device}; a slice of a storage "
                "does not, so slice the tensor"
            ) from None
        offset = int(tensor.storage_offset())
        return _core.view(memory, dtype, shape, strides, offset and offset * dtype.itemsize)


def set_storage(
    tensor: torch.Tensor, storage: torch.UntypedStorage, offset: int, shape: Any, strides: Any
) -> None:
    """The CPU's kernel touches no data, so long as the storage is large enough."""
    _SET_STORAGE.call_boxed(_CPU_KEYS, tensor, storage, offset, shape, strides)


def copy_bytes(source: Array, target: Array) -> None:
    """Torch copies storages as contiguous uint8, which few devices have a kernel for."""
    if (source.size | source._offset | target._offset) % float32.itemsize:
        _core.transfer(source, target)
        return
    shape = (source.size // float32.itemsize,)
    source, target = (_core.view(x, float32, shape, (1,), 0) for x in (source, target))
    ops.copy(source, out=target)


def cpu_kernel(op: Any) -> Any:
    """Torch's CPU kernel, which serves any device if the op changes only metadata."""
    kernel = torch.library.get_kernel(op, "CPU")
    return lambda *args, **kwargs: kernel.call_boxed(_CPU_KEYS, *args, **kwargs)


registered: RegisteredDevice | None = None  # Set once, by `use`.
