"""Stream ordering and events. Slow copies are queued first, to widen the window for a race."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from ferrule._conform.case import Case, NotApplicableError, require
from ferrule._conform.contract.plugin_caller import (
    COPY_STREAM,
    KERNEL_STREAM,
    KIB,
    MIB,
    PluginCaller,
    random_bytes,
    require_same,
)
from ferrule._core import Device

_ROUNDS = 12
_GRACE_SECONDS = 1
_BULK = 4 * MIB
_MARKER = 256  # The bytes after the bulk, whose values identify the round that wrote them.

# An event is recorded on the first, and waited for on the second.
_DIRECTIONS = ((COPY_STREAM, KERNEL_STREAM), (KERNEL_STREAM, COPY_STREAM))


def _write_late(caller: PluginCaller, buffer: int, stream: int, round_: int) -> None:
    bulk = np.ones(_BULK, np.uint8)
    for _ in range(8):
        caller.upload(buffer, 0, bulk, stream)
    caller.upload(buffer, _BULK, random_bytes(_MARKER, round_), stream)


@contextmanager
def busy_copy_stream(device: Device) -> Iterator[Callable[[], None]]:
    """Yield a function that queues slow copies ahead of whatever the runtime copies next."""
    caller = PluginCaller(device)
    with caller.buffer(_BULK + _MARKER) as buffer:
        yield partial(_write_late, caller, buffer, COPY_STREAM, 0)


def _event_completes_last(timeout_ns: int, device: Device) -> None:
    caller = PluginCaller(device)
    with caller.buffer(_BULK + _MARKER) as buffer:
        for round_ in range(_ROUNDS):
            stream, _ = _DIRECTIONS[round_ % 2]
            marker = np.zeros(_MARKER, np.uint8)
            _write_late(caller, buffer, stream, round_)
            caller.download(buffer, _BULK, marker, stream)
            caller.wait_for(stream, timeout_ns)
            if not np.array_equal(seen := marker.copy(), random_bytes(_MARKER, round_)):
                time.sleep(_GRACE_SECONDS)
                detail = "an event completed before the copies ahead of it"
                require(np.array_equal(seen, marker), "wrong order", detail)
                raise NotApplicableError("a copy gave wrong bytes, which runtime/copies looks into")
            caller.synchronize()


def _wait_holds_back(release_early: bool, device: Device) -> None:
    caller = PluginCaller(device)
    with caller.buffer(_BULK + _MARKER) as buffer:
        for round_ in range(_ROUNDS):
            writer, reader = _DIRECTIONS[round_ % 2]
            marker = np.zeros(_MARKER, np.uint8)
            _write_late(caller, buffer, writer, round_)
            event = caller.raw.record_event(writer)
            caller.raw.wait_event(reader, event)
            if release_early:
                caller.raw.release_event(event)
            caller.download(buffer, _BULK, marker, reader)
            caller.synchronize()
            if not release_early:
                caller.raw.release_event(event)
            in_order = np.array_equal(marker, random_bytes(_MARKER, round_))
            require(in_order, "wrong order", "a copy ran before the event that its stream awaited")


def _first_in_first_out(device: Device) -> None:
    caller = PluginCaller(device)
    expected = np.zeros(_BULK, np.uint8)
    with caller.buffer(_BULK) as buffer:
        # Each is shorter than the last, and so would overtake it if it could.
        for step in range(22):
            data = random_bytes(_BULK >> step)
            caller.upload(buffer, 0, data)
            expected[: data.size] = data
        require_same(caller.read(buffer, _BULK), expected, "wrong order", "copies on one stream")


def _many_events(device: Device) -> None:
    caller = PluginCaller(device)
    events = [caller.raw.record_event(index % 2) for index in range(KIB)]
    caller.synchronize()
    for event in events * 2:
        require(caller.raw.poll_event(event, 0), "wrong order", "a later event completed first")
    for event in events:
        caller.raw.release_event(event)


def event_cases(device: Device) -> Iterator[Case]:
    if device._plugin.has_streams:
        yield Case("runtime/streams/event-polled", partial(_event_completes_last, 0))
        yield Case("runtime/streams/event-awaited", partial(_event_completes_last, 20_000_000))


def cases(device: Device) -> Iterator[Case]:
    if not device._plugin.has_streams:
        return
    yield Case("runtime/streams/in-order", _first_in_first_out)
    yield Case("runtime/streams/wait-event", partial(_wait_holds_back, False))
    yield Case("runtime/streams/wait-released-event", partial(_wait_holds_back, True))
    yield Case("runtime/streams/many-events", _many_events)
