"""Decides where each step of a model runs, and keeps the constants where their readers are.

Shapes, and integers that follow from shapes and small constants alone, are computed on the host,
because the host is who needs them. So is anything else that a setting follows from, if no input's
data goes into it. All of that is done once for each plan, while it is traced.
"""

from collections.abc import Iterable, Mapping

from ferrule._base.dtypes import is_floating
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule._graph import untraced
from ferrule.onnx._ir import Graph, Step, Value

_LARGEST_HOST_CONSTANT = 1024  # Elements. Larger ones are weights.


def belongs_on_host(value: Value, size: int) -> bool:
    return size <= _LARGEST_HOST_CONSTANT and _is_integral(value)


def _is_integral(value: Value) -> bool:
    return value.dtype is not None and not is_floating(value.dtype)


class Constants:
    """Each is copied to a second device at most once, so all plans share it."""

    def __init__(self, arrays: Mapping[Value, Array]) -> None:
        self.arrays = dict(arrays)
        self.storages = {x._storage for x in arrays.values()}  # Of the copies too.
        self._moved: dict[Value, Array] = {}

    def on(self, value: Value, device: Device) -> Array:
        if self.arrays[value].device is device:
            return self.arrays[value]
        if value not in self._moved:
            with untraced():
                copy = self.arrays[value].to_device(device)
            self.storages.add(copy._storage)
            self._moved.setdefault(value, copy)
        return self._moved[value]


class Placement:
    """`overridden` are constants that runs are given other values for."""

    def __init__(
        self, graph: Graph, device: Device, constants: Constants, overridden: Iterable[Value]
    ) -> None:
        self.device = device
        self.constants = constants
        self.fixed = constants.arrays.keys() - set(overridden)
        self.outside: dict[Step, str] = {}  # The steps that no plan can hold, and why.
        self.on_host: set[Step] = set()
        self._static: dict[Value, Step | None] = dict.fromkeys(self.fixed)  # With their makers.
        self._host_values = {x for x in self.fixed if belongs_on_host(x, constants.arrays[x].size)}
        self._place_all(graph)

    def device_of(self, step: Step) -> Device:
        return devices.host() if step in self.on_host else self.device

    def _place_all(self, graph: Graph) -> None:
        for step in graph.steps:
            self._place(step)
            for body in step.bodies.values():
                self._place_all(body)

    def _place(self, step: Step) -> None:
        if reason := self._why_outside(step):
            self.outside[step] = reason
            return
        self._move_to_host([self._static[value] for value in step.settings])
        data = [] if step.converter.reads_shape_only else step.reads
        is_per_run = step.converter.is_random or step.converter.needs_device
        if is_per_run or not all(value in self._static for value in data):
            return
        self._static.update(dict.fromkeys(step.gives, step))
        if all(x in self._host_values for x in data) and all(map(_is_integral, step.gives)):
            self._move_to_host([step])

    def _why_outside(self, step: Step) -> str:
        if step.converter.untraceable:
            return step.converter.untraceable
        if not all(value.is_tensor for value in (*step.reads, *step.gives)):
            return "it works on a sequence or an optional"
        if unknown := [value for value in step.settings if value not in self._static]:
            return f"the host must read {unknown[0].name!r}, which depends on the data"
        return ""

    def _move_to_host(self, pending: list[Step | None]) -> None:
        while pending:
            if (step := pending.pop()) and step not in self.on_host:
                self.on_host.add(step)
                self._host_values.update(step.gives)
                if not step.converter.reads_shape_only:
                    pending += [self._static[value] for value in step.reads]
