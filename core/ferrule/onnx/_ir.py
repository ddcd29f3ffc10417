"""The imported graph: checked, with functions inlined, and with no reference to the protobuf."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrule._core import Array, DType
from ferrule.onnx._registry import Converter, SymbolicShape
from ferrule.onnx._sequence import TensorSequence

# What a value holds in a run: a tensor, a sequence, or an empty optional. A foreign value is a
# Python object instead, which only onnxruntime's nodes and control flow see.
Data = Array | TensorSequence | None


def fits(shape: tuple[int, ...], declared: SymbolicShape | None) -> bool:
    """Whether a shape has the declared rank and fixed lengths. Any fits an unknown declaration."""
    return declared is None or (
        len(shape) == len(declared)
        and all(not isinstance(m, int) or n == m for n, m in zip(shape, declared, strict=True))
    )


class TensorInfo(NamedTuple):
    """An input of a model. A dynamic dimension is a name or None, and an unknown shape is None.

    For an input that is no Ferrule array, `dtype` is its type as text, such as "tensor(string)".
    """

    name: str
    dtype: DType | str
    shape: SymbolicShape | None


@dataclass(eq=False)
class Value:
    """An edge of the graph. Its name need not be unique, and its type may be unknown."""

    name: str
    dtype: DType | None = None
    shape: SymbolicShape | None = None
    is_tensor: bool = True
    is_foreign: bool = False  # It holds strings, maps or another dtype that Ferrule lacks.


@dataclass(eq=False)
class Node:
    """An ONNX node with its converter. `label` names it in errors and explanations."""

    op_type: str
    label: str
    converter: Converter
    inputs: list[Value | None]  # None where an optional one is omitted.
    outputs: list[Value | None]
    attributes: dict[str, Any]
    subgraphs: dict[str, "Graph"]

    @property
    def reads(self) -> list[Value]:
        """Its inputs, and the outer-scope values that its subgraphs read."""
        outer = [value for body in self.subgraphs.values() for value in body.outer_values]
        return [*filter(None, self.inputs), *outer]

    @property
    def produces(self) -> list[Value]:
        return list(filter(None, self.outputs))

    @property
    def host_inputs(self) -> list[Value]:
        positions = self.converter.host_parameters
        return [x for position, x in enumerate(self.inputs) if x and position in positions]


class Graph:
    def __init__(self, inputs: list[Value], nodes: list[Node], outputs: list[Value]) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.nodes: list[Node] = []  # After dead code elimination.
        needed = dict.fromkeys(outputs)
        for node in reversed(nodes):
            if any(value in needed for value in node.produces):
                self.nodes.append(node)
                needed.update(dict.fromkeys(node.reads))
        self.nodes.reverse()
        own = {*inputs, *(value for node in self.nodes for value in node.produces)}
        # Constants, and values of the enclosing graphs.
        self.outer_values = [value for value in needed if value not in own]

    def with_fewer_outputs(self, count: int) -> "Graph":
        """It keeps every node, for those that write in place."""
        graph = copy.copy(self)
        graph.outputs = self.outputs[:count]
        return graph
