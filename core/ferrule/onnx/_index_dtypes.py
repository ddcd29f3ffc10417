"""Keeps in int64 the indices, lengths and masks that onnxruntime's ops take as int32.

A level 1 device has no int32, so the Cast before such an op would fall back. The int32 value is
still computed if any other node reads it.
"""

from collections.abc import Iterable
from dataclasses import replace

from ferrule._base.dtypes import int32, int64
from ferrule.onnx._ir import Node, Value
from ferrule.onnx._registry import CONVERTERS, Output
from ferrule.onnx._tensors import DTYPE_CODES


def with_int64_indices(nodes: Iterable[Node]) -> list[Node]:
    """Some of the nodes that it adds are never read, and are left to dead code elimination."""
    (cast,) = CONVERTERS["Cast"]
    wide: dict[Value, Value] = {}
    result = []

    def add_cast(label: str, source: Value | None, target: Value) -> None:
        attributes = {"to": DTYPE_CODES[target.dtype or int32]}
        result.append(Node("Cast", label, cast, [source], [target], attributes, {}))

    for node in nodes:
        for name in node.converter.index_inputs:
            position = list(node.converter.parameters).index(name)
            if position < len(node.inputs) and (x := node.inputs[position]):
                node.inputs[position] = wide.get(x, x)
        result.append(node)
        if node.converter is cast and node.produces and node.produces[0].dtype is int32:
            x = node.produces[0]
            wide[x] = replace(x, dtype=int64)
            add_cast(node.label, node.inputs[0], wide[x])
        for position, output in enumerate(node.converter.outputs[: len(node.outputs)]):
            if (
                isinstance(output, Output)
                and output.dtype is int32
                and (x := node.outputs[position])
            ):
                wide[x] = node.outputs[position] = replace(x, dtype=int64)
                add_cast(node.label, wide[x], x)
    return result
