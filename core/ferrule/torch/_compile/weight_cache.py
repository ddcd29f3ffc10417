"""Caches copies of CPU weights on the device, for all the graphs that read them.

A tensor's version counter misses fused optimizers and writes through `.data`. So its storage is
marked copy-on-write, with no second owner: torch clears that mark before any write, and copies
nothing. A weight without the mark is compared with its cached copy.
"""

import contextlib
import operator
import os
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ferrule import _core
from ferrule._array.conversion import peek
from ferrule._base import caches
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule.torch._common.tensors import view_cpu_tensor

_torch: Any = torch._C
_lock = threading.Lock()
_snapshots = WeakIdKeyDictionary()  # By tensor.


class CachedWeight:
    """A weight's values on one device. The array must not be written.

    Only the cache holds this object, so a weak reference to it tells when the array is out of date.
    """

    def __init__(self, array: Array) -> None:
        self.array = array
        self.on_host: Array | None = None  # To compare with, while the storage has no mark.


class _Snapshot:
    """A tensor's values at one time, on each device that has asked for them."""

    def __init__(self, tensor: Tensor) -> None:
        copies: dict[Device, CachedWeight] = {}
        self.copies = copies
        self._metadata = _metadata(tensor)
        # A tensor outlives its storage when `.data` is assigned, as `Module.to` does.
        self._storage = weakref.ref(tensor.untyped_storage(), lambda _: copies.clear())
        self._mark = object()

    def describes(self, tensor: Tensor) -> bool:
        return self._storage() is tensor.untyped_storage() and self._metadata == _metadata(tensor)

    def is_marked(self, tensor: Tensor) -> bool:
        mark = getattr(tensor.untyped_storage(), "_ferrule_mark", None)
        return mark is self._mark and _torch._is_cow_tensor(tensor)

    def mark(self, tensor: Tensor) -> None:
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:  # The memory is not torch's own, but NumPy's or a file's, or shared.
            return
        tensor.untyped_storage()._ferrule_mark = self._mark  # type: ignore[attr-defined]
        self.drop_host_copies()

    def drop_host_copies(self) -> None:
        for copy in list(self.copies.values()):
            copy.on_host = None

    def equals(self, tensor: Tensor) -> bool:
        """Bit for bit, since NaNs differ from themselves and the two zeros do not."""
        if (copy := next(iter(self.copies.values()), None)) is None:
            return False
        if copy.on_host is None:
            copy.on_host = copy.array.to_device(devices.host())
        bits = f"u{tensor.itemsize}" if tensor.itemsize <= 8 else f"V{tensor.itemsize}"
        current, cached = peek(view_cpu_tensor(tensor)), peek(copy.on_host)
        return np.array_equal(current.view(bits), cached.view(bits))


def _metadata(tensor: Tensor) -> tuple[object, ...]:
    return tensor._version, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _is_sole_owner(tensor: Tensor) -> bool:
    """Another owner may be a NumPy or DLPack view, whose writes would not clear the mark."""
    holders: int = _torch._storage_Use_Count(tensor.untyped_storage()._cdata)
    handles: int = tensor._use_count()  # type: ignore[attr-defined]
    return holders == 2 and handles == 1  # The tensor holds it, and the storage's Python object.


def _is_in_safetensors(address: int) -> bool:
    """Whether it lies in a private mapping of such a file, whose header begins at byte 8."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            bounds, access, *_, path = line.split(maxsplit=5)
            start, end = (int(x, 16) for x in bounds.split(b"-"))
            if start <= address < end and access == b"rw-p" and path.startswith(b"/"):
                with Path(os.fsdecode(path)).open("rb") as file:
                    return file.read(10)[8:] == b'{"'
    return False


def _materialize_if_mapped(tensor: Tensor) -> None:
    """`from_pretrained` leaves weights in their file's mapping, which can have no mark."""
    storage: Any = tensor.untyped_storage()
    if not storage.resizable() and _is_in_safetensors(_torch._data_address(tensor)):
        storage._ferrule_mapping = storage.clone()  # Kept, since another thread may be reading it.
        storage._swap_data_ptr_(storage._ferrule_mapping)


def _evict(device: Device) -> None:
    with _lock:
        for snapshot in list(_snapshots.values()):
            snapshot.copies.pop(device, None)
            if device is devices.host():
                snapshot.drop_host_copies()


caches.register(_evict, operator.call)  # `_snapshots` itself is not hashable.


def cached_weight(tensor: Tensor, device: Device) -> CachedWeight:
    """The same object for as long as a CPU tensor stays the same."""
    with _lock:
        snapshot: _Snapshot | None = _snapshots.get(tensor)
        if snapshot is not None and not snapshot.describes(tensor):
            snapshot = None
        is_marked = snapshot is not None and snapshot.is_marked(tensor)
        if snapshot is not None and is_marked and device in snapshot.copies:
            return snapshot.copies[device]
        is_sole_owner = _is_sole_owner(tensor)
        if snapshot is None or not (is_marked or snapshot.equals(tensor)):
            snapshot = _snapshots[tensor] = _Snapshot(tensor)  # Frees the old copies first.
            if is_sole_owner:
                _materialize_if_mapped(tensor)
        if device not in snapshot.copies:
            x = view_cpu_tensor(tensor)
            copy = _core.contiguous_copy(x) if device is x.device else x.to_device(device)
            snapshot.copies[device] = CachedWeight(copy)
        if is_sole_owner:
            snapshot.mark(tensor)  # Last, since `view_cpu_tensor` removes it.
        return snapshot.copies[device]
