"""The copies and allocations of level 0, on which every other case relies."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

from ferrule import _core
from ferrule._base.names import parse_device
from ferrule._conform.case import Case
from ferrule._conform.contract.plugin_caller import (
    KIB,
    MIB,
    PluginCaller,
    random_bytes,
    require_same,
)
from ferrule._conform.guarded_tensor import upload
from ferrule._core import Device
from ferrule._device.devices import plugin_named, resolve

_SIZES = (1, 2, 3, 7, 64, 255, 4 * KIB + 1, 64 * KIB + 3, 5 * MIB + 5)
_MARGIN = 256

# Where a copy starts in its buffer, and its length.
_PARTS = [(offset, size) for offset in (0, 1, 6, 64, 4099) for size in (1, 5, 64, 1021)]
_WHOLE = 8 * KIB


def _round_trip(device: Device) -> None:
    caller = PluginCaller(device)
    for size in _SIZES:
        with caller.buffer(size + _MARGIN) as buffer:
            caller.upload(buffer, 0, random_bytes(size))
            back = np.zeros(size + _MARGIN, np.uint8)
            caller.download(buffer, 0, back[:size])
        require_same(
            back[:size], random_bytes(size), "wrong value", f"{size} bytes, there and back"
        )


def _into_part(device: Device) -> None:
    caller = PluginCaller(device)
    with caller.buffer(_WHOLE) as buffer:
        for offset, size in _PARTS:
            expected, source = random_bytes(_WHOLE), random_bytes(size + _MARGIN, 1)
            caller.upload(buffer, 0, expected.copy())
            caller.upload(buffer, offset, source[1 : 1 + size])
            actual, part = caller.read(buffer, _WHOLE), slice(offset, offset + size)
            expected[part] = source[1 : 1 + size]
            what = f"copy_to_device of {size} bytes to offset {offset}"
            require_same(actual[part], expected[part], "wrong value", what)
            require_same(actual, expected, "stray write", f"the buffer around a {what}")
            require_same(
                source, random_bytes(source.size, 1), "modified input", f"the source of a {what}"
            )


def _out_of_part(device: Device) -> None:
    caller, stored = PluginCaller(device), random_bytes(_WHOLE)
    with caller.buffer(_WHOLE) as buffer:
        caller.upload(buffer, 0, stored)
        for offset, size in _PARTS:
            target, expected = np.zeros((2, size + 2 * _MARGIN), np.uint8)
            part = slice(_MARGIN + 1, _MARGIN + 1 + size)
            caller.download(buffer, offset, target[part])
            caller.synchronize()
            expected[part] = stored[offset : offset + size]
            what = f"copy_to_host of {size} bytes from offset {offset}"
            require_same(target[part], expected[part], "wrong value", what)
            require_same(target, expected, "stray write", f"the host's memory around a {what}")


def _separate_buffers(device: Device) -> None:
    caller = PluginCaller(device)
    with ExitStack() as stack:
        live = [(stack.enter_context(caller.buffer(size)), size) for size in _SIZES[:-1] * 8]
        for seed, (buffer, size) in enumerate(live):
            caller.upload(buffer, 0, random_bytes(size, seed))
        for seed, (buffer, size) in enumerate(live):
            what = f"one of {len(live)} live buffers, after a write to each"
            require_same(caller.read(buffer, size), random_bytes(size, seed), "stray write", what)


def _host_address(device: Device) -> None:
    data = random_bytes(4 * KIB)
    x = upload(data, device)
    device._synchronize()
    require_same(_core.host_view(x).numpy(), data, "wrong value", "a buffer read at its address")


def _between_devices(other: str, device: Device) -> None:
    data = random_bytes(64 * KIB)
    back = upload(data, device).to_device(resolve(other)).to_device(device)
    require_same(back.numpy(), data, "wrong value", f"a copy to {other} and back")


def cases(device: Device) -> Iterator[Case]:
    yield Case("runtime/copies/round-trip", _round_trip)
    yield Case("runtime/copies/to-device-offsets", _into_part)
    yield Case("runtime/copies/to-host-offsets", _out_of_part)
    yield Case("runtime/copies/separate-buffers", _separate_buffers)
    if _core.is_host_addressable(device._plugin) and not device._is_host:
        yield Case("runtime/copies/host-address", _host_address)
    device_type, index = parse_device(str(device))
    if (count := plugin_named(device_type).device_count) > 1:
        other = f"{device_type}:{(index + 1) % count}"
        yield Case("runtime/devices/copy-to-another", partial(_between_devices, other))
