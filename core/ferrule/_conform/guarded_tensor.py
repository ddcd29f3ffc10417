"""Device tensors surrounded by guard bytes, which catch out-of-bounds writes.

Only the copies of level 0 are used to set them up and read them back.
"""

import copy
import math
from collections.abc import Callable

import numpy as np

from ferrule import _core
from ferrule._base.dtypes import from_numpy_dtype
from ferrule._conform.case import ConformanceError, Fault
from ferrule._conform.numerics import NumPyDType, Shape, Values, is_inexact
from ferrule._core import Array, Device
from ferrule._device.devices import host

GUARD_BYTES = 4096

# Each byte of an output before the kernel runs. For floats it makes a NaN, which shows up in the
# result of a kernel that adds to its output instead of setting it.
_UNWRITTEN_FLOAT, _UNWRITTEN_INTEGER = 0xFF, 0xA5


def _dense(shape: Shape, gap: int = 0) -> list[int]:
    strides, step = [], 1 + gap
    for length in reversed(shape):
        strides.append(step)
        step = step * max(length, 1) + gap * (length > 1)
    return strides[::-1]


# For a shape: its strides, and how many elements past an aligned address its memory starts. None
# puts it at the very start of its buffer, with no guard before it.
LAYOUTS: dict[str, Callable[[Shape], tuple[list[int], int | None]]] = {
    "dense": lambda shape: (_dense(shape), 0),
    "at-start": lambda shape: (_dense(shape), None),
    "offset": lambda shape: (_dense(shape), 3),
    "gapped": lambda shape: (_dense(shape, gap=1), 1),
    "padded": lambda shape: ([*_dense((*shape[:-1], shape[-1] + 3))] if shape else [], 0),
    "transposed": lambda shape: (_dense(shape[::-1])[::-1], 0),
    "reversed": lambda shape: ([-stride for stride in _dense(shape)], 0),
}


def upload(values: Values, device: Device) -> Array:
    """Copy a contiguous array to the device, without using any kernel."""
    on_host = _core.wrap_buffer(values.copy(), from_numpy_dtype(values.dtype))
    return on_host if device is host() else _core.copy_to_device(on_host, device)


class GuardedTensor:
    """A view into a larger allocation, all of whose other bytes are guards."""

    def __init__(
        self, name: str, values: Values, layout: str, device: Device, rng: np.random.Generator
    ) -> None:
        self.name, self.values = name, values
        self.shape, self.dtype = values.shape, values.dtype
        strides, shift = LAYOUTS[layout](values.shape)
        # An axis that is broadcast in NumPy is broadcast here.
        self.strides = tuple(
            stride if step or not values.size else 0
            for stride, step in zip(strides, values.strides, strict=True)
        )
        reaches = [max(n - 1, 0) * stride for n, stride in zip(self.shape, strides, strict=True)]
        guard = GUARD_BYTES // values.itemsize
        start = 0 if shift is None else guard + shift
        self._first = start - sum(reach for reach in reaches if reach < 0)
        length = start + sum(map(abs, reaches)) + 1 + guard

        # No guard byte is 0 or 1, and no two tensors have the same ones.
        pattern = rng.integers(2, 255, 1021, dtype=np.uint8)
        size = length * values.itemsize
        self._before = np.tile(pattern, size // pattern.size + 1)[:size]
        self._view(self._before)[...] = values
        self._upload(device)

    def fresh_copy(self) -> "GuardedTensor":
        """The same initial bytes in a new allocation."""
        other = copy.copy(self)
        other._upload(self._memory.device)
        return other

    def __str__(self) -> str:
        offset = self._first * self.dtype.itemsize
        return f"{self.name}: {self.dtype} {self.shape}, strides {self.strides}, offset {offset}"

    def read(self, *, is_output: bool) -> Values:
        """Return the elements, after checking all the bytes that must not have changed."""
        after = self._memory.numpy().view(np.uint8)
        elements = self._view(after).copy()
        if not np.array_equal(after, self._before):
            restored = after.copy()
            self._view(restored)[...] = self._view(self._before)
            head = slice(self.dtype.itemsize)
            at_start = not np.array_equal(restored[head], self._before[head])
            fault: Fault = "ignored offset" if at_start else "stray write"
            self._require_same(restored, fault, f"around {self.name}")
            if not is_output:
                self._require_same(after, "modified input", f"of {self.name}")
        return elements

    def _upload(self, device: Device) -> None:
        self._memory: Array = upload(self._before.view(self.dtype), device)
        self.array = _core.as_strided(self._memory, self.shape, self.strides, self._first)

    def _require_same(self, after: Values, fault: Fault, where: str) -> None:
        changed = np.flatnonzero(after != self._before) - self._first * self.dtype.itemsize
        if changed.size:
            size = math.prod(self.shape) * self.dtype.itemsize
            detail = (
                f"{changed.size} bytes {where} changed, from byte {changed[0]} to byte "
                f"{changed[-1]} after its first element (its elements take {size} bytes)"
            )
            raise ConformanceError(fault, detail)

    def _view(self, memory: Values) -> Values:
        size = self.dtype.itemsize
        steps = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, memory, self._first * size, steps)


def unwritten(shape: Shape, dtype: NumPyDType) -> Values:
    byte = _UNWRITTEN_FLOAT if is_inexact(dtype) else _UNWRITTEN_INTEGER
    return np.full(math.prod(shape) * dtype.itemsize, byte, np.uint8).view(dtype).reshape(shape)
