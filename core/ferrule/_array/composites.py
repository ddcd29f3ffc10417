"""Helpers for the functions that are either one composite op or its parts: concat, pad, resize."""

import contextlib
from collections.abc import Iterator

from ferrule._base import tracing
from ferrule._base.sizes import is_symbolic
from ferrule._core import Array, Device, Op
from ferrule._device import devices


def is_one_op(op: Op, first: Array, *others: Array) -> bool:
    """Whether to call the op on these arrays, rather than its parts.

    A graph keeps the op for an engine to claim, unless it will be folded. An eager call needs a
    kernel, since recording a decomposition for each new shape costs more than running the parts.
    """
    if (trace := tracing.state.trace) is None:
        return first.dtype in first.device._plugin.kernel_dtypes(op)
    return not all(map(trace.is_known, (first, *others)))


@contextlib.contextmanager
def host_tables(*lengths: int) -> Iterator[None]:
    """Compute indices or weights from these lengths, with ops on the host.

    They run at once if the lengths are plain. Otherwise they are traced, and each plan folds them.
    """
    is_traced = any(map(is_symbolic, lengths))
    with (
        devices.default_device(devices.host()),
        contextlib.nullcontext() if is_traced else tracing.untraced(),
    ):
        yield


def tables_for(device: Device, *lengths: int) -> contextlib.AbstractContextManager[object]:
    """As `host_tables` in a trace. Otherwise on the device, which a decomposition cannot leave."""
    return host_tables(*lengths) if tracing.state.trace else devices.default_device(device)
