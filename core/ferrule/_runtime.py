"""What the C++ runtime calls back: this module is its view of Python."""

import atexit
import os
import sys
from typing import Any

from ferrule import _checking, _core, _errors, _tracing
from ferrule._core import Array, Device, DType
from ferrule._devices import host
from ferrule._fallback import allow_fallback

__all__ = ["ERRORS", "allow_fallback", "compare", "decompose", "host", "run_host_step", "trace"]

# In the order of ferrule::Fault.
ERRORS = (
    _errors.ArgumentError,
    _errors.DTypeError,
    _errors.IndexingError,
    _errors.RangeError,
    _errors.OutOfMemoryError,
    _errors.UnsupportedError,
    _errors.DeviceError,
    _errors.TraceError,
)


def decompose(
    op: str,
    inputs: list[Array | None],
    attrs: dict[str, object],
    shape: tuple[int, ...],
    dtype: DType,
) -> Array | None:
    from ferrule import _decompositions  # A program on the CPU may never need them.

    return _decompositions.decompose(op, inputs, attrs, shape, dtype)


def trace(
    op: str, inputs: list[Array | None], attrs: dict[str, object], outputs: list[Array]
) -> None:
    assert _tracing.state.trace is not None
    _tracing.state.trace.record(op, inputs, attrs, outputs)


def run_host_step(
    op: str, inputs: list[Array | None], attrs: dict[str, object], out: Array
) -> bool:
    from ferrule import _host_steps  # It imports numpy.fft.

    return _host_steps.run(op, inputs, attrs, out)


def compare(device: Device, actual: list[Array], calls: list[Any]) -> None:
    from ferrule import _comparison

    _comparison.compare(device, actual, *map(_comparison.Call._make, calls))


_core.connect(sys.modules[__name__])
atexit.register(_core.close_devices)
if _folder := os.environ.get("FERRULE_CHECK", "").strip():
    _checking.start(_folder)
