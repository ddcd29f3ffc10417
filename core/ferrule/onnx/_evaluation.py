"""Calls the converter of one node, either in a trace or eagerly."""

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
from ferrule.onnx._ir import Node, Value
from ferrule.onnx._limits import checked_size
from ferrule.onnx._placement import Placement
from ferrule.onnx._tensors import constant_array


class HostValue(NamedTuple):
    """A value that the host computed. It is hashable, so that it can key a later segment's plan."""

    dtype: DType
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, x: Array) -> "HostValue":
        return cls(x.dtype, x.shape, peek(x).tobytes())

    def __sizeof__(self) -> int:
        """What the plan cache charges for it."""
        return tuple.__sizeof__(self) + len(self.data)

    def on(self, device: Device) -> Array:
        values = np.frombuffer(self.data, to_numpy_dtype(self.dtype))
        return constant_array(values.reshape(self.shape), device=device)


# The values of one run, each `Data` or a `HostValue`. Constants are in `Placement.constants`.
Values = dict[Value, Any]

# What a converter raises when a node's attributes do not fit its inputs, and no check has said so.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def fetch(value: Value, values: Values, placement: Placement, device: Device) -> Any:
    if value in placement.constant_values:
        return placement.constants.on(value, device)
    data = values[value]
    if isinstance(data, HostValue) or (isinstance(data, Array) and data.device is not device):
        # Either the host computed it, or this node runs eagerly.
        with untraced():
            return data.on(device) if isinstance(data, HostValue) else data.to_device(device)
    return data


def evaluate(
    node: Node, values: Values, placement: Placement, subgraphs: Mapping[str, object] | None = None
) -> None:
    device = placement.device_of(node)
    inputs: list[Any] = []
    try:
        with devices.default_device(device):
            inputs = [_input(node, at, values, placement) for at in range(len(node.inputs))]
            unsupported_form = node.converter.unsupported_form
            if unsupported_form and (form := unsupported_form(inputs[0].shape, node.attributes)):
                raise UnsupportedError(f"Ferrule does not support it with {form}")
            results = node.converter.function(*inputs, **node.attributes, **(subgraphs or {}))
        results = results if isinstance(results, tuple) else (results,)
        if any(node.outputs[len(results) :]):
            raise ModelError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
        for value, result in zip(node.outputs, results, strict=False):
            if isinstance(result, Array):
                checked_size(result.shape, result.dtype)  # In a trace, it is not yet allocated.
            if value:
                values[value] = result
    except FerruleError as error:
        raise type(error)(f"{node.label}: {error}") from None
    except MemoryError as error:  # From NumPy, which makes the index tables of some ops.
        raise OutOfMemoryError(f"{node.label}: {error}") from None
    except _MALFORMED as error:
        raise ModelError(f"{node.label} is malformed: {_describe_inputs(node, inputs)}") from error


def _describe_inputs(node: Node, inputs: Sequence[object]) -> str:
    """Describe the node in the model's terms, since Python's own message speaks of our code."""
    described = [
        f"{x.dtype} of shape {x.shape}" if isinstance(x, Array) else reprlib.repr(x) for x in inputs
    ]
    attributes = [f"{name}={reprlib.repr(value)}" for name, value in node.attributes.items()]
    text = f"the op does not take the inputs ({', '.join(described)})"
    return f"{text} with {', '.join(attributes)}" if attributes else text


def _input(node: Node, position: int, values: Values, placement: Placement) -> Any:
    if (value := node.inputs[position]) is None:
        return None
    if position in (host_parameters := node.converter.host_parameters):
        with untraced():
            x = fetch(value, values, placement, devices.host())
            return host_value(x, host_parameters[position])
    if node.converter.reads_shape_only:  # The value need not move to its device.
        is_constant = value in placement.constant_values
        return placement.constants.arrays[value] if is_constant else values[value]
    return fetch(value, values, placement, placement.device_of(node))
