"""Checks at load, and output types, for ops that ONNX has no schema for, such as onnxruntime's.

The converter's signature stands in for the schema. An input that it annotates as `None` is one that
the op has and Ferrule does not support.
"""

from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter
from itertools import zip_longest
from types import NoneType
from typing import get_args

from onnx import NodeProto, TypeProto, helper

from ferrule._base.dtypes import is_floating
from ferrule.onnx._ir import Value
from ferrule.onnx._registry import Converter, Output, SymbolicShape
from ferrule.onnx._tensors import DTYPE_CODES


def refused(converter: Converter, node: NodeProto) -> Iterator[str]:
    """The node's inputs and outputs that its converter does not support."""
    if not converter.outputs:
        return
    is_variadic = any(x.kind is Parameter.VAR_POSITIONAL for x in converter.parameters.values())
    names = node.input[: len(_inputs(converter))] if is_variadic else node.input
    for position, (name, parameter) in enumerate(zip_longest(names, _inputs(converter))):
        if parameter is None:
            yield f"an input at position {position}"
        elif name and parameter.annotation is None:
            yield f"the input {parameter.name}"
    for position, (name, output) in enumerate(zip_longest(node.output, converter.outputs)):
        if name and output is None:
            yield f"an output at position {position}"
        elif name and isinstance(output, str):
            yield f"the output {output}"


def output_types(
    converter: Converter, attributes: Mapping[str, object], inputs: Sequence[Value | None]
) -> list[TypeProto]:
    """Raises for a node that lacks an input or an attribute, or that has integers for floats."""
    names = [parameter.name for parameter in _inputs(converter)]
    given = {name: x for name, x in zip(names, inputs, strict=False) if x}
    for name, parameter in converter.parameters.items():
        role, present = ("input", given) if name in names else ("attribute", attributes)
        is_optional = (
            NoneType in get_args(parameter.annotation) or parameter.kind is Parameter.VAR_POSITIONAL
        )
        if parameter.default is Parameter.empty and not is_optional and name not in present:
            raise ValueError(f"it needs the {role} {name}")

    def type_of(output: Output | str) -> TypeProto:
        if isinstance(output, str):
            return TypeProto()
        like = given.get(names[output.like])
        if (dtype := like.dtype if like else output.dtype) is None:
            return TypeProto()
        if not output.is_quantized:
            if not is_floating(dtype):
                raise ValueError(f"its input {names[output.like]} must be a float, not {dtype}")
            dtype = output.dtype or dtype
        shape = _shape(output, [x.shape for x in given.values()])
        return helper.make_tensor_type_proto(DTYPE_CODES[dtype], shape)

    return list(map(type_of, converter.outputs))


def _inputs(converter: Converter) -> list[Parameter]:
    return [x for x in converter.parameters.values() if x.kind is Parameter.POSITIONAL_OR_KEYWORD]


def _shape(output: Output, inputs: Sequence[SymbolicShape | None]) -> SymbolicShape | None:
    if output.shape is None:
        return None
    if isinstance(output.shape, int):
        return (None,) * output.shape
    if output.shape == "product":
        ranks = [len(shape or ()) for shape in inputs[:2]]
        return (None,) * max(ranks) if min(ranks) >= 2 else None
    first = inputs[0]
    return first if first is None or output.shape == "same" else (None,) * len(first)
