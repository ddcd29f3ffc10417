"""Calls the converter of one node, either in a trace or eagerly."""

import reprlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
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
from ferrule.onnx._shape_arithmetic import symbolic_results
from ferrule.onnx._shape_tensors import ShapeTensor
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


# The values of one run, each `Data`, a `HostValue` or a `ShapeTensor`.
# Constants are in `Placement.constants`.
Values = dict[Value, Any]

# What a converter raises when a node's attributes do not fit its inputs, and no check has said so.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def fetch(value: Value, values: Values, placement: Placement, device: Device) -> Any:
    if value in placement.constant_values:
        return placement.constants.on(value, device)
    data = values[value]
    if isinstance(data, HostValue | ShapeTensor):
        return data.on(device)
    if isinstance(data, Array) and data.device is not device:
        # Either the host computed it, or this node runs eagerly.
        with nullcontext() if varies(data) else untraced():
            return data.to_device(device)
    return data


def varies(data: object) -> bool:
    """Whether a value that the host computes is not just a constant, and so must be traced."""
    if isinstance(data, Array):
        return data._is_placeholder or data._is_symbolic
    return isinstance(data, ShapeTensor) and data.is_symbolic


def evaluate(
    node: Node, values: Values, placement: Placement, subgraphs: Mapping[str, object] | None = None
) -> None:
    device, on_host = placement.device_of(node), node in placement.on_host
    is_constant = on_host and not any(varies(values.get(x)) for x in node.reads)
    inputs: list[Any] = []
    try:
        with devices.default_device(device), untraced() if is_constant else nullcontext():
            inputs = [_input(node, at, values, placement) for at in range(len(node.inputs))]
            results = symbolic_results(node, inputs) if on_host else None
            if results is None:
                inputs = [_as_array(node, at, x, device) for at, x in enumerate(inputs)]
                results = _convert(node, inputs, subgraphs or {})
        results = results if type(results) is tuple else (results,)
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


def _as_array(node: Node, position: int, x: object, device: Device) -> object:
    is_data = position not in node.converter.host_parameters
    return x.on(device) if is_data and isinstance(x, ShapeTensor) else x


def _convert(node: Node, inputs: list[Any], subgraphs: Mapping[str, object]) -> Any:
    unsupported_form = node.converter.unsupported_form
    if unsupported_form and (form := unsupported_form(inputs[0].shape, node.attributes)):
        raise UnsupportedError(f"Ferrule does not support it with {form}")
    for check in node.converter.checks:
        check(inputs, node.attributes)
    return node.converter.function(*inputs, **node.attributes, **subgraphs)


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
    data = (
        placement.constants.arrays[value] if value in placement.constant_values else values[value]
    )
    if node.converter.reads_shape_only:  # The value need not move to its device.
        return data
    is_shape = isinstance(data, ShapeTensor) and data.is_symbolic
    if position in (host_parameters := node.converter.host_parameters):
        with nullcontext() if varies(data) else untraced():
            x = data if is_shape else fetch(value, values, placement, devices.host())
            return host_value(x, host_parameters[position])
    return data if is_shape else fetch(value, values, placement, placement.device_of(node))
