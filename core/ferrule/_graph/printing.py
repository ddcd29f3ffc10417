"""Values, views and nodes as text."""

from typing import Any

from ferrule._array.arguments import Shape
from ferrule._base import sizes
from ferrule._core import DType, SymInt
from ferrule._decompositions.fused import ACTIVATIONS
from ferrule._graph.ir import Node, Value, View, contiguous_strides


def printable(text: str) -> str:
    """Escape control characters, so that a user's text stays on one line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def type_text(dtype: DType, shape: Shape) -> str:
    return printable(f"{dtype}[{','.join(map(sizes.text, shape))}]")


def _tuple_text(numbers: Shape) -> str:
    return f"({','.join(map(sizes.text, numbers))}{',' if len(numbers) == 1 else ''})"


class Printer:
    """Names values as it meets them: arguments by their names, constants $n, and the rest %n."""

    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._counts = {"$": 0, "%": 0}

    def name(self, value: Value) -> str:
        if value.name is not None:
            return printable(value.name)
        if value not in self._names:
            kind = "%" if value.constant is None else "$"
            self._counts[kind] += 1
            self._names[value] = f"{kind}{self._counts[kind]}"
        return self._names[value]

    def typed(self, value: Value) -> str:
        return f"{self.name(value)}: {type_text(value.buffer.dtype, value.buffer.shape)}"

    def view(self, view: View | None) -> str:
        """Broadcasts and reshapes are not shown, since the types imply them."""
        if view is None:
            return "_"
        constant, distinct = view.value.constant, view.unbroadcast
        if constant is not None and constant.buffer.size == 1:
            number = distinct.on(constant.buffer).item()
            return f"{number:.7g}" if isinstance(number, float) else str(number)
        if distinct.is_whole:
            return self.name(view.value)
        parts = [f"shape={_tuple_text(view.shape)}"]
        if view.strides != contiguous_strides(view.shape):
            parts.append(f"strides={_tuple_text(view.strides)}")
        parts += [f"offset={sizes.text(view.offset, view.dtype.itemsize)}"] if view.offset else []
        return f"{self.name(view.value)}[{' '.join(parts)}]"

    def node(self, node: Node) -> str:
        inputs = list(node.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        call = f"{node.op}({', '.join([*map(self.view, inputs), *_shown_attrs(node)])})"
        results = ", ".join(map(self.typed, node.outputs))
        return printable(f"{results} = {call}" if results else call)


def _shown_attrs(node: Node) -> list[str]:
    """The attributes that differ from their neutral values."""
    if "." in node.op:  # A custom op, whose attributes may mean anything.
        return [f"{name}={value}" for name, value in node.attrs.items()]
    shown: dict[str, Any] = {}
    for name, value in node.attrs.items():
        neutral = 1 if name in ("stride", "dilation", "groups") else 0
        if type(value) is SymInt:
            shown[name] = sizes.text(value)
        elif isinstance(value, tuple):
            value = value[: node.outputs[0].buffer.ndim - 2]
            if set(value) != {neutral}:
                shown[name] = str(value).replace(" ", "")
        elif name == "axes":
            axes = [axis for axis in range(value.bit_length()) if value >> axis & 1]
            shown[name] = str(tuple(axes)).replace(" ", "")
        elif name == "activation" and value:
            shown[name] = ACTIVATIONS[value]
        elif value != neutral or name == "axis":
            shown[name] = f"{value:.7g}" if isinstance(value, float) else value
    return [f"{name}={value}" for name, value in shown.items()]
