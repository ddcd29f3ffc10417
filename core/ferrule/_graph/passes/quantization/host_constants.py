"""Computes constants on the host, for a device that has no kernels in their dtype."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._array.conversion import peek
from ferrule._base.sizes import is_symbolic
from ferrule._base.tracing import untraced
from ferrule._core import Device
from ferrule._device import devices
from ferrule._graph import constants
from ferrule._graph.ir import Node, Value, View, remove


def _like(value: Value, device: Device) -> Value:
    return Value(_core.placeholder(value.buffer.shape, value.buffer.dtype, device))


def moved(value: Value, device: Device, nodes: list[Node], location: str) -> Value:
    """The value on a device. This and the next two append any new nodes to `nodes`."""
    if value.buffer.device is device:
        return value
    source = value.producer
    if source and source.op == "to_device":
        view = source.operand(0)
        if view.value.buffer.device is device and view.is_whole:
            return view.value
    nodes.append(Node("to_device", [value.whole], {}, [_like(value, device)], location))
    return nodes[-1].outputs[0]


def on_host(node: Node, nodes: list[Node], *, with_ancestors: bool = False) -> list[Value]:
    """The outputs of a copy of the node that runs on the host."""

    def input_of(value: Value) -> Value:
        if with_ancestors:
            return _host_value(value, nodes)
        return moved(value, devices.host(), nodes, node.location)

    inputs = [view and view._replace(value=input_of(view.value)) for view in node.inputs]
    outputs = [_like(value, devices.host()) for value in node.outputs]
    nodes.append(Node(node.op, inputs, node.attrs, outputs, node.location))
    return outputs


def _host_value(value: Value, nodes: list[Node]) -> Value:
    node = value.producer
    if node is None or node.op == "to_device" or value.buffer.device._is_host:
        return moved(value, devices.host(), nodes, "")
    return on_host(node, nodes, with_ancestors=True)[node.outputs.index(value)]


def contents(view: View) -> NDArray[Any] | None:
    """A copy of a constant's distinct elements, or None if they depend on a run."""
    view = view.unbroadcast
    if not view.value.is_static or any(map(is_symbolic, view.layout)):
        return None
    nodes: list[Node] = []
    if view.value.constant is None:
        view = view._replace(value=_host_value(view.value, nodes))
    with untraced():
        values = np.array(peek(constants.read(view)))
    if nodes:
        remove(nodes[-1])
    return values
