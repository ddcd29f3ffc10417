"""A model once it is read: checked, with functions expanded, and with nothing of the protobuf."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrule._core import Array, DType
from ferrule.onnx._registry import Converter, Lengths
from ferrule.onnx._sequence import TensorSequence

# What a value holds in a run: a tensor, a sequence, or an optional with nothing in it.
Data = Array | TensorSequence | None


class TensorInfo(NamedTuple):
    """An input of a model. A length that is free is a name or None, and so may the shape be."""

    name: str
    dtype: DType
    shape: Lengths | None


@dataclass(eq=False)
class Value:
    """An edge of the graph. Its name need not be unique, and its type may be unknown."""

    name: str
    dtype: DType | None = None
    shape: Lengths | None = None
    is_tensor: bool = True


@dataclass(eq=False)
class Step:
    op_type: str
    label: str
    converter: Converter
    inputs: list[Value | None]  # None where an optional one is left out.
    outputs: list[Value | None]
    attributes: dict[str, Any]
    bodies: dict[str, "Graph"]

    @property
    def reads(self) -> list[Value]:
        captured = [value for body in self.bodies.values() for value in body.captures]
        return [*filter(None, self.inputs), *captured]

    @property
    def gives(self) -> list[Value]:
        return list(filter(None, self.outputs))

    @property
    def settings(self) -> list[Value]:
        positions = self.converter.setting_positions
        return [x for position, x in enumerate(self.inputs) if x and position in positions]


class Graph:
    def __init__(self, inputs: list[Value], steps: list[Step], outputs: list[Value]) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.steps: list[Step] = []  # Only those that an output depends on.
        needed = dict.fromkeys(outputs)
        for step in reversed(steps):
            if any(value in needed for value in step.gives):
                self.steps.append(step)
                needed.update(dict.fromkeys(step.reads))
        self.steps.reverse()
        own = {*inputs, *(value for step in self.steps for value in step.gives)}
        # Constants, and values of the graphs around this one.
        self.captures = [value for value in needed if value not in own]
