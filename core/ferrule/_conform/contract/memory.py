"""Out-of-memory errors, recovery from them, and leaks. No case may exhaust the host."""

from collections.abc import Callable, Iterator

import numpy as np
import psutil

from ferrule import _core
from ferrule._base.errors import DeviceError, OutOfMemoryError
from ferrule._conform.case import Case, ConformanceError, NotApplicableError, require
from ferrule._conform.contract.plugin_caller import (
    KIB,
    MIB,
    PluginCaller,
    random_bytes,
    require_same,
)
from ferrule._conform.guarded_tensor import upload
from ferrule._core import Device, RawDevice

# More than any address space holds, and a harmless size if it is cut to 32 bits.
_IMPOSSIBLE = 2**60 + 4 * KIB

_BLOCK = 64 * MIB
_MAX_HOST_MEMORY = 256 * MIB


def _require_working(device: Device) -> None:
    data = random_bytes(MIB)
    require_same(upload(data, device).numpy(), data, "wrong value", "a copy after running out")


def _try_allocate(raw: RawDevice, size: int) -> int | None:
    try:
        return raw.allocate(size)
    except OutOfMemoryError:
        return None
    except DeviceError as error:
        detail = f"a request for {size} bytes must give FR_OUT_OF_MEMORY, but gave: {error}"
        raise ConformanceError("error", detail) from None


def _impossible_request(device: Device) -> None:
    granted = _try_allocate(RawDevice(device), _IMPOSSIBLE)
    require(granted is None, "missed error", f"allocate claims to have {_IMPOSSIBLE} bytes")
    _require_working(device)


def _fill(raw: RawDevice, block: int, total: int) -> int:
    """Allocate until refused, free it all, and return how many blocks there were.

    Nothing is written, so a simulator on malloc takes no real memory. If one does, this stops.
    """
    process, buffers = psutil.Process(), []
    resident, available = process.memory_info().rss, psutil.virtual_memory().available
    try:
        while (buffer := _try_allocate(raw, block)) is not None:
            buffers.append(buffer)
            # Pinned and unified memory is taken from the system without showing in the process.
            if (
                process.memory_info().rss - resident > min(_MAX_HOST_MEMORY, available // 4)
                or psutil.virtual_memory().available < available * 3 // 4
            ):
                raise NotApplicableError("filling the device would fill the host's memory")
            if len(buffers) * block > total:
                raise NotApplicableError("it hands out more than its total_memory, and has no end")
    finally:
        for buffer in buffers:
            raw.deallocate(buffer)
    return len(buffers)


def _fill_and_recover(device: Device) -> None:
    raw = RawDevice(device)
    total, of_host = raw.total_memory(), psutil.virtual_memory().total
    if not total:
        raise NotApplicableError("the plugin gives no total_memory")
    if _core.is_host_addressable(device._plugin) or abs(total - of_host) < of_host // 20:
        raise NotApplicableError("the device's memory is the host's")
    device._empty_cache()
    block = min(_BLOCK, total // 16)
    first, second = _fill(raw, block, total), _fill(raw, block, total)
    # Another process may share the device, so a few blocks prove nothing.
    detail = f"{first} blocks of {block} bytes fitted, but only {second} once those were freed"
    require(second >= first * 0.9, "leak", detail)
    # Many small blocks must merge again. A plugin that touches its memory stopped the fills above.
    size = max(first // 2, 1) * block
    if (buffer := _try_allocate(raw, size)) is None:
        raise ConformanceError("leak", f"the emptied device has no room for {size} bytes")
    raw.deallocate(buffer)
    _require_working(device)


def require_no_growth(
    what: str, step: Callable[[], object], synchronize: Callable[[], None]
) -> None:
    """Fail if the process grows in every one of several rounds. A cache would level off."""
    process, rounds, batches, batch = psutil.Process(), 6, 20, 25
    growth = []
    for _ in range(rounds):
        before = process.memory_info()
        for _ in range(batches):
            for _ in range(batch):
                step()
            synchronize()
        after = process.memory_info()
        growth.append(max(after.rss - before.rss, after.vms - before.vms))
        if growth[-1] < 16 * KIB:
            return
        if sum(growth) > _MAX_HOST_MEMORY and len(growth) > 1:
            break
    each = sum(growth) // (len(growth) * batches * batch)
    raise ConformanceError("leak", f"the process grows by about {each} bytes with each {what}")


def _buffers(device: Device) -> None:
    caller, data = PluginCaller(device), random_bytes(64 * KIB)

    def cycle() -> None:
        with caller.buffer(data.size) as buffer:
            caller.upload(buffer, 0, data)

    require_no_growth(
        f"buffer of {data.size} bytes that is written and freed", cycle, caller.synchronize
    )


def _copies(device: Device) -> None:
    caller, data = PluginCaller(device), random_bytes(4 * KIB)
    with caller.buffer(data.size) as buffer:

        def cycle() -> None:
            caller.upload(buffer, 0, data)
            caller.download(buffer, 0, np.empty_like(data))

        require_no_growth("copy there and back", cycle, caller.synchronize)


def _events(device: Device) -> None:
    caller = PluginCaller(device)

    def cycle() -> None:
        for _ in range(8):
            event = caller.raw.record_event(0)
            caller.raw.wait_event(1, event)
            caller.raw.release_event(event)

    require_no_growth("8 events that are recorded and released", cycle, caller.synchronize)


def cases(device: Device) -> Iterator[Case]:
    yield Case("runtime/out-of-memory/impossible-request", _impossible_request)
    yield Case("runtime/out-of-memory/fill-and-recover", _fill_and_recover)


def leak_cases(device: Device) -> Iterator[Case]:
    if device._plugin.has_streams:
        yield Case("runtime/leaks/events", _events)
    yield Case("runtime/leaks/copies", _copies)
    yield Case("runtime/leaks/buffers", _buffers)
