"""Interop and capture, as far as they can be checked with no other library on the device."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ferrule import _core
from ferrule._array.dlpack import dlpack_device, from_dlpack
from ferrule._conform.case import Case, NotApplicableError
from ferrule._conform.contract.plugin_caller import KIB, random_bytes, require_same
from ferrule._conform.declarations import STRIDED_INPUTS, STRIDED_OUTPUTS, TypedOp, only_kernels
from ferrule._conform.guarded_tensor import upload
from ferrule._core import Array, Device
from ferrule._graph.compiled import Compiled

_EXT_DEV = 12  # FR_DLPACK_EXT_DEV.
_RUNS = 8  # The first few come before the capture.


class _ForeignArray:
    """Poses as another library's array, so that the memory is exported and imported by DLPack."""

    def __init__(self, array: Array) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def _shares_memory(offset: int, device: Device) -> None:
    data, other = random_bytes(64 * KIB), random_bytes(64 * KIB - offset, seed=1)
    x = upload(data, device)
    if dlpack_device(x)[0] == _EXT_DEV:
        raise NotApplicableError("memory of DLPack's type 12 is never imported")
    with only_kernels(device):
        borrowed = from_dlpack(_ForeignArray(x[offset:]), device=device, copy=False)
        require_same(borrowed.numpy(), data[offset:], "wrong value", "a read of wrapped memory")
        borrowed[...] = upload(other, device)
        device._synchronize()
        data[offset:] = other
        require_same(x.numpy(), data, "wrong value", "a write to wrapped memory")


def _fibonacci(x: Any, y: Any) -> Any:
    for _ in range(12):
        x, y = y, x + y
    return y


def _replays(kernels: list[TypedOp], device: Device) -> None:
    flags = {(kernel.op, kernel.label): kernel.flags for kernel in kernels}
    if not flags.get(("copy", "uint8"), frozenset()) >= {STRIDED_INPUTS, STRIDED_OUTPUTS}:
        raise NotApplicableError("nothing is captured without a strided copy kernel for uint8")
    if ("add", "float32") not in flags:
        raise NotApplicableError("the check of capture needs an add kernel for float32")
    compiled = Compiled(_fibonacci, disable_passes=["engines"])
    # Small whole numbers add exactly. Every run is queued before any is read.
    runs = [random_bytes(2 * KIB, seed).astype(np.float32).reshape(2, -1) for seed in range(_RUNS)]
    results = [compiled(upload(x, device), upload(y, device)) for x, y in runs]
    for number, (result, arguments) in enumerate(zip(results, runs, strict=True), start=1):
        expected = _fibonacci(*arguments).view(np.uint8)
        require_same(result.numpy().view(np.uint8), expected, "wrong value", f"run {number}")


def cases(kernels: list[TypedOp], device: Device) -> Iterator[Case]:
    if _core.has_interop(device._plugin):
        yield Case("interop/whole", partial(_shares_memory, 0))
        yield Case("interop/offset", partial(_shares_memory, 4099))
    if device._plugin.has_capture:
        yield Case("capture/replays", partial(_replays, kernels))
