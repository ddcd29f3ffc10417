"""Calls the converter of one step, while a plan is traced or outside any."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule._array.conversion import peek
from ferrule._base.dtypes import to_numpy_dtype
from ferrule._base.errors import FerruleError, ModelError, OutOfMemoryError, UnsupportedError
from ferrule._core import Array, Device, DType
from ferrule._device import devices
from ferrule._graph import untraced
from ferrule.onnx._host_inputs import host_value
from ferrule.onnx._ir import Step, Value
from ferrule.onnx._limits import checked_size
from ferrule.onnx._placement import Placement
from ferrule.onnx._tensors import owned


class Known(NamedTuple):
    """What the host computed for one plan, in a form that can be part of the next plan's key."""

    dtype: DType
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, x: Array) -> "Known":
        return cls(x.dtype, x.shape, peek(x).tobytes())

    def __sizeof__(self) -> int:
        """What the plan cache charges for it."""
        return tuple.__sizeof__(self) + len(self.data)

    def on(self, device: Device) -> Array:
        values = np.frombuffer(self.data, to_numpy_dtype(self.dtype))
        return owned(values.reshape(self.shape), device=device)


# Each holds `Data` or is `Known`. The constants are elsewhere.
Values = dict[Value, Any]

# What a converter raises when a node's settings make no sense for its inputs.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def fetch(value: Value, values: Values, placement: Placement, device: Device) -> Any:
    if value in placement.fixed:
        return placement.constants.on(value, device)
    data = values[value]
    if isinstance(data, Known) or (isinstance(data, Array) and data.device is not device):
        # Either the host computed it, or this step is outside the plans.
        with untraced():
            return data.on(device) if isinstance(data, Known) else data.to_device(device)
    return data


def evaluate(
    step: Step, values: Values, placement: Placement, bodies: Mapping[str, object] | None = None
) -> None:
    device = placement.device_of(step)
    inputs: list[Any] = []
    try:
        with devices.default_device(device):
            inputs = [_input(step, at, values, placement) for at in range(len(step.inputs))]
            refuses = step.converter.refuses
            if refuses and (form := refuses(inputs[0].shape, step.attributes)):
                raise UnsupportedError(f"Ferrule does not support it with {form}")
            results = step.converter.function(*inputs, **step.attributes, **(bodies or {}))
        results = results if isinstance(results, tuple) else (results,)
        if any(step.outputs[len(results) :]):
            raise ModelError(f"it has {len(step.outputs)} outputs, but gives {len(results)}")
        for value, result in zip(step.outputs, results, strict=False):
            if isinstance(result, Array):
                checked_size(result.shape, result.dtype)  # In a plan, it has no memory yet.
            if value:
                values[value] = result
    except FerruleError as error:
        raise type(error)(f"{step.label}: {error}") from None
    except MemoryError as error:  # From NumPy, which makes the tables of some ops.
        raise OutOfMemoryError(f"{step.label}: {error}") from None
    except _MALFORMED as error:
        raise ModelError(f"{step.label} is malformed: {_misfit(step, inputs)}") from error


def _misfit(step: Step, inputs: Sequence[object]) -> str:
    """Describe the node in the model's terms, since Python's own message speaks of our code."""
    described = [
        f"{x.dtype} of shape {x.shape}" if isinstance(x, Array) else reprlib.repr(x) for x in inputs
    ]
    attributes = [f"{name}={reprlib.repr(value)}" for name, value in step.attributes.items()]
    text = f"the op does not take the inputs ({', '.join(described)})"
    return f"{text} with {', '.join(attributes)}" if attributes else text


def _input(step: Step, position: int, values: Values, placement: Placement) -> Any:
    if (value := step.inputs[position]) is None:
        return None
    if position in (settings := step.converter.setting_positions):
        with untraced():
            return host_value(fetch(value, values, placement, devices.host()), settings[position])
    if step.converter.reads_shape_only:  # Which it can do wherever the value is.
        return placement.constants.arrays[value] if value in placement.fixed else values[value]
    return fetch(value, values, placement, placement.device_of(step))
