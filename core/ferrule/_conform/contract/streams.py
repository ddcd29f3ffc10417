"""The order of queued work. Slow copies go first, so that a race has time to be lost."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from ferrule._conform.case import Case, NotApplicableError, require
from ferrule._conform.contract.driver import (
    COPY_STREAM,
    KERNEL_STREAM,
    KIB,
    MIB,
    Driver,
    noise,
    require_same,
)
from ferrule._core import Device

_ROUNDS = 12
_GRACE_SECONDS = 1
_BULK = 4 * MIB
_NOTE = 256  # The bytes after the bulk, which say which round wrote them.

# An event is recorded on the first, and waited for on the second.
_DIRECTIONS = ((COPY_STREAM, KERNEL_STREAM), (KERNEL_STREAM, COPY_STREAM))


def _write_late(driver: Driver, buffer: int, stream: int, round_: int) -> None:
    bulk = np.ones(_BULK, np.uint8)
    for _ in range(8):
        driver.upload(buffer, 0, bulk, stream)
    driver.upload(buffer, _BULK, noise(_NOTE, round_), stream)


@contextmanager
def busy_copy_stream(device: Device) -> Iterator[Callable[[], None]]:
    """Give a function that queues slow copies ahead of whatever the runtime copies next."""
    driver = Driver(device)
    with driver.buffer(_BULK + _NOTE) as buffer:
        yield partial(_write_late, driver, buffer, COPY_STREAM, 0)


def _event_completes_last(timeout_ns: int, device: Device) -> None:
    driver = Driver(device)
    with driver.buffer(_BULK + _NOTE) as buffer:
        for round_ in range(_ROUNDS):
            stream, _ = _DIRECTIONS[round_ % 2]
            note = np.zeros(_NOTE, np.uint8)
            _write_late(driver, buffer, stream, round_)
            driver.download(buffer, _BULK, note, stream)
            driver.wait_for(stream, timeout_ns)
            if not np.array_equal(seen := note.copy(), noise(_NOTE, round_)):
                time.sleep(_GRACE_SECONDS)
                detail = "an event completed before the copies ahead of it"
                require(np.array_equal(seen, note), "wrong order", detail)
                raise NotApplicableError("a copy gave wrong bytes, which runtime/copies looks into")
            driver.finish()


def _wait_holds_back(release_early: bool, device: Device) -> None:
    driver = Driver(device)
    with driver.buffer(_BULK + _NOTE) as buffer:
        for round_ in range(_ROUNDS):
            writer, reader = _DIRECTIONS[round_ % 2]
            note = np.zeros(_NOTE, np.uint8)
            _write_late(driver, buffer, writer, round_)
            event = driver.raw.record_event(writer)
            driver.raw.wait_event(reader, event)
            if release_early:
                driver.raw.release_event(event)
            driver.download(buffer, _BULK, note, reader)
            driver.finish()
            if not release_early:
                driver.raw.release_event(event)
            in_order = np.array_equal(note, noise(_NOTE, round_))
            require(in_order, "wrong order", "a copy ran before the event that its stream awaited")


def _first_in_first_out(device: Device) -> None:
    driver = Driver(device)
    due = np.zeros(_BULK, np.uint8)
    with driver.buffer(_BULK) as buffer:
        # Each is shorter than the last, and so would overtake it if it could.
        for step in range(22):
            data = noise(_BULK >> step)
            driver.upload(buffer, 0, data)
            due[: data.size] = data
        require_same(driver.read(buffer, _BULK), due, "wrong order", "copies on one stream")


def _many_events(device: Device) -> None:
    driver = Driver(device)
    events = [driver.raw.record_event(index % 2) for index in range(KIB)]
    driver.finish()
    for event in events * 2:
        require(driver.raw.poll_event(event, 0), "wrong order", "a later event completed first")
    for event in events:
        driver.raw.release_event(event)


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
