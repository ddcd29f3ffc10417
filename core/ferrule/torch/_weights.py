"""Copies of a module's weights that stay on the device, shared by all of its graphs."""

import threading

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ferrule import _core
from ferrule._array.conversion import peek
from ferrule._core import Array, Device
from ferrule.torch._tensors import borrow, span

SAMPLES = 61  # A prime, so that they fall in different columns of a matrix.
WATCHED_WHOLE = 8192  # Elements. A norm's running statistics change without a new version.

_lock = threading.Lock()
_copies = WeakIdKeyDictionary()  # By tensor, then by device.


class _Copy:
    """Torch counts writes to a tensor, but not those through `.data`. A sample shows most."""

    def __init__(self, tensor: Tensor, device: Device) -> None:
        self._identity = _identity(tensor)
        length = span(tensor.shape, tensor.stride())
        is_short = tensor.ndim <= 1 and length <= WATCHED_WHOLE
        step = 1 if is_short else max(length // SAMPLES, 1)
        self._sample = peek(borrow(tensor.detach().as_strided((length,), (1,))))[::step]
        self._seen = self._sample.tobytes()
        x = borrow(tensor)
        self.array = _core.contiguous_copy(x) if device is x.device else x.to_device(device)

    def is_current(self, tensor: Tensor) -> bool:
        return self._identity == _identity(tensor) and self._sample.tobytes() == self._seen


def _identity(tensor: Tensor) -> tuple[object, ...]:
    return tensor._version, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def kept_copy(tensor: Tensor, device: Device) -> Array:
    """The same array for as long as a CPU tensor stays the same. It must not be written."""
    with _lock:
        copies = _copies.setdefault(tensor, {})
        if device not in copies or not copies[device].is_current(tensor):
            copies.pop(device, None)  # First, so that the device need not hold both.
            copies[device] = _Copy(tensor, device)
        return copies[device].array  # type: ignore[no-any-return]
