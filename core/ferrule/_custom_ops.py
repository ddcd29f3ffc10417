"""The ops that a device's plugin defines for itself."""

from ferrule._core import Array, Op
from ferrule._devices import DeviceLike, resolve
from ferrule._errors import DTypeError


class CustomOp:
    """Call it with its input arrays, and with its attributes by keyword."""

    def __init__(self, op: Op) -> None:
        self._op = op
        self.name = op.name
        self.__doc__, self.input_count, optional, self.output_count, self.defaults = op.describe()
        self.required_input_count = self.input_count - optional

    def __call__(self, *inputs: Array | None, **attributes: object) -> Array | tuple[Array, ...]:
        if unknown := attributes.keys() - self.defaults.keys():
            known = ", ".join(self.defaults) or "none"
            raise DTypeError(f"{self.name}: has no attribute {min(unknown)}; it has {known}")
        absent = self.input_count - len(inputs) if len(inputs) >= self.required_input_count else 0
        return self._op(*inputs, *[None] * absent, **attributes)

    def __repr__(self) -> str:
        inputs = [
            f"x{index}" if index < self.required_input_count else f"x{index}=None"
            for index in range(self.input_count)
        ]
        attributes = [f"{name}={value}" for name, value in self.defaults.items()]
        return f"<custom op {self.name}({', '.join([*inputs, *attributes])})>"


def custom_ops(device: DeviceLike | None = None) -> dict[str, CustomOp]:
    """Return the plugin's own ops, by names such as "com.acme.blur"."""
    return {name: CustomOp(op) for name, op in resolve(device)._plugin.custom_ops.items()}
