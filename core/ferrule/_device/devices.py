"""Devices by name, and the default device.

A device is opened at its first use, and not when it is listed or named, since most devices stop
working in a child that is forked after they were opened.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

from ferrule._base.errors import DeviceError, DTypeError, UnknownDeviceError
from ferrule._base.names import (
    display_name,
    kernels_disabled_by_environment,
    parse_device,
    unknown_type_message,
)
from ferrule._core import Device, is_in_environment
from ferrule._device import discovery

DeviceLike = Device | str

_lock = threading.RLock()
_plugins: dict[str, discovery.LoadedPlugin | DeviceError] = {}
_devices: dict[tuple[str, int], Device] = {}  # Open or not.
_failed_to_open: set[Device] = set()
_default: ContextVar[Device | None] = ContextVar("ferrule.default_device", default=None)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def lookup(device: DeviceLike | None) -> Device:
    """Return the device that a `device=` argument means. This does not open it."""
    if device is None:
        device = default_choice()
    if isinstance(device, Device):
        return device
    key = parse_device(device)
    return _devices.get(key) or _device_at(*key)


def resolve(device: DeviceLike | None) -> Device:
    """As `lookup`, but the device is open. Pass `_core` no other."""
    found = device if type(device) is Device else lookup(device)
    return found if found._is_open else _open(found)


def resolve_required(device: DeviceLike) -> Device:
    """As `resolve`, for an argument where None does not mean the default device."""
    return resolve(_required(device))


def _required(device: DeviceLike) -> DeviceLike:
    if device is None:
        raise DTypeError("this needs a device, such as 'cpu' or x.device, not None")
    return device


def default_choice() -> DeviceLike:
    """The default device, which this does not open."""
    named = os.environ.get("FERRULE_DEVICE") if is_in_environment("FERRULE_DEVICE") else None
    return _default.get() or named or "cpu"


def host() -> Device:
    return resolve("cpu")


def plugin_named(device_type: str) -> discovery.LoadedPlugin:
    """Load the type's plugin once. A failure is remembered, since a library starts only once."""
    with _lock:
        if device_type not in _plugins:
            providers = discovery.find_providers()
            if device_type not in providers:
                raise UnknownDeviceError(unknown_type_message(device_type, list(providers)))
            disabled = kernels_disabled_by_environment(device_type, list(providers))
            try:
                _plugins[device_type] = loaded = discovery.load(providers[device_type])
            except DeviceError as error:
                _plugins[device_type] = error
            else:
                for op in disabled:
                    loaded.plugin.set_kernel_disabled(op, True)
        outcome = _plugins[device_type]
    if isinstance(outcome, DeviceError):
        raise DeviceError(f"{display_name(device_type)} is unavailable: {outcome}") from outcome
    return outcome


def _device_at(device_type: str, index: int) -> Device:
    loaded = plugin_named(device_type)
    name = display_name(device_type)
    if index >= loaded.device_count:
        raise UnknownDeviceError(
            f"there is no device {name}:{index}: its plugin finds {loaded.device_count}, "
            "numbered from 0"
        )
    if not loaded.plugin.is_host:
        name = f"{name}:{index}"
    with _lock:
        if (device_type, index) not in _devices:
            _devices[device_type, index] = loaded.plugin.device(index, name)
        return _devices[device_type, index]


def _open(device: Device) -> Device:
    with _lock:
        try:
            device._open()
        except DeviceError as error:
            _failed_to_open.add(device)
            provider = plugin_named(parse_device(str(device))[0]).provider
            raise DeviceError(f"{device}, from {provider}, failed to open: {error}") from None
    return device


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
    for device_type, providers in discovery.find_providers().items():
        opened, description, reason = [], "", None
        try:
            loaded = plugin_named(device_type)
        except DeviceError as error:
            reason = str(error.__cause__)
        else:
            description = loaded.plugin.description
            for index in range(loaded.device_count):
                try:
                    opened.append(_open(_device_at(device_type, index)))
                except DeviceError as error:
                    reason = str(error)
        distribution = ", ".join(map(str, providers))
        rows.append(
            PluginStatus(display_name(device_type), distribution, description, opened, reason)
        )
    return sorted(rows, key=lambda row: row.name)


def devices() -> list[Device]:
    """Return the devices of every plugin that starts, but for any that has failed to open.

    This opens none, so a worker that is forked afterwards can use them. `ferrule devices` opens
    each, and says why any is not usable.
    """
    found: list[Device] = []
    for device_type in sorted(discovery.find_providers(), key=display_name):
        with suppress(DeviceError):
            count = plugin_named(device_type).device_count
            found += [_device_at(device_type, index) for index in range(count)]
    return [device for device in found if device._is_open or device not in _failed_to_open]


@contextmanager
def default_device(device: DeviceLike) -> Iterator[Device]:
    """Make new arrays on this device, in this thread or task. FERRULE_DEVICE sets it for all."""
    chosen = lookup(_required(device))
    token = _default.set(chosen)
    try:
        yield chosen
    finally:
        _default.reset(token)
