"""Monkey-patches the parts of torch that would allocate device memory, or read it by address."""

from typing import Any

import torch

from ferrule.torch._common.storage import RegisteredDevice


def patch_torch(registered: RegisteredDevice) -> None:
    _patch_storage_constructors(registered)
    _patch_storage_file_io(registered.torch_device.type)
    _patch_printing(registered)


def _patch_storage_constructors(registered: RegisteredDevice) -> None:
    """Torch has no allocator for the device, and would crash wherever it made a bare storage."""
    storage_class: Any = torch.UntypedStorage
    name = registered.torch_device.type
    original_constructor, original_new = storage_class.__new__, storage_class.new

    def new(cls: Any, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != name:
            return original_constructor(cls, *args, **kwargs)
        registered.check(torch.device(device))
        on_host = original_constructor(cls, *args)
        storage = registered.new_storage(on_host.nbytes())
        return storage if not args or isinstance(args[0], int) else storage.copy_(on_host)

    def restore(storage: Any, location: str) -> Any:
        if location.partition(":")[0] != name:
            return None
        return storage_class(storage.nbytes(), device=torch.device(location)).copy_(storage)

    storage_class.__new__ = staticmethod(new)
    storage_class.new = lambda x: (
        registered.new_storage(0) if x.device.type == name else original_new(x)
    )
    torch.serialization.register_package(0, lambda _: None, restore)


def _patch_storage_file_io(name: str) -> None:
    """`pickle` has torch write and read a storage by its address."""
    storage_class: Any = torch.UntypedStorage
    write, read = storage_class._write_file, storage_class._set_from_file

    def read_through_host(storage: Any, *args: Any) -> Any:
        if storage.device.type != name:
            return read(storage, *args)
        return storage.copy_(read(storage_class(storage.nbytes()), *args))

    storage_class._write_file = lambda x, *args: write(
        x.cpu() if x.device.type == name else x, *args
    )
    storage_class._set_from_file = read_through_host


def _patch_printing(registered: RegisteredDevice) -> None:
    """Print a host copy. The formatter calls ops, such as `masked_select`, that would fall back."""
    printing: Any = torch._tensor_str
    as_text = printing._tensor_str
    printing._tensor_str = lambda x, indent: as_text(
        x.cpu() if x.device == registered.torch_device else x, indent
    )
