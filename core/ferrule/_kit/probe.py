"""The parts of `ferrule doctor` that run a plugin's code. Each is given a process of its own."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ferrule as fr
from ferrule import _core
from ferrule._base.errors import DeviceError, FerruleError
from ferrule._base.names import display_name
from ferrule._device import discovery

Update = dict[str, object]  # Fields of a Diagnosis.

_ROUND_TRIP_BYTES, _ROUND_TRIP_OFFSET = 100_003, 4099


def examine(device_type: str) -> Iterator[Update]:
    """Report each stage before it starts, so that a crash or a hang is blamed on the right one."""
    try:
        yield from _stages(device_type)
    except (Exception, SystemExit) as error:
        is_ours = isinstance(error, FerruleError)
        yield {"cause": str(error) if is_ours else f"{type(error).__name__}: {error}"}
    else:
        yield {"stage": "exit"}


def _stages(device_type: str) -> Iterator[Update]:
    yield {"stage": "import"}
    claim = discovery.sole_provider(discovery.find_providers()[device_type])
    library, options = claim.locate()
    yield {"stage": "load", "library": os.fspath(Path(library).absolute())}
    plugin = discovery.start(library, options, device_type)
    yield {"stage": "count", "abi": plugin.abi, "description": plugin.description}
    count = plugin.count_devices()
    if count == 0:
        raise DeviceError("it finds no hardware")
    working: list[str] = []
    for index in range(count):
        name = display_name(device_type) + ("" if plugin.is_host else f":{index}")
        yield {"stage": "open", "failed_device": name}
        device = plugin.device(index, name)
        device._open()
        yield {"stage": "round trip"}
        _round_trip(device)
        working.append(name)
        yield {"devices": working, "failed_device": None}


def _round_trip(device: _core.Device) -> None:
    sent = np.random.default_rng(0).integers(256, size=_ROUND_TRIP_BYTES, dtype=np.uint8)
    on_device = fr.asarray(sent, device=device, copy=True)
    for start in (0, _ROUND_TRIP_OFFSET):
        if wrong := np.count_nonzero(on_device[start:].numpy() != sent[start:]):
            share = f"{wrong:,} of {sent.size - start:,} bytes"
            raise DeviceError(f"{share} came back changed, read from offset {start}")
