"""Imports a ModelProto as a checked graph, or lists everything in it that is unsupported."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto, checker, helper
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError

from ferrule._base.errors import UnsupportedError
from ferrule._core import DType
from ferrule.onnx import _functions, _ops, _signatures, _type_inference  # noqa: F401 (_ops registers)
from ferrule.onnx._attributes import attributes_of, constant_of
from ferrule.onnx._functions import CALLER_PREFIX, LocalFunctions, domain_of, op_name
from ferrule.onnx._index_dtypes import with_int64_indices
from ferrule.onnx._ir import Graph, Node, Value
from ferrule.onnx._limits import LimitError, check_depth, check_node_count
from ferrule.onnx._registry import NEWEST_OPSET, OLDEST_OPSET, Converter, find_converter
from ferrule.onnx._tensors import DTYPE_CODES, DTYPES, dtype_name, read_tensor
from ferrule.onnx._toposort import topologically_sorted

VALIDATION_ERRORS = (checker.ValidationError, InferenceError, ValueError, TypeError)

_MAX_INFERENCE_CONSTANT = 64  # Type inference sees the values of constants up to this size.


@dataclass
class _Scope:
    """The graph or function body that is being imported."""

    opsets: dict[str, int]
    nodes: list[Node] = field(default_factory=list)
    names: ChainMap[str, Value] = field(default_factory=ChainMap)
    declared: dict[str, TypeProto] = field(default_factory=dict)
    caller: "_Scope | None" = None
    prefix: str = ""  # For labels: the function calls that lead here.
    depth: int = 0

    def find(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        if self.caller and name.startswith(CALLER_PREFIX):
            return self.caller.find(name.removeprefix(CALLER_PREFIX))
        raise ValueError(f"nothing before it gives {name!r}")


def _is_outdated(schema: OpSchema, opset: int) -> bool:
    return (
        opset < OLDEST_OPSET
        and onnx.defs.get_schema(schema.name, OLDEST_OPSET).since_version > opset
    )


class Importer:
    """`graph` is the model, and `initializers` has its constants, whose data is not yet read.

    `find` gives the converter for an op's name and opset. An op in a vendor's domain needs no
    schema: the types of its results are then those that the model declares, if any. `can_upcast`
    says whether the body of a standard function may run in float32 in place of a half float.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        path: Path | None,
        find: Callable[[str, int], Converter | None] = find_converter,
        can_upcast: Callable[[DType], bool] = lambda _: False,
    ) -> None:
        if not model.graph.output or not model.opset_import:
            lack = "opset" if model.graph.output else "outputs"
            raise ValueError(f"it has no {lack}, so it may be empty or truncated")
        self.initializers: dict[Value, TensorProto] = {}
        self.dtypes: set[DType] = set()  # All that the model uses.
        self._path = path
        self._find = find
        self._can_upcast = can_upcast
        self._types: dict[Value, TypeProto] = {}
        self._small_constants: dict[Value, TensorProto] = {}
        self._unsupported: set[str] = set()
        self._errors: list[str] = []
        self._node_count = 0
        self._functions = LocalFunctions(model.functions)
        self._functions.check_expansion(model.graph.node)

        scope = _Scope(self._opsets(model.opset_import))
        self.graph = self._import_graph(model.graph, scope, [TypeProto()] * len(model.graph.input))
        for role, values in (("input", self.graph.inputs), ("output", self.graph.outputs)):
            self._unsupported.update(
                f"the {role} {x.name!r}, which is not a tensor" for x in values if not x.is_tensor
            )
        # An error may only be the effect of something unsupported, so that is reported first.
        if self._unsupported:
            raise UnsupportedError("; ".join(sorted(self._unsupported)))
        untyped = [f"the input {x.name!r} has no dtype" for x in self.graph.inputs if not x.dtype]
        if errors := untyped + self._errors:
            raise ValueError(errors[0])

    def _opsets(self, imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
        opsets = {domain_of(entry.domain): entry.version for entry in imports}
        newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        if opsets.get("", newest) > newest:
            self._unsupported.add(f"opset {opsets['']} (the newest that it reads is {newest})")
        return {domain: min(max(version, 0), newest) for domain, version in opsets.items()}

    def _import_graph(self, graph: GraphProto, outer: _Scope, given: Sequence[TypeProto]) -> Graph:
        declared = {x.name: x.type for x in (*graph.value_info, *graph.output, *graph.input)}
        scope = replace(outer, nodes=[], names=outer.names.new_child(), declared=declared)
        inputs = [self._define(x.name, t, scope) for x, t in zip(graph.input, given, strict=True)]
        with_defaults = {value.name: value for value in inputs}
        for tensor in graph.initializer:
            if tensor.name not in with_defaults:
                self._constant(tensor.name, tensor, scope)
            elif not scope.depth:
                self._check_dtype(tensor.data_type)
                self.initializers[with_defaults[tensor.name]] = tensor
        for sparse in graph.sparse_initializer:
            self._unsupported.add("sparse tensors")
            self._define(sparse.values.name, TypeProto(), scope)
        self._import_nodes(graph.node, scope)
        if missing := [x.name for x in graph.output if x.name not in scope.names]:
            raise ValueError(f"nothing gives its output {missing[0]!r}")
        return Graph(
            inputs, with_int64_indices(scope.nodes), [scope.find(x.name) for x in graph.output]
        )

    def _import_nodes(self, nodes: Sequence[NodeProto], scope: _Scope) -> None:
        self._node_count += len(nodes)
        check_node_count(self._node_count)
        check_depth(scope.depth)
        for node in topologically_sorted(nodes, scope.names):
            name = str(node.name or next(filter(None, node.output), "")).replace(CALLER_PREFIX, "")
            label = f"{scope.prefix}{node.op_type} node {name!r}"
            try:
                self._import_node(node, label, scope)
            except LimitError:
                raise
            except VALIDATION_ERRORS as error:
                self._errors.append(f"{label}: {error}")
            # Continue, to find everything that is unsupported.
            for name in filter(None, node.output):
                if name not in scope.names:
                    self._define(name, TypeProto(), scope)

    def _import_node(self, node: NodeProto, label: str, scope: _Scope) -> None:
        domain = domain_of(node.domain)
        name, opset = op_name(domain, node.op_type), scope.opsets.get(domain, 0)
        has_schema = onnx.defs.has(node.op_type, opset, domain)
        schema = onnx.defs.get_schema(node.op_type, opset, domain) if has_schema else None
        if name == "Constant":
            if (tensor := constant_of(node)) is None:
                self._unsupported.add("sparse tensors")
            else:
                self._constant(node.output[0], tensor, scope)
        elif function := self._functions.called_by(node):
            self._inline(function, _functions.as_call(node), label, scope)
        elif schema and not domain and _is_outdated(schema, opset):
            self._unsupported.add(f"the op {name} as it was before opset {OLDEST_OPSET}")
        elif converter := self._find(name, opset):
            if schema is None and not domain and not converter.outputs:
                raise ValueError(f"opset {opset} has no such op")
            self._add_node(converter, schema, node, label, scope)
        elif schema and _functions.has_body(schema):
            self._inline_standard_op(schema, opset, node, label, scope)
        else:
            self._unsupported.add(f"the op {name}")
            for body in _functions.subgraphs_of(node):
                inner = replace(scope, depth=scope.depth + 1)
                self._import_graph(body, inner, [TypeProto()] * len(body.input))

    def _add_node(
        self,
        converter: Converter,
        schema: OpSchema | None,
        node: NodeProto,
        label: str,
        scope: _Scope,
    ) -> None:
        attributes = attributes_of(node, self._attribute_tensor)
        if "outputs" in converter.parameters:
            attributes["outputs"] = len(node.output)
        if converter.is_random and "seed" in attributes:
            attributes["seed"] = np.random.default_rng(np.float32(attributes["seed"]).view("u4"))
        inputs = [scope.find(name) if name else None for name in node.input]
        shape = inputs[0].shape if inputs and inputs[0] else None
        forms = [
            *converter.unsupported_forms(shape, attributes),
            *_signatures.refused(converter, node),
        ]
        self._unsupported.update(f"{node.op_type} with {form}" for form in forms)
        subgraphs, types = {}, []
        for attribute in node.attribute:
            if attribute.HasField("g"):
                given = _type_inference.of_body_inputs(node, attribute.g, self._types_of(inputs))
                body = self._import_graph(attribute.g, replace(scope, depth=scope.depth + 1), given)
                subgraphs[attribute.name] = body
                types = _type_inference.of_body_results(node, self._types_of(body.outputs))
        if schema and not subgraphs:
            types = self._inferred(schema, node, scope)
        elif converter.outputs:
            types = _signatures.output_types(converter, attributes, inputs)
        outputs = [
            self._define(name, type_proto or TypeProto(), scope) if name else None
            for name, type_proto in zip_longest(node.output, types[: len(node.output)])
        ]
        scope.nodes.append(
            Node(node.op_type, label, converter, inputs, outputs, attributes, subgraphs)
        )

    def _inline_standard_op(
        self, schema: OpSchema, opset: int, node: NodeProto, label: str, scope: _Scope
    ) -> None:
        types = self._types_of([scope.find(name) if name else None for name in node.input])
        results = [] if any(_functions.subgraphs_of(node)) else self._inferred(schema, node, scope)
        call = _functions.as_call(node)
        if node.op_type in _functions.RUN_IN_FLOAT32 and results:
            dtypes = {DTYPES.get(type_proto.tensor_type.elem_type) for type_proto in types}
            halves = {DTYPE_CODES[dtype] for dtype in dtypes if dtype and self._can_upcast(dtype)}
            if halves:
                wrapper = _functions.float32_wrapper(node, types, results, halves)
                self._inline(wrapper, call, label, scope)
                return
        is_typed = all(
            _type_inference.is_known(t) for t, name in zip(types, node.input, strict=True) if name
        )
        if is_typed and (function := _functions.standard_body(schema, opset, call, types)):
            self._inline(function, call, label, scope)
        elif is_typed or not (self._unsupported or self._errors):
            self._unsupported.add(
                f"the op {node.op_type} in this form, or with inputs of unknown rank"
            )

    def _inline(self, function: FunctionProto, call: NodeProto, label: str, scope: _Scope) -> None:
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise ValueError("it has more inputs or outputs than its function")
        arguments = dict(zip_longest(function.input, call.input, fillvalue=""))
        inner = _Scope(
            scope.opsets | self._opsets(function.opset_import),
            scope.nodes,
            ChainMap({name: scope.find(given) for name, given in arguments.items() if given}),
            caller=scope,
            prefix=f"{label}, ",
            depth=scope.depth + 1,
        )
        self._import_nodes(_functions.bound_nodes(function, call), inner)
        for name, result in zip(call.output, function.output, strict=False):
            if name:
                self._bind_name(name, inner.find(result), scope)

    def _inferred(self, schema: OpSchema, node: NodeProto, scope: _Scope) -> list[TypeProto]:
        inputs = {name: scope.find(name) for name in node.input if name}
        types = {name: self._types[x] for name, x in inputs.items()}
        data = {
            name: self._small_constants[x]
            for name, x in inputs.items()
            if x in self._small_constants
        }
        return _type_inference.inferred(schema, node, types, data, scope.opsets)

    def _types_of(self, values: Sequence[Value | None]) -> list[TypeProto]:
        return [self._types[value] if value else TypeProto() for value in values]

    def _constant(self, name: str, tensor: TensorProto, scope: _Scope) -> None:
        self._check_dtype(tensor.data_type)
        type_proto = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        value = self._define(name, type_proto, scope)
        self.initializers[value] = tensor
        if math.prod(tensor.dims) <= _MAX_INFERENCE_CONSTANT and not tensor.external_data:
            self._small_constants[value] = tensor

    def _attribute_tensor(self, tensor: TensorProto) -> NDArray[Any] | None:
        return read_tensor(tensor, self._path) if self._check_dtype(tensor.data_type) else None

    def _define(self, name: str, found: TypeProto, scope: _Scope) -> Value:
        type_proto = _type_inference.merged(found, scope.declared.get(name))
        if code := _type_inference.element_type(type_proto):
            self._check_dtype(code)
        value = _type_inference.value_of_type(name, type_proto)
        self._types[value] = type_proto
        self._bind_name(name, value, scope)
        return value

    def _bind_name(self, name: str, value: Value, scope: _Scope) -> None:
        if name in scope.names.maps[0]:
            raise ValueError(f"{name!r} is given twice")
        scope.names[name] = value

    def _check_dtype(self, code: int) -> bool:
        if code in DTYPES:
            self.dtypes.add(DTYPES[code])
        else:
            self._unsupported.add(f"the dtype {dtype_name(code)}")
        return code in DTYPES
