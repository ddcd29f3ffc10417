"""The pickle format of arrays, dtypes and devices, which docs/using/pickling.md describes.

Saved pickles call `restore` by its name and this module's, so neither may ever change. A new format
gets a new version, and `restore` goes on reading the old ones.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable
from typing import Any

from ferrule import _core
from ferrule._array.conversion import asarray, peek
from ferrule._base.dtypes import is_complex, to_numpy_dtype
from ferrule._base.errors import DeviceError, FerruleError, UnknownDeviceError
from ferrule._base.lazy_numpy import np
from ferrule._core import Array, Device, DType
from ferrule._device import devices

_VERSION = 1

Reduction = tuple[Callable[..., object], tuple[object, ...]]


class PickleError(FerruleError, pickle.UnpicklingError):
    """The pickle is damaged, or is in the format of a later release."""


def reduce_array(x: Array) -> Reduction:
    words = np.ascontiguousarray(peek(x)).reshape(-1).view(_word(x.dtype))
    data = words.astype(words.dtype.newbyteorder("<"), copy=False).tobytes()
    return restore, (_VERSION, "array", str(x.device), x.dtype.name, x.shape, data)


def reduce_dtype(dtype: DType) -> Reduction:
    return restore, (_VERSION, "dtype", dtype.name)


def reduce_device(device: Device) -> Reduction:
    return restore, (_VERSION, "device", str(device))


def restore(version: int, *fields: object) -> Array | DType | Device:
    """Rebuild what one of the functions above took apart, in this release or an earlier one."""
    if version != _VERSION:
        raise PickleError(
            f"this pickle is in version {version!r} of Ferrule's format, and this release reads "
            f"only up to version {_VERSION}; upgrade Ferrule"
        )
    match fields:
        case "array", str(device), str(dtype), tuple(shape), bytes(data):
            target = _restore_device(device, devices.resolve)
            return _restore_array(target, _restore_dtype(dtype), shape, data)
        case "dtype", str(dtype):
            return _restore_dtype(dtype)
        case "device", str(device):
            return _restore_device(device, devices.lookup)
    raise PickleError("this pickle is damaged: it holds no array, dtype or device")


def _word(dtype: DType) -> np.dtype[Any]:
    """Return the unsigned integer as wide as the unit that byte order applies to."""
    return np.dtype(f"u{dtype.itemsize // 2 if is_complex(dtype) else dtype.itemsize}")


def _restore_dtype(name: str) -> DType:
    if name not in _core.dtypes:
        raise PickleError(f"this pickle has the dtype {name!r}, which this release does not know")
    return _core.dtypes[name]


def _restore_device(name: str, find: Callable[[str], Device]) -> Device:
    try:
        return find(name)
    except (UnknownDeviceError, DeviceError) as error:
        raise type(error)(f"this pickle needs the device {name}: {error}") from error


def _restore_array(device: Device, dtype: DType, shape: tuple[int, ...], data: bytes) -> Array:
    is_shape = all(type(length) is int and length >= 0 for length in shape)
    if not is_shape or math.prod(shape) * dtype.itemsize != len(data):
        raise PickleError(
            f"this pickle is damaged: {len(data)} bytes are no array of {dtype} with shape {shape}"
        )
    word = _word(dtype)
    words = np.frombuffer(data, word.newbyteorder("<")).astype(word)
    try:
        values = words.view(to_numpy_dtype(dtype)).reshape(shape)
    except ValueError as error:
        raise PickleError(f"this pickle is damaged: {error}") from None
    return asarray(values, device=device)
