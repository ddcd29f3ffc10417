"""Fails each call in turn that a workload makes into the plugin `audited`, and checks what is left.

Each trial takes a new device, and none is ever given back, so this is for a process of its own.
"""

import faulthandler
import gc
import itertools
import json
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import ferrule as fr
from ferrule import _core
from support import workloads

UNSUPPORTED, OUT_OF_MEMORY, LOST, FAILED = 2, 4, 5, 7
BY_CALL, BY_REPORT, BY_POLL = range(3)
OPENING = {"open_device", "total_memory", "create_stream"}
CAPTURING = {"allocate", "begin", "record", "end"}
NOTHING_HELD = {"buffers": 0, "events": 0, "programs": 0, "recordings": 0, "caches": 0}

_indices = itertools.count(1)  # Device 0 looks on.


class Fault(NamedTuple):
    code: int
    telling: int = BY_CALL

    def arm(self, index, nth):
        fr.configure("audited", fail=f"{index} {nth} {self.code} {self.telling}")


def refusal(action):
    try:
        action()
    except fr.DeviceError as error:
        return str(error)
    raise AssertionError("it was not refused")


def audit(index):
    """Return the call that met the fault, and what the plugin has not been given back."""
    held = json.loads(refusal(lambda: fr.configure("audited", audit=index)).partition(": ")[2])
    return held.pop("struck"), held


def assert_right(results, expected):
    for result, values in zip(results, expected, strict=True):
        assert np.allclose(result.numpy(), values, rtol=1e-4, atol=1e-5), "a result is wrong"


def attempt(work, expected):
    """Return the type and text of the error or warning, if any. What can be read must be right."""
    results = []
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            results = work()
            assert_right(results, expected)
        except fr.FerruleError as error:
            for result, values in zip(results, expected, strict=False):
                with suppress(fr.FerruleError):
                    assert_right([result], [values])
            return type(error), str(error)
    return (warned[0].category, str(warned[0].message)) if warned else (None, "")


def check_report(kind, message, fault, call, workload):
    if kind is None:
        # The runtime tries again after a shortage, and can do without a capture.
        in_capture = workload is workloads.replayed and call in CAPTURING
        is_retried = fault.code == OUT_OF_MEMORY or (call, fault.code) == ("replay", UNSUPPORTED)
        assert in_capture or is_retried, "the fault went unreported"
        return
    due = [fr.DeviceError, fr.EngineWarning]
    if fault.code == OUT_OF_MEMORY and call not in (*OPENING, "poll_event"):
        due[0] = fr.OutOfMemoryError
    elif fault.code == UNSUPPORTED and call not in OPENING:
        due.append(fr.UnsupportedError)
    assert kind in due, f"{kind.__name__}: {message}"
    assert "injected fault" in message, message
    assert "custom:audited" in message, message


def check_lost(device, inputs):
    uses = [lambda: fr.synchronize(device), lambda: fr.ones(1, device=device)]
    for use in uses + [x.numpy for x, _ in inputs]:
        assert f"{device} is lost: injected fault" in refusal(use)


def meet_fault(workload, fault, index, nth):
    """Return the call that failed, if there was an Nth, and whether that lost the device."""
    device, inputs = f"audited:{index}", []

    def put(values):
        inputs.append((fr.asarray(values, device=device), values))
        return inputs[-1][0]

    work, expected = workload(device, put)
    fault.arm(index, nth)
    kind, message = attempt(work, expected)
    call, _ = audit(index)
    if call:
        check_report(kind, message, fault, call, workload)
    else:
        assert kind is None, message
        fault.arm(index, 0)
    if call == "poll_event" or (fault.code == LOST and call not in ("", "open_device")):
        check_lost(device, inputs)
        return call, True
    for x, values in inputs:
        assert np.array_equal(x.numpy(), values), "an input has changed"
    assert_right(work(), expected)
    fr.synchronize(device)
    return call, False


def trial(workload, fault, nth):
    index, host_bytes = next(_indices), fr.memory_stats("cpu").live
    call, is_lost = meet_fault(workload, fault, index, nth)
    gc.collect()
    for other in ("audited:0", "npu"):
        assert (fr.ones(1, device=other) + 1).tolist() == [2]
    # A lost device keeps what its queued work may still write, until it is closed at exit.
    if not is_lost:
        fr.empty_cache(f"audited:{index}")
        assert audit(index)[1] == NOTHING_HELD, f"a leak: {audit(index)[1]}"
        assert fr.memory_stats("cpu").live == host_bytes, "a leak on the host"
    return call


def fail_each_call(workload, fault):
    """Return the names of the calls that were failed."""
    calls = []
    while not calls or calls[-1]:
        nth = len(calls) + 1
        faulthandler.dump_traceback_later(120, exit=True)  # A hang.
        try:
            with fr.fallback("allow"):
                calls.append(trial(workload, fault, nth))
        except BaseException as error:
            error.add_note(f"Call {nth} of {workload.__name__} failed, after {calls}.")
            raise
        gc.freeze()  # So that each collection is quick.
    return calls[:-1]


def fail_each_call_at_exit(fault):
    """The plugin aborts unless each device is closed, and in good order."""
    indices = list(itertools.islice(_indices, 6))
    for nth, index in enumerate(indices, start=1):
        fr.asarray([1], device=f"audited:{index}") + 1
        fault.arm(index, nth)
    _core.close_devices()
    calls = [audit(index)[0] for index in indices]
    assert not calls[-1], "there are more calls than devices to fail them on"
    return list(filter(None, calls))
