"""Device names, the default device, and settings that belong to a device."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from ferrule import _core, _discovery
from ferrule._core import Device
from ferrule._errors import ArgumentError, DeviceError, DTypeError, UnknownDeviceError

DeviceLike = Device | str

# The names that users know from other frameworks. Every other type is "custom:TYPE".
_UNPREFIXED = ("cpu", "cuda")
_DEVICE_NAME = re.compile(r"(?:custom:(?![0-9]|$))?([A-Za-z][\w.-]*)(?::([0-9]{1,9}))?", re.ASCII)

_lock = threading.RLock()
_plugins: dict[str, _discovery.LoadedPlugin | DeviceError] = {}
_devices: dict[tuple[str, int], Device] = {}
_default: ContextVar[Device | None] = ContextVar("ferrule.default_device", default=None)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def resolve(device: DeviceLike | None) -> Device:
    """Return the open device that a `device=` argument means."""
    if device is None:
        return _default.get() or resolve(os.environ.get("FERRULE_DEVICE") or "cpu")
    if isinstance(device, Device):
        return device
    key = _parse(device)
    return _devices.get(key) or _open(*key)


def host() -> Device:
    return resolve("cpu")


def _parse(name: str) -> tuple[str, int]:
    if not isinstance(name, str):
        raise DTypeError(f"a device is a name or a Device, not {type(name).__name__}")
    match = _DEVICE_NAME.fullmatch(name.strip())
    if match is None:
        raise UnknownDeviceError(
            f"{name!r} is not a device name; those look like 'cpu', 'custom:npu' or 'custom:npu:1'"
        )
    return match[1], int(match[2] or 0)


def _display_name(device_type: str) -> str:
    return device_type if device_type in _UNPREFIXED else f"custom:{device_type}"


def _plugin(device_type: str) -> _discovery.LoadedPlugin:
    """Load the type's plugin once. A failure is remembered, since a library starts only once."""
    with _lock:
        if device_type not in _plugins:
            claims = _discovery.find_claims()
            if device_type not in claims:
                raise UnknownDeviceError(_unknown_type_message(device_type, list(claims)))
            disabled = _kernels_disabled_by_environment(device_type, list(claims))
            try:
                _plugins[device_type] = loaded = _discovery.load(claims[device_type])
            except DeviceError as error:
                _plugins[device_type] = error
            else:
                for op in disabled:
                    loaded.plugin.set_kernel_disabled(op, True)
        outcome = _plugins[device_type]
    if isinstance(outcome, DeviceError):
        raise DeviceError(f"{_display_name(device_type)} is unavailable: {outcome}") from outcome
    return outcome


def _unknown_type_message(device_type: str, installed: list[str]) -> str:
    import difflib

    close = difflib.get_close_matches(device_type.lower(), installed, n=1)
    guess = f" (did you mean {_display_name(close[0])!r}?)" if close else ""
    names = ", ".join(sorted(map(_display_name, installed))) or "none"
    return f"unknown device {device_type!r}{guess}: no plugin has that name. Installed: {names}"


def _open(device_type: str, index: int) -> Device:
    loaded = _plugin(device_type)
    name = _display_name(device_type)
    if index >= loaded.device_count:
        raise UnknownDeviceError(
            f"there is no device {name}:{index}: its plugin finds {loaded.device_count}, "
            "numbered from 0"
        )
    if not loaded.plugin.is_host:
        name = f"{name}:{index}"
    with _lock:
        if (device_type, index) not in _devices:
            try:
                _devices[device_type, index] = loaded.plugin.open(index, name)
            except DeviceError as error:
                raise DeviceError(f"{name}, from {loaded.claim}, failed to open: {error}") from None
        return _devices[device_type, index]


@dataclass(frozen=True)
class PluginStatus:
    """One installed device type: a row of `ferrule devices`."""

    name: str
    distribution: str
    description: str
    devices: list[Device]
    reason: str | None  # Why some or all of its devices cannot be used.


