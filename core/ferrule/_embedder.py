"""The callbacks behind the C++ runtime's `Embedder` interface. See bindings/embedder.cpp."""

import atexit
import os
import signal
import sys
import threading
from typing import Any

from ferrule import _core
from ferrule._base import errors, tracing
from ferrule._base.tracing import source_location
from ferrule._core import Array, Device, DType
from ferrule._debug import checking
from ferrule._device.devices import host
from ferrule._device.fallback import allow_fallback

__all__ = [
    "ERRORS",
    "allow_fallback",
    "compare",
    "decompose",
    "handle_ctrl_c",
    "host",
    "run_numpy_kernel",
    "source_location",
    "trace",
]

# In the order of ferrule::ErrorKind.
ERRORS = (
    errors.ArgumentError,
    errors.DTypeError,
    errors.IndexingError,
    errors.RangeError,
    errors.OutOfMemoryError,
    errors.UnsupportedError,
    errors.DeviceError,
    errors.TraceError,
)


def decompose(
    op: str,
    inputs: list[Array | None],
    attrs: dict[str, object],
    outputs: list[tuple[tuple[int, ...], DType]],
) -> list[Array] | None:
    from ferrule import _decompositions  # A program on the CPU may never need them.

    return _decompositions.decompose(op, inputs, attrs, outputs)


def trace(
    op: str, inputs: list[Array | None], attrs: dict[str, object], outputs: list[Array]
) -> None:
    assert tracing.state.trace is not None
    tracing.state.trace.record(op, inputs, attrs, outputs)


def run_numpy_kernel(
    op: str, inputs: list[Array | None], attrs: dict[str, object], out: Array
) -> bool:
    from ferrule._array import numpy_kernels  # It imports numpy.fft.

    return numpy_kernels.run(op, inputs, attrs, out)


def compare(device: Device, actual: list[Array], calls: list[Any]) -> None:
    from ferrule._debug import call, comparison

    comparison.compare(device, actual, *map(call.Call._make, calls))


def handle_ctrl_c() -> None:
    """Run the handler of a SIGINT that the runtime has consumed."""
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler):
        handler(signal.SIGINT, sys._getframe().f_back)


_core.connect(sys.modules[__name__])
_core.set_main_thread(threading.main_thread().ident or 0)
if hasattr(os, "register_at_fork"):  # The thread that forks is the child's main one.
    os.register_at_fork(after_in_child=lambda: _core.set_main_thread(threading.get_ident()))
atexit.register(_core.close_devices)
if _folder := os.environ.get("FERRULE_CHECK", "").strip():
    checking.start(_folder)
