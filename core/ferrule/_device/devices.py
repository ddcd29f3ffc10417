"""Opening devices by name, and the default device."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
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
        device = default_choice()
    if isinstance(device, Device):
        return device
    key = parse_device(device)
    return _devices.get(key) or _open(*key)


def resolve_required(device: DeviceLike) -> Device:
    """As `resolve`, for an argument where None does not mean the default device."""
    if device is None:
        raise DTypeError("this needs a device, such as 'cpu' or x.device, not None")
    return resolve(device)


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


def _open(device_type: str, index: int) -> Device:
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
            try:
                _devices[device_type, index] = loaded.plugin.open(index, name)
            except DeviceError as error:
                raise DeviceError(
                    f"{name}, from {loaded.provider}, failed to open: {error}"
                ) from None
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
                    opened.append(_open(device_type, index))
                except DeviceError as error:
                    reason = str(error)
        distribution = ", ".join(map(str, providers))
        rows.append(
            PluginStatus(display_name(device_type), distribution, description, opened, reason)
        )
    return sorted(rows, key=lambda row: row.name)


def devices() -> list[Device]:
    """Open and return every usable device. `ferrule devices` says why any other is not usable."""
    return [device for row in survey() for device in row.devices]


@contextmanager
def default_device(device: DeviceLike) -> Iterator[Device]:
    """Make new arrays on this device, in this thread or task. FERRULE_DEVICE sets it for all."""
    chosen = resolve_required(device)
    token = _default.set(chosen)
    try:
        yield chosen
    finally:
        _default.reset(token)
