"""DLPack export and import: when memory is shared or copied, and how streams synchronize."""

import functools
import operator
from enum import Enum
from typing import Any

from ferrule import _core
from ferrule._array.conversion import asarray, with_canonical_bools
from ferrule._base.errors import ArgumentError, DeviceError, DTypeError, FerruleError
from ferrule._base.names import parse_device
from ferrule._core import Array, Device
from ferrule._device import devices, discovery
from ferrule._device.devices import DeviceLike

# DLPack's device type and device id.
DLDevice = tuple[int, int]

_HOST: DLDevice = (1, 0)
_EXT_DEV = 12  # The one device type of all hardware that DLPack does not name.
_VERSION = (1, 0)
_NO_WAIT = -1  # The stream of a consumer that does its own synchronization.


class DLPackError(FerruleError, BufferError):
    """The array cannot be exchanged through DLPack in the way that was asked."""


class CopyNeededError(DLPackError, ValueError):
    """The exchange takes a copy, and `copy=False` forbids one."""


class NoDLPackError(DTypeError, AttributeError):
    """The object does not have DLPack's two methods."""


def dlpack_device(x: Array, /) -> DLDevice:
    """Return DLPack's device type and device id for the array's memory."""
    return _dl_device_of(x.device)


def to_dlpack(
    x: Array,
    /,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[Enum | int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """Export the array as a DLPack capsule, for another library's `from_dlpack`."""
    _check_copy("__dlpack__", copy)
    versioned = max_version is not None and _pair("max_version", max_version)[0] >= 1
    wanted = dlpack_device(x) if dl_device is None else _pair("dl_device", dl_device)
    _check_stream(stream, wanted)
    device = _exporting_device(x, wanted)

    x = _shared_with(x, device)
    reason = _reason_to_copy(x, device, versioned)
    if reason and copy is False:
        raise CopyNeededError(f"__dlpack__: copy=False, but {reason}")
    copied = bool(copy or reason)
    if copied:
        x = asarray(x, device=device, copy=True)

    if stream is None:
        _core.wait_until_written(x)
    else:
        _core.order_before_consumer(x, None if stream == _NO_WAIT else stream)
    return _core.to_capsule(x, wanted, versioned, copied)


def from_dlpack(
    x: object, /, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Array:
    """Make an array from any library's array that has `__dlpack__`.

    The result is on the same device as x, unless `device` names another. It shares x's memory
    where it can, unless `copy` is true; `copy=False` refuses to do anything else.
    """
    _check_copy("from_dlpack", copy)
    target = None if device is None else devices.resolve(device)
    if isinstance(x, Array):
        source, copied = _shared_with(x, target or x.device), False
    else:
        source, copied = _import(x, target, copy)
    target = target or source.device

    if copy is False and target is not source.device:
        raise CopyNeededError(
            f"from_dlpack: copy=False, but going from {source.device} to {target} takes a copy"
        )
    if copy is False and copied:
        raise CopyNeededError(
            "from_dlpack: copy=False, but the elements are misaligned, or are bools other than 0 "
            "and 1, or the producer copied them"
        )
    is_own_copy = copied and not source._is_read_only
    return asarray(source, device=target, copy=True if copy and not is_own_copy else None)


def _dl_device_of(device: Device) -> DLDevice:
    return _core.dlpack_device(device._plugin, parse_device(str(device))[1])


def _shared_with(x: Array, device: Device) -> Array:
    """Return a zero-copy view of x on `device` if that is possible, and otherwise x."""
    if device._is_host and _core.is_host_addressable(x.device._plugin):
        return _core.host_view(x)
    return x


def _exporting_device(x: Array, wanted: DLDevice) -> Device:
    if wanted == _HOST:
        return devices.host()
    if wanted != dlpack_device(x):
        raise DLPackError(
            f"__dlpack__: cannot export an array on {x.device} to DLPack device {wanted}; "
            f"move it with to_device, or ask for the host with dl_device={_HOST}"
        )
    if not _core.has_interop(x.device._plugin):
        raise DLPackError(
            f"__dlpack__: other libraries cannot address the memory of {x.device}; ask for a copy "
            f"on the host, with from_dlpack(x, device='cpu'), dl_device={_HOST} or to_device('cpu')"
        )
    return x.device


def _reason_to_copy(x: Array, device: Device, versioned: bool) -> str | None:
    if x.device is not device:
        return f"the host cannot address the memory of {x.device}"
    if x.size == 0:
        return None
    # A producer cannot tell who its consumer is, and PyTorch aborts the process on these.
    if any(stride < 0 and length > 1 for stride, length in zip(x._strides, x.shape, strict=True)):
        return "the array has negative strides, which not every consumer survives"
    if x._is_read_only and not versioned:
        return f"the array is read-only, which a capsule can say only with max_version={_VERSION}"
    return None


def _import(x: Any, target: Device | None, copy: bool | None) -> tuple[Array, bool]:
    """Return another library's array, where it is or on the host, and whether it is a copy."""
    if not (hasattr(x, "__dlpack__") and hasattr(x, "__dlpack_device__")):
        raise NoDLPackError(
            f"from_dlpack: {type(x).__name__} lacks __dlpack__ or __dlpack_device__; try asarray"
        )
    location = _pair("the result of __dlpack_device__", x.__dlpack_device__())
    if _core.is_host_memory(location[0]):
        location = _HOST
    device = _importing_device(location, target)
    moves = _dl_device_of(device) != location
    stream = None if moves or location == _HOST else _core.native_stream(device)
    try:
        capsule = x.__dlpack__(
            stream=stream,
            max_version=_VERSION,
            dl_device=_HOST if moves else None,
            copy=False if copy is False else None,  # Not all producers flag their copies.
        )
    except TypeError:  # A producer from before DLPack 1.0.
        capsule = x.__dlpack__() if stream is None else x.__dlpack__(stream=stream)
    try:
        imported, copied = _core.from_capsule(capsule, device, _dl_device_of(device))
    except ArgumentError as error:
        raise DLPackError(f"from_dlpack: {error}") from None
    canonical = with_canonical_bools(imported)
    return canonical, copied or canonical is not imported


def _importing_device(location: DLDevice, target: Device | None) -> Device:
    if target is None:
        return _device_at(location)
    return target if _can_share(target._plugin, _dl_device_of(target), location) else devices.host()


def _can_share(plugin: _core.Plugin, own: DLDevice, foreign: DLDevice) -> bool:
    return own == foreign and foreign[0] != _EXT_DEV and _core.has_interop(plugin)


@functools.cache
def _device_at(location: DLDevice) -> Device:
    """Find the device whose memory DLPack calls `location`, and open no other."""
    if location == _HOST:
        return devices.host()
    unavailable = ""
    for device_type in discovery.find_providers():
        try:
            loaded = devices.plugin_named(device_type)
        except DeviceError as error:
            unavailable += f"\n{error}"
            continue
        for index in range(loaded.device_count):
            if _can_share(loaded.plugin, _core.dlpack_device(loaded.plugin, index), location):
                return devices.resolve(f"{device_type}:{index}")
    raise DLPackError(
        f"from_dlpack: no plugin can use memory on DLPack device {location}; "
        f"pass device='cpu' to ask the producer for a copy{unavailable}"
    )


def _pair(name: str, pair: Any) -> tuple[int, int]:
    try:
        first, second = (operator.index(n.value if isinstance(n, Enum) else n) for n in pair)
    except (TypeError, ValueError):
        raise ArgumentError(f"DLPack: {name} must be two integers, not {pair!r}") from None
    return first, second


def _check_copy(caller: str, copy: object) -> None:
    if copy is not None and not isinstance(copy, bool):
        raise ArgumentError(f"{caller}: copy must be True, False or None, not {copy!r}")


def _check_stream(stream: object, location: DLDevice) -> None:
    if stream is None:
        return
    if location == _HOST:
        raise ArgumentError(f"__dlpack__: stream must be None for host memory, not {stream!r}")
    if type(stream) is not int or not _NO_WAIT <= stream < 2**63:
        raise ArgumentError(
            f"__dlpack__: stream must be None, -1 or a native stream's number, not {stream!r}"
        )
