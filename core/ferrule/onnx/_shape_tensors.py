"""A small tensor whose elements are computed from symbolic sizes, such as Shape's result."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule import _core
from ferrule._array.manipulation import reshape
from ferrule._base import sizes, tracing
from ferrule._base.dtypes import float64, to_numpy_dtype
from ferrule._core import Array, Device, DType
from ferrule._device import devices
from ferrule.onnx._ratios import Ratio
from ferrule.onnx._tensors import constant_array

Item = int | Ratio  # Only float32 and float64 tensors have ratios.


class ShapeTensor(NamedTuple):
    """It is a pytree, so that its sizes can be one segment's results and the next one's symbols."""

    dtype: DType
    shape: tuple[int, ...]
    items: tuple[Item, ...]  # In row-major order.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def is_symbolic(self) -> bool:
        return any(sizes.is_symbolic(part) for item in self.items for part in Ratio.of(item))

    @property
    def has_ratios(self) -> bool:
        return Ratio in map(type, self.items)

    def item(self) -> float:
        (only,) = self._numbers()
        return only

    def tolist(self) -> Any:
        numbers = self._numbers()

        def nested(positions: Any) -> Any:
            return list(map(nested, positions)) if type(positions) is list else numbers[positions]

        return nested(np.arange(self.size).reshape(self.shape).tolist())

    def examples(self) -> Array:
        """Its values in the traced call, on the host. No result may depend on them."""
        return self._constant(sizes.example, devices.host())

    def on(self, device: Device) -> Array:
        if not self.is_symbolic:
            return self._constant(int, device)
        # The host fills it, since a device may have no kernel for its dtype.
        numerators, denominators = zip(*map(Ratio.of, self.items), strict=True)
        if self.has_ratios:
            quotients = _filled(numerators, float64) / _filled(denominators, float64)
            flat = _core.cast(quotients, self.dtype)
        else:
            flat = _filled(numerators, self.dtype)
        return reshape(flat, self.shape).to_device(device)

    def _numbers(self) -> list[float]:
        """Whole numbers stay symbolic."""
        return [x.value(self.dtype) if isinstance(x, Ratio) else x for x in self.items]

    def _constant(self, plain: Callable[[int], int], device: Device) -> Array:
        items = [Ratio(*map(plain, x)) if isinstance(x, Ratio) else plain(x) for x in self.items]
        values = np.array(self._replace(items=tuple(items))._numbers(), to_numpy_dtype(self.dtype))
        return constant_array(values.reshape(self.shape), device=device)


def _filled(numbers: Sequence[int], dtype: DType) -> Array:
    flat = _core.empty((len(numbers),), dtype, devices.host())
    for position, number in enumerate(numbers):
        _core.fill(flat[position], number)
    return flat


def known_contents(x: Array | ShapeTensor) -> Array:
    """An actual array with the value of a static tensor. Any size in it is specialized."""
    if isinstance(x, ShapeTensor):
        return x._constant(int, devices.host())
    trace = tracing.state.trace
    return trace.read(x) if trace and (x._is_placeholder or x._is_symbolic) else x