def survey() -> list[PluginStatus]:
    """Try to open every device of every installed plugin."""
    rows = []
    for device_type, claims in _discovery.find_claims().items():
        opened, description, reason = [], "", None
        try:
            loaded = _plugin(device_type)
        except DeviceError as error:
            reason = str(error.__cause__)
        else:
            description = loaded.plugin.description
            for index in range(loaded.device_count):
                try:
                    opened.append(_open(device_type, index))
                except DeviceError as error:
                    reason = str(error)
        distribution = ", ".join(map(str, claims))
        rows.append(
            PluginStatus(_display_name(device_type), distribution, description, opened, reason)
        )
    return sorted(rows, key=lambda row: row.name)


def devices() -> list[Device]:
    """Open and return every usable device. `ferrule devices` says why any other is not usable."""
    return [device for row in survey() for device in row.devices]


@contextmanager
def default_device(device: DeviceLike) -> Iterator[Device]:
    """Make new arrays on this device, in this thread or task. FERRULE_DEVICE sets it for all."""
    chosen = resolve(device)
    token = _default.set(chosen)
    try:
        yield chosen
    finally:
        _default.reset(token)


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for the device's queued work, and raise a failure of it that no wait has raised yet."""
    resolve(device)._synchronize()


def _plugin_of(device: DeviceLike) -> _core.Plugin:
    """Return the plugin without opening a device, which some options must precede."""
    return device._plugin if isinstance(device, Device) else _plugin(_parse(device)[0]).plugin


def configure(device: DeviceLike, /, **options: object) -> None:
    """Set a plugin's own options. They hold for all of its devices."""
    _discovery.set_options(_plugin_of(device), options)


def set_num_threads(count: int, /) -> None:
    """Set how many threads one op may use on the CPU."""
    configure("cpu", threads=count)


def _op_named(name: str) -> _core.Op:
    op = getattr(_core.ops, name, None) if isinstance(name, str) else None
    if not isinstance(op, _core.Op):
        known = ", ".join(key for key in vars(_core.ops) if not key.startswith("_"))
        raise ArgumentError(f"there is no op named {name!r}. The ops are: {known}")
    return op


@contextmanager
def disable_kernels(device: DeviceLike, /, *ops: str) -> Iterator[None]:
    """Switch off a plugin's kernels for these ops, in all threads, as if it had none."""
    plugin = _plugin_of(device)
    chosen = {_op_named(name) for name in ops}
    previous = {op: plugin.set_kernel_disabled(op, True) for op in chosen}
    try:
        yield
    finally:
        for op, disabled in previous.items():
            plugin.set_kernel_disabled(op, disabled)


def _kernels_disabled_by_environment(device_type: str, installed: list[str]) -> list[_core.Op]:
    """Read FERRULE_DISABLE_KERNELS, which looks like "npu:matmul,cpu:softmax"."""
    ops = []
    for entry in os.environ.get("FERRULE_DISABLE_KERNELS", "").replace(",", " ").split():
        device, _, op = entry.rpartition(":")
        try:
            entry_type, entry_op = _parse(device)[0], _op_named(op)
            if entry_type not in installed:
                raise ArgumentError(_unknown_type_message(entry_type, installed))
        except ArgumentError as error:
            message = f"FERRULE_DISABLE_KERNELS has {entry!r}, which is not DEVICE:OP: {error}"
            raise ArgumentError(message) from None
        if entry_type == device_type:
            ops.append(entry_op)
    return ops


class MemoryStats(NamedTuple):
    """Bytes on one device."""

    live: int  # In arrays.
    cached: int  # Kept for reuse.
    peak: int  # The most that were ever live.


def memory_stats(device: DeviceLike | None = None) -> MemoryStats:
    """Return how much of the device's memory Ferrule holds."""
    return MemoryStats(*resolve(device)._memory())


def empty_cache(device: DeviceLike | None = None) -> None:
    """Wait for the device, and give its cached memory back to the plugin."""
    resolve(device)._empty_cache()
