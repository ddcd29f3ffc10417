"""Replaces the parts of torch that would read the device's memory by address, or allocate it."""

from typing import Any

import torch

from ferrule.torch._storage import Binding


def patch_torch(binding: Binding) -> None:
    _route_storages(binding)
    _stream_through_host(binding.torch_device.type)
    _print_on_host(binding)


def _route_storages(binding: Binding) -> None:
    """Torch has no allocator for the device, and would crash wherever it made a bare storage."""
    kind: Any = torch.UntypedStorage
    name = binding.torch_device.type
    make, renew = kind.__new__, kind.new

    def new(cls: Any, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != name:
            return make(cls, *args, **kwargs)
        binding.check(torch.device(device))
        on_host = make(cls, *args)
        storage = binding.new_storage(on_host.nbytes())
        return storage if not args or isinstance(args[0], int) else storage.copy_(on_host)

    def restore(storage: Any, location: str) -> Any:
        if location.partition(":")[0] != name:
            return None
        return kind(storage.nbytes(), device=torch.device(location)).copy_(storage)

    kind.__new__ = staticmethod(new)
    kind.new = lambda x: binding.new_storage(0) if x.device.type == name else renew(x)
    torch.serialization.register_package(0, lambda _: None, restore)


def _stream_through_host(name: str) -> None:
    """`pickle` has torch write and read a storage by its address."""
    kind: Any = torch.UntypedStorage
    write, read = kind._write_file, kind._set_from_file

    def read_through_host(storage: Any, *args: Any) -> Any:
        if storage.device.type != name:
            return read(storage, *args)
        return storage.copy_(read(kind(storage.nbytes()), *args))

    kind._write_file = lambda x, *args: write(x.cpu() if x.device.type == name else x, *args)
    kind._set_from_file = read_through_host


def _print_on_host(binding: Binding) -> None:
    """Choosing a format takes ops, such as `masked_select`, that would be fallback."""
    printing: Any = torch._tensor_str
    as_text = printing._tensor_str
    printing._tensor_str = lambda x, indent: as_text(
        x.cpu() if x.device == binding.torch_device else x, indent
    )
