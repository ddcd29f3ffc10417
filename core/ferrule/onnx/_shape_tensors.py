"""A small tensor of whole numbers that has symbolic sizes, such as Shape's result."""

from typing import Any, NamedTuple

import numpy as np

from ferrule import _core
from ferrule._array.manipulation import reshape
from ferrule._base import sizes, tracing
from ferrule._base.dtypes import to_numpy_dtype
from ferrule._core import Array, Device, DType
from ferrule._device import devices
from ferrule.onnx._tensors import constant_array


class ShapeTensor(NamedTuple):
    """It is a pytree, so that its sizes can be one segment's results and the next one's symbols."""

    dtype: DType
    shape: tuple[int, ...]
    items: tuple[int, ...]  # In row-major order.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def is_symbolic(self) -> bool:
        return any(map(sizes.is_symbolic, self.items))

    def item(self) -> int:
        (only,) = self.items
        return only

    def tolist(self) -> Any:
        def nested(positions: Any) -> Any:
            return (
                list(map(nested, positions)) if type(positions) is list else self.items[positions]
            )

        return nested(np.arange(self.size).reshape(self.shape).tolist())

    def examples(self) -> Array:
        """Its values in the traced call, on the host. No result may depend on them."""
        return self._constant(list(map(sizes.example, self.items)), devices.host())

    def on(self, device: Device) -> Array:
        if not self.is_symbolic:
            return self._constant(list(map(int, self.items)), device)
        # The host fills it, since a device may have no kernel for its dtype.
        flat = _core.empty((self.size,), self.dtype, devices.host())
        for position, item in enumerate(self.items):
            _core.fill(flat[position], item)
        return reshape(flat, self.shape).to_device(device)

    def _constant(self, items: list[int], device: Device) -> Array:
        values = np.array(items, to_numpy_dtype(self.dtype)).reshape(self.shape)
        return constant_array(values, device=device)


def known_contents(x: Array | ShapeTensor) -> Array:
    """An actual array with the value of a static tensor. Any size in it is specialized."""
    if isinstance(x, ShapeTensor):
        return x._replace(items=tuple(map(int, x.items))).on(devices.host())
    trace = tracing.state.trace
    return trace.read(x) if trace and (x._is_placeholder or x._is_symbolic) else x
