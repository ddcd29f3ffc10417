"""Calls a plugin's functions directly, bypassing the runtime but obeying the ABI's rules."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ferrule._conform.case import Fault, require
from ferrule._conform.numerics import Values
from ferrule._core import Device, RawDevice

KERNEL_STREAM, COPY_STREAM = 0, 1
KIB, MIB = 2**10, 2**20


class PluginCaller:
    def __init__(self, device: Device) -> None:
        self.raw = RawDevice(device)
        self._has_streams = device._plugin.has_streams
        self._in_flight: list[Values] = []

    @contextmanager
    def buffer(self, size: int) -> Iterator[int]:
        handle = self.raw.allocate(size)
        try:
            yield handle
        finally:
            self.synchronize()
            self.raw.deallocate(handle)

    def upload(self, buffer: int, offset: int, data: Values, stream: int = COPY_STREAM) -> None:
        self._in_flight.append(data)
        self.raw.copy_to_device(stream, buffer, offset, data.ctypes.data, data.size)

    def download(self, buffer: int, offset: int, into: Values, stream: int = COPY_STREAM) -> None:
        self._in_flight.append(into)
        self.raw.copy_to_host(stream, buffer, offset, into.ctypes.data, into.size)

    def read(self, buffer: int, size: int) -> Values:
        data = np.zeros(size, np.uint8)
        self.download(buffer, 0, data)
        self.synchronize()
        return data

    def wait_for(self, stream: int, timeout_ns: int = 20_000_000) -> None:
        event = self.raw.record_event(stream)
        while not self.raw.poll_event(event, timeout_ns):
            pass
        self.raw.release_event(event)

    def synchronize(self) -> None:
        if self._has_streams:
            self.wait_for(KERNEL_STREAM)
            self.wait_for(COPY_STREAM)
        self._in_flight.clear()


def random_bytes(size: int, seed: int = 0) -> Values:
    """Seeded random bytes, none of which is 0."""
    return np.random.default_rng([size, seed]).integers(1, 256, size, dtype=np.uint8)


def require_same(actual: Values, expected: Values, fault: Fault, what: str) -> None:
    wrong = np.flatnonzero(actual != expected)
    first = wrong[0] if wrong.size else None
    require(
        first is None, fault, f"{what}: {wrong.size} of {expected.size} bytes differ, from {first}"
    )
