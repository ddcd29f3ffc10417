"""What the C++ runtime calls back: this module is its view of Python."""

import atexit
import sys

from ferrule import _core, _errors
from ferrule._core import Array, DType
from ferrule._devices import host
from ferrule._fallback import allow_fallback

__all__ = ["ERRORS", "allow_fallback", "decompose", "host", "run_host_step"]

# In the order of ferrule::Fault.
ERRORS = (
    _errors.ArgumentError,
    _errors.DTypeError,
    _errors.IndexingError,
    _errors.RangeError,
    _errors.OutOfMemoryError,
    _errors.UnsupportedError,
    _errors.DeviceError,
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


def run_host_step(
    op: str, inputs: list[Array | None], attrs: dict[str, object], out: Array
) -> bool:
    from ferrule import _host_steps  # It imports numpy.fft.

    return _host_steps.run(op, inputs, attrs, out)


_core.connect(sys.modules[__name__])
atexit.register(_core.close_devices)
