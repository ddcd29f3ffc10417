"""Keeps in int64 the indices, lengths and masks that onnxruntime's ops take as int32.

A level 1 device has no int32, so the Cast before such an op would fall back. The int32 value is
still computed if any other node reads it. The builder's squared ReLU has an int32 exponent, which
is widened too. As a constant, it is cast on the host.
"""

from collections.abc import Iterable
from dataclasses import replace

from ferrule._base.dtypes import int32, int64, is_floating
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
        if node.op_type == "Pow" and (x := _int32_exponent(node)):
            node.inputs[1] = replace(x, dtype=int64)
            add_cast(node.label, x, node.reads[1])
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


def _int32_exponent(node: Node) -> Value | None:
    """The exponent, if it is a single int32 and the base is a float."""
    match node.inputs:
        case [Value(dtype=base), Value(shape=() | (1,)) as x] if base and is_floating(base):
            return x if x.dtype is int32 else None
    return None
