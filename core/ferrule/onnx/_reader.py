"""Reads an ONNX file into checked steps and constants, or says all that is wrong with it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import checker, helper, numpy_helper

from ferrule._core import Array, DType
from ferrule._errors import ModelError, ModelNotFoundError, UnsupportedError
from ferrule.onnx import _layer_ops, _math_ops, _shape_ops  # noqa: F401 (they fill the table)
from ferrule.onnx._registry import OLDEST_OPSET, Converter, find_converter
from ferrule.onnx._tensors import DTYPES, dtype_name, read_tensor

_STANDARD_DOMAINS = ("", "ai.onnx")
_CONSTANT_FORMS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


class TensorInfo(NamedTuple):
    """An input of a model. A length that is free is a name or None, and so may the shape be."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None


@dataclass
class Step:
    label: str
    converter: Converter
    inputs: list[str]  # "" where an optional input is left out.
    attributes: dict[str, Any]
    output: str
    last_uses: list[str] = field(default_factory=list)


@dataclass
class Graph:
    inputs: list[TensorInfo]  # Those that are constants too may be left out of a run.
    outputs: list[str]
    constants: dict[str, Array]  # On the host.
    steps: list[Step]


def read(path: Path) -> Graph:
    try:
        model = onnx.load(path, format="protobuf")
        return _read_graph(model)
    except UnsupportedError as error:
        raise UnsupportedError(f"{path} needs what Ferrule does not support: {error}") from None
    except DecodeError:
        raise ModelError(f"{path} is not an ONNX model, or is truncated or damaged") from None
    except OSError as error:
        kind = ModelNotFoundError if isinstance(error, FileNotFoundError) else ModelError
        raise kind(f"cannot read the model {path}: {error.strerror or error}") from None
    except (checker.ValidationError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is not a valid ONNX model: {error}") from None


def _read_graph(model: onnx.ModelProto) -> Graph:
    graph = model.graph
    opset = next((o.version for o in model.opset_import if o.domain in _STANDARD_DOMAINS), None)
    if not graph.output or not model.opset_import:
        lack = "opset" if graph.output else "outputs"
        raise ValueError(f"it has no {lack}, so it may be empty or truncated")
    opset = onnx.defs.onnx_opset_version() if opset is None else opset
    if gaps := _unsupported(graph, opset):
        raise UnsupportedError("; ".join(gaps))

    context = checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = dict.fromkeys(_STANDARD_DOMAINS, opset)
    inputs = [_describe(value) for value in graph.input]
    constants = {tensor.name: read_tensor(tensor) for tensor in graph.initializer}
    known = {"", *constants, *(info.name for info in inputs)}
    steps = []
    for node in graph.node:
        node.domain = ""
        checker.check_node(node, context)
        label = f"{node.op_type} node {node.name or node.output[0]!r}"
        if missing := [name for name in node.input if name not in known]:
            raise ValueError(f"{label} reads {missing[0]!r}, which nothing before it gives")
        if node.output[0] in known:
            raise ValueError(f"{label} gives {node.output[0]!r}, which exists already")
        known.add(node.output[0])
        attributes = {attribute.name: _value_of(attribute) for attribute in node.attribute}
        if converter := find_converter(node.op_type, opset):
            steps.append(Step(label, converter, list(node.input), attributes, node.output[0]))
        else:
            constants[node.output[0]] = _constant(attributes)

    outputs = [value.name for value in graph.output]
    if missing := [name for name in outputs if not name or name not in known]:
        raise ValueError(f"nothing gives its output {missing[0]!r}")
    last_user = {name: step for step in steps for name in (step.output, *step.inputs)}
    for name in last_user.keys() - {"", *outputs}:
        last_user[name].last_uses.append(name)
    return Graph(inputs, outputs, constants, steps)


def _unsupported(graph: onnx.GraphProto, opset: int) -> list[str]:
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset <= newest:
        return [f"opset {opset} (it reads {OLDEST_OPSET} to {newest})"]
    gaps = {"sparse initializers"} if graph.sparse_initializer else set()
    dtypes = {tensor.data_type for tensor in graph.initializer}
    for value in graph.input:
        if value.type.HasField("tensor_type"):
            dtypes.add(value.type.tensor_type.elem_type)
        else:
            gaps.add(f"the input {value.name!r}, which is not a tensor")
    for node in graph.node:
        gaps.update(_unsupported_in(node, opset))
        for attribute in node.attribute:
            if attribute.HasField("t"):
                dtypes.add(attribute.t.data_type)
            elif (node.op_type, attribute.name) == ("Cast", "to"):
                dtypes.add(attribute.i)
    return sorted(gaps | {f"the dtype {dtype_name(code)}" for code in dtypes - DTYPES.keys()})


def _unsupported_in(node: onnx.NodeProto, opset: int) -> list[str]:
    if node.domain not in _STANDARD_DOMAINS:
        return [f"the op {node.domain}.{node.op_type}"]
    names = [attribute.name for attribute in node.attribute]
    if node.op_type == "Constant":
        unknown = [name for name in names if name != "value" and name not in _CONSTANT_FORMS]
    elif converter := find_converter(node.op_type, opset):
        unknown = converter.unknown_attributes(names)
    else:
        return [f"the op {node.op_type}"]
    gaps = [f"the attribute {name} of {node.op_type}" for name in unknown]
    return [*gaps, f"more than one output of {node.op_type}"] if any(node.output[1:]) else gaps


def _value_of(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _constant(attributes: dict[str, Any]) -> Array:
    ((form, value),) = attributes.items()
    if form != "value":
        value = numpy_helper.from_array(np.array(value, dtype=_CONSTANT_FORMS[form]))
    return read_tensor(value)


def _describe(value: onnx.ValueInfoProto) -> TensorInfo:
    tensor = value.type.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return TensorInfo(
        value.name, DTYPES[tensor.elem_type], shape if tensor.HasField("shape") else None
    )
