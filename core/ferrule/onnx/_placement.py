"""Decides whether each node runs in a plan, eagerly, or on the host at trace time.

A value is static if it depends only on shapes and constants. Static integers, and any static value
that feeds a host input (such as Reshape's shape), are computed on the host, before any run.
A node whose host input is not static runs eagerly.
"""

from collections.abc import Iterable, Mapping

from ferrule._base.dtypes import is_floating
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule._graph import untraced
from ferrule.onnx._ir import Graph, Node, Value

_LARGEST_HOST_CONSTANT = 1024  # Elements. Larger ones are weights.


def belongs_on_host(value: Value, size: int) -> bool:
    return size <= _LARGEST_HOST_CONSTANT and _is_integral(value)


def _is_integral(value: Value) -> bool:
    return value.dtype is not None and not is_floating(value.dtype)


class Constants:
    """A model's initializers. Each is copied to a second device at most once, for all plans."""

    def __init__(self, arrays: Mapping[Value, Array]) -> None:
        self.arrays = dict(arrays)
        self.storages = {x._storage for x in arrays.values()}  # Of the copies too.
        self._copies: dict[Value, Array] = {}

    def on(self, value: Value, device: Device) -> Array:
        if self.arrays[value].device is device:
            return self.arrays[value]
        if value not in self._copies:
            with untraced():
                copy = self.arrays[value].to_device(device)
            self.storages.add(copy._storage)
            self._copies.setdefault(value, copy)
        return self._copies[value]


class Placement:
    """`overridden` are the initializers that the caller passes as inputs instead."""

    def __init__(
        self, graph: Graph, device: Device, constants: Constants, overridden: Iterable[Value]
    ) -> None:
        self.device = device
        self.constants = constants
        self.constant_values = constants.arrays.keys() - set(overridden)
        self.eager: dict[Node, str] = {}  # The nodes that cannot be traced, and why.
        self.on_host: set[Node] = set()
        self.read_when_traced: set[Value] = set()  # The host inputs, and what they are made from.
        # Each static value, with its producer.
        self._static: dict[Value, Node | None] = dict.fromkeys(self.constant_values)
        self._host_values = {
            x for x in self.constant_values if belongs_on_host(x, constants.arrays[x].size)
        }
        self._place_all(graph)

    def device_of(self, node: Node) -> Device:
        return devices.host() if node in self.on_host else self.device

    def _place_all(self, graph: Graph) -> None:
        for node in graph.nodes:
            self._place(node)
            for body in node.subgraphs.values():
                self._place_all(body)

    def _place(self, node: Node) -> None:
        if reason := self._eager_reason(node):
            self.eager[node] = reason
            return
        self._move_to_host([self._static[value] for value in node.host_inputs])
        self._mark_read_when_traced(node.host_inputs)
        data = [] if node.converter.reads_shape_only else node.reads
        is_per_run = node.converter.is_random or node.converter.needs_device
        if is_per_run or not all(value in self._static for value in data):
            return
        self._static.update(dict.fromkeys(node.produces, node))
        if all(x in self._host_values for x in data) and all(map(_is_integral, node.produces)):
            self._move_to_host([node])

    def _eager_reason(self, node: Node) -> str:
        if node.converter.eager_reason:
            return node.converter.eager_reason
        if not all(value.is_tensor for value in (*node.reads, *node.produces)):
            return "it works on a sequence or an optional"
        if unknown := [value for value in node.host_inputs if value not in self._static]:
            return f"the host must read {unknown[0].name!r}, which depends on the data"
        return ""

    def _mark_read_when_traced(self, pending: list[Value]) -> None:
        while pending:
            if (value := pending.pop()) not in self.read_when_traced:
                self.read_when_traced.add(value)
                if (node := self._static[value]) and not node.converter.reads_shape_only:
                    pending += node.reads

    def _move_to_host(self, pending: list[Node | None]) -> None:
        while pending:
            if (node := pending.pop()) and node not in self.on_host:
                self.on_host.add(node)
                self._host_values.update(node.produces)
                if not node.converter.reads_shape_only:
                    pending += [self._static[value] for value in node.reads]
