"""Thread safety: any thread may make any call, and calls may overlap."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ferrule._conform.case import Case, require
from ferrule._conform.contract.plugin_caller import KIB, PluginCaller, random_bytes, require_same
from ferrule._conform.guarded_tensor import upload
from ferrule._core import Device, RawDevice

THREADS = 3


def run_concurrently(workloads: Iterable[Sequence[Callable[[], object]]]) -> None:
    """Run each sequence of steps on a new thread of its own, all starting at once."""
    queues = list(workloads)
    start = threading.Barrier(len(queues))

    def run(steps: Sequence[Callable[[], object]]) -> None:
        start.wait()
        for step in steps:
            step()

    with ThreadPoolExecutor(len(queues)) as pool:
        list(pool.map(run, queues))


def _round_trip(seed: int, device: Device) -> None:
    data = random_bytes(256 * KIB + seed, seed)  # Large enough for the runtime to release the GIL.
    require_same(upload(data, device).numpy(), data, "race", "a copy there and back")


def _on_new_thread(device: Device) -> None:
    run_concurrently([[partial(_round_trip, 0, device)]])


def _copies(device: Device) -> None:
    run_concurrently([partial(_round_trip, seed, device)] * 20 for seed in range(THREADS))


def _allocations(device: Device) -> None:
    raw = RawDevice(device)
    live: list[int] = []
    run_concurrently([lambda: live.append(raw.allocate(KIB))] * 200 for _ in range(THREADS))
    require(len(set(live)) == len(live), "race", "two threads were given the same buffer")
    run_concurrently([lambda: raw.deallocate(live.pop())] * 200 for _ in range(THREADS))


def _events(device: Device) -> None:
    """Polls and releases may overlap with the calls that take a stream."""
    caller = PluginCaller(device)
    events = [caller.raw.record_event(index % 2) for index in range(200 * THREADS)]

    def retire() -> None:
        event = events.pop()
        caller.raw.poll_event(event, 0)
        caller.raw.release_event(event)

    run_concurrently([[caller.synchronize] * 50, *[[retire] * 200] * THREADS])


def cases(device: Device) -> Iterator[Case]:
    yield Case("runtime/threads/new-thread", _on_new_thread)
    yield Case("runtime/threads/copies", _copies)
    yield Case("runtime/threads/allocations", _allocations)
    if device._plugin.has_streams:
        yield Case("runtime/threads/events", _events)
