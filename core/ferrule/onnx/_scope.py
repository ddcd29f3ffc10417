"""The names and opsets in force at one place in a model."""

from collections import ChainMap
from dataclasses import dataclass, field

from onnx import TypeProto

from ferrule.onnx._functions import CALLER_PREFIX
from ferrule.onnx._ir import Node, Value


@dataclass
class Scope:
    """The graph or function body that is being imported."""

    opsets: dict[str, int]
    nodes: list[Node] = field(default_factory=list)
    names: ChainMap[str, Value] = field(default_factory=ChainMap)
    declared: dict[str, TypeProto] = field(default_factory=dict)
    widened: set[str] = field(default_factory=set)  # See `_four_bit`.
    caller: "Scope | None" = None
    prefix: str = ""  # For labels: the function calls that lead here.
    depth: int = 0

    def find(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        if self.caller and name.startswith(CALLER_PREFIX):
            return self.caller.find(name.removeprefix(CALLER_PREFIX))
        raise ValueError(f"nothing before it gives {name!r}")

    def bind(self, name: str, value: Value) -> None:
        if name in self.names.maps[0]:
            raise ValueError(f"{name!r} is given twice")
        self.names[name] = value
