"""The ops that a device's plugin defines for itself."""

from ferrule._base.errors import DTypeError
from ferrule._core import Array, Op
from ferrule._device.devices import DeviceLike, lookup


class CustomOp:
    """Call it with its input arrays, and with its attributes by keyword."""

    def __init__(self, op: Op[Array | tuple[Array, ...]]) -> None:
        self._op = op
        self.name = op.name
        self.__doc__ = op.doc
        self.defaults = op.defaults

    def __call__(self, *inputs: Array, **attributes: object) -> Array | tuple[Array, ...]:
        if unknown := attributes.keys() - self.defaults.keys():
            known = ", ".join(self.defaults) or "none"
            raise DTypeError(f"{self.name}: has no attribute {min(unknown)}; it has {known}")
        return self._op(*inputs, **attributes)

    def __repr__(self) -> str:
        inputs = [f"x{index}" for index in range(self._op.input_count)]
        attributes = [f"{name}={value}" for name, value in self.defaults.items()]
        return f"<custom op {self.name}({', '.join([*inputs, *attributes])})>"


def custom_ops(device: DeviceLike | None = None) -> dict[str, CustomOp]:
    """Return the plugin's own ops, by names such as "com.acme.blur"."""
    return {name: CustomOp(op) for name, op in lookup(device)._plugin.custom_ops.items()}
