"""Per-device controls: synchronization, memory, plugin options and disabled kernels."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ferrule import _core
from ferrule._base import caches
from ferrule._base.errors import ArgumentError
from ferrule._base.names import op_named, parse_device
from ferrule._base.tracing import refuse_in_trace
from ferrule._core import Device
from ferrule._device import discovery
from ferrule._device.devices import DeviceLike, plugin_named, resolve


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for the device's queued work, and raise any error from it not yet raised."""
    resolve(device)._synchronize()


def _plugin_of(device: DeviceLike) -> _core.Plugin:
    """Return the plugin without opening a device, which some options must precede."""
    return (
        device._plugin
        if isinstance(device, Device)
        else plugin_named(parse_device(device)[0]).plugin
    )


def configure(device: DeviceLike, /, **options: object) -> None:
    """Set a plugin's own options. They hold for all of its devices."""
    discovery.set_options(_plugin_of(device), options)


def set_num_threads(count: int, /) -> None:
    """Set how many threads one op may use on the CPU."""
    configure("cpu", threads=count)


def num_threads() -> int:
    """The CPU's `threads` option, for other libraries that do work on our behalf."""
    if chosen := discovery.options_set.get((_plugin_of("cpu"), "threads")):
        return int(chosen)
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        return int(outermost)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def disable_kernels(device: DeviceLike, /, *ops: str) -> Iterator[None]:
    """Switch off a plugin's kernels for these ops, in all threads, as if it had none."""
    refuse_in_trace("disable_kernels")
    plugin = _plugin_of(device)
    if custom := [name for name in plugin.custom_ops if name in ops]:
        raise ArgumentError(
            f"disable_kernels: {custom[0]} is a custom op, so nothing could take its kernel's place"
        )
    chosen = {op_named(name) for name in ops}
    previous = {op: plugin.set_kernel_disabled(op, True) for op in chosen}
    try:
        yield
    finally:
        for op, disabled in previous.items():
            plugin.set_kernel_disabled(op, disabled)


class MemoryStats(NamedTuple):
    """Bytes on one device."""

    live: int  # In arrays and in plans' constants.
    cached: int  # Free, but kept by the caching allocator.
    peak: int  # The most that were ever live.


def memory_stats(device: DeviceLike | None = None) -> MemoryStats:
    """Return how much of the device's memory Ferrule holds."""
    return MemoryStats(*resolve(device)._memory())


def empty_cache(device: DeviceLike | None = None) -> None:
    """Wait for the device, and free all that is cached for it: plans, kernels and memory.

    Compiled functions and models that use the device are traced again at their next call.
    """
    chosen = resolve(device)
    caches.empty_all(chosen)  # First, since what those caches free goes to the allocator's.
    chosen._empty_cache()
