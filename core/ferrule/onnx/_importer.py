"""Imports a ModelProto as a checked graph, or lists everything in it that is unsupported."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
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
from ferrule.onnx import _four_bit, _functions, _ops, _signatures, _type_inference  # noqa: F401 (_ops registers)
from ferrule.onnx._attributes import attributes_of, constant_of
from ferrule.onnx._functions import CALLER_PREFIX, LocalFunctions, domain_of, op_name
from ferrule.onnx._index_dtypes import with_int64_indices
from ferrule.onnx._ir import Graph, Node, Value
from ferrule.onnx._lazy_loading import DeferredTensor
from ferrule.onnx._limits import LimitError, check_depth, check_node_count
from ferrule.onnx._onnxruntime.library import advice
from ferrule.onnx._onnxruntime.route import Route, UnconvertibleError, refuse_foreign
from ferrule.onnx._onnxruntime.types import is_exchangeable
from ferrule.onnx._registry import NEWEST_OPSET, OLDEST_OPSET, Converter, find_converter
from ferrule.onnx._scope import Scope
from ferrule.onnx._selections import as_selection
from ferrule.onnx._tensors import DTYPE_CODES, DTYPES, dtype_name, read_tensor
from ferrule.onnx._toposort import names_read, topologically_sorted
from ferrule.onnx._value_table import ValueTable

VALIDATION_ERRORS = (checker.ValidationError, InferenceError, ValueError, TypeError)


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
    With `can_fall_back`, `route` hands to onnxruntime each node that cannot be converted.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        path: Path | None,
        find: Callable[[str, int], Converter | None] = find_converter,
        can_upcast: Callable[[DType], bool] = lambda _: False,
        can_fall_back: bool = False,
        deferred: Mapping[int, DeferredTensor] | None = None,
    ) -> None:
        if not model.graph.output or not model.opset_import:
            lack = "opset" if model.graph.output else "outputs"
            raise ValueError(f"it has no {lack}, so it may be empty or truncated")
        self.initializers: dict[Value, TensorProto] = {}
        self.dtypes: set[DType] = set()  # All that the model uses.
        self._path = path
        self._find = find
        self._can_upcast = can_upcast
        self._values = ValueTable()
        self._has_unconvertible = False
        self._unsupported: set[str] = set()
        self._errors: list[str] = []
        self._node_count = 0
        self._functions = LocalFunctions(model.functions)
        self._functions.check_expansion(model.graph.node)
        self.route = (
            Route(path, deferred or {}, self._functions, self._values.types)
            if can_fall_back
            else None
        )

        scope = Scope(self._opsets(model.opset_import))
        self.graph = self._import_graph(model.graph, scope, [TypeProto()] * len(model.graph.input))
        for role, values in (("input", self.graph.inputs), ("output", self.graph.outputs)):
            for x in values:
                if not x.is_tensor and not (self.route and is_exchangeable(self._values.types[x])):
                    self._note_unconvertible(f"the {role} {x.name!r}, which is not a tensor")
        self._unsupported.update(self.route.refusals.values() if self.route else ())
        # An error may only be the effect of something unsupported, so that is reported first.
        if self._unsupported:
            hint = f". {advice()}" if self._has_unconvertible and not self.route else ""
            raise UnsupportedError("; ".join(sorted(self._unsupported)) + hint)
        untyped = [
            f"the input {x.name!r} has no dtype"
            for x in self.graph.inputs
            if not _type_inference.is_known(self._values.types[x])
        ]
        if errors := untyped + self._errors:
            raise ValueError(errors[0])

    def _opsets(self, imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
        opsets = {domain_of(entry.domain): entry.version for entry in imports}
        newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        if opsets.get("", newest) > newest:
            self._unsupported.add(f"opset {opsets['']} (the newest that it reads is {newest})")
        return {domain: min(max(version, 0), newest) for domain, version in opsets.items()}

    def _import_graph(self, graph: GraphProto, outer: Scope, given: Sequence[TypeProto]) -> Graph:
        declared = {x.name: x.type for x in (*graph.value_info, *graph.output, *graph.input)}
        widened = _four_bit.widened_names(graph, outer.widened)
        declared = {name: x for name, x in declared.items() if name not in widened}
        names = outer.names.new_child()
        scope = replace(outer, nodes=[], names=names, declared=declared, widened=widened)
        inputs = [self._define(x.name, t, scope) for x, t in zip(graph.input, given, strict=True)]
        with_defaults = {value.name: value for value in inputs}
        for tensor in graph.initializer:
            if tensor.name not in with_defaults:
                self._constant(tensor.name, tensor, scope)
            elif not scope.depth:
                self._check_dtype(tensor.data_type)
                self.initializers[value := with_defaults[tensor.name]] = tensor
                if self.route and value.is_foreign:
                    self.route.read(value, tensor)
        for sparse in graph.sparse_initializer:
            self._unsupported.add("sparse tensors")
            self._define(sparse.values.name, TypeProto(), scope)
        self._import_nodes(graph.node, scope)
        if missing := [x.name for x in graph.output if x.name not in scope.names]:
            raise ValueError(f"nothing gives its output {missing[0]!r}")
        nodes = with_int64_indices(map(as_selection, scope.nodes))
        return Graph(inputs, nodes, [scope.find(x.name) for x in graph.output])

    def _import_nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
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

    def _import_node(self, node: NodeProto, label: str, scope: Scope) -> None:
        domain = domain_of(node.domain)
        name, opset = op_name(domain, node.op_type), scope.opsets.get(domain, 0)
        has_schema = onnx.defs.has(node.op_type, opset, domain)
        schema = onnx.defs.get_schema(node.op_type, opset, domain) if has_schema else None
        try:
            self._convert(node, name, opset, schema, label, scope)
        except UnconvertibleError as error:
            self._fall_back(node, schema, str(error), label, scope)

    def _convert(
        self,
        node: NodeProto,
        name: str,
        opset: int,
        schema: OpSchema | None,
        label: str,
        scope: Scope,
    ) -> None:
        domain = domain_of(node.domain)
        if name == "Constant":
            if (tensor := constant_of(node)) is None:
                self._unsupported.add("sparse tensors")
            else:
                self._constant(node.output[0], tensor, scope)
        elif function := self._functions.called_by(node):
            self._inline(function, _functions.as_call(node), label, scope)
        elif schema and not domain and _is_outdated(schema, opset):
            self._refuse(f"the op {name} as it was before opset {OLDEST_OPSET}")
        elif converter := self._find(name, opset):
            if schema is None and not domain and not converter.outputs:
                raise ValueError(f"opset {opset} has no such op")
            self._add_node(converter, schema, node, label, scope)
        elif schema and _functions.has_body(schema):
            self._inline_standard_op(schema, opset, node, label, scope)
        else:
            self._refuse(f"the op {name}")
            for body in _functions.subgraphs_of(node):
                inner = replace(scope, depth=scope.depth + 1)
                self._import_graph(body, inner, [TypeProto()] * len(body.input))

    def _refuse(self, cause: str) -> None:
        """Give up converting this node if onnxruntime may take it, and otherwise go on."""
        if self.route:
            raise UnconvertibleError(cause)
        self._note_unconvertible(cause)

    def _note_unconvertible(self, cause: str) -> None:
        self._unsupported.add(cause)
        self._has_unconvertible = True

    def _fall_back(
        self, node: NodeProto, schema: OpSchema | None, cause: str, label: str, scope: Scope
    ) -> None:
        assert self.route
        needs_width = _four_bit.depends_on_width(node) or any(_functions.subgraphs_of(node))
        if needs_width and not scope.widened.isdisjoint([*names_read(node), *node.output]):
            self._unsupported.add(f"{cause}, in 4 bits")
            return
        reads = {name: scope.find(name) for name in names_read(node) if name}
        types = []
        if schema and not schema.deprecated and not any(_functions.subgraphs_of(node)):
            with suppress(*VALIDATION_ERRORS):  # Whether it is valid is for onnxruntime to say.
                types = self._values.inferred(schema, node, scope)
        define = partial(self._define, scope=scope)
        if new := self.route.node_for(
            node, label, cause, schema, scope.opsets, reads, types, define
        ):
            scope.nodes.append(new)

    def _add_node(
        self,
        converter: Converter,
        schema: OpSchema | None,
        node: NodeProto,
        label: str,
        scope: Scope,
    ) -> None:
        is_four_bit = _four_bit.has_widened_codes(node, scope.widened)
        if is_four_bit := is_four_bit and _four_bit.depends_on_width(node):
            node = _four_bit.with_wider_output(node)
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
        refuse = self._unsupported.add if converter.form_is_ambiguous else self._refuse
        for form in forms:
            refuse(f"{node.op_type} with {form}")
        if self.route:
            refuse_foreign(node, self._values.types_of(inputs), [])
        if is_four_bit:
            attributes["_four_bit"] = True
        subgraphs, types = {}, []
        for attribute in node.attribute:
            if attribute.HasField("g"):
                given = _type_inference.of_body_inputs(
                    node, attribute.g, self._values.types_of(inputs)
                )
                body = self._import_graph(attribute.g, replace(scope, depth=scope.depth + 1), given)
                subgraphs[attribute.name] = body
                types = _type_inference.of_body_results(node, self._values.types_of(body.outputs))
        if converter.outputs and not schema:
            types = _signatures.output_types(converter, attributes, inputs)
        for check in () if forms else converter.checks:
            check(inputs, attributes)
        if schema and not subgraphs:
            types = self._values.inferred(schema, node, scope)
        if self.route:
            self.route.check_converted(node, inputs, types, scope.declared)
        outputs = [
            self._define(name, type_proto or TypeProto(), scope) if name else None
            for name, type_proto in zip_longest(node.output, types[: len(node.output)])
        ]
        scope.nodes.append(
            Node(node.op_type, label, converter, inputs, outputs, attributes, subgraphs)
        )

    def _inline_standard_op(
        self, schema: OpSchema, opset: int, node: NodeProto, label: str, scope: Scope
    ) -> None:
        types = self._values.types_of([scope.find(name) if name else None for name in node.input])
        results = (
            [] if any(_functions.subgraphs_of(node)) else self._values.inferred(schema, node, scope)
        )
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
            self._refuse(f"the op {node.op_type} in this form, or with inputs of unknown rank")

    def _inline(self, function: FunctionProto, call: NodeProto, label: str, scope: Scope) -> None:
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise ValueError("it has more inputs or outputs than its function")
        arguments = dict(zip_longest(function.input, call.input, fillvalue=""))
        inner = Scope(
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
                scope.bind(name, inner.find(result))

    def _constant(self, name: str, tensor: TensorProto, scope: Scope) -> None:
        code = _four_bit.WIDER[tensor.data_type] if name in scope.widened else tensor.data_type
        self._check_dtype(code)
        type_proto = helper.make_tensor_type_proto(code, tensor.dims)
        value = self._define(name, type_proto, scope)
        self.initializers[value] = tensor
        if name in scope.widened:
            return
        self._values.note_contents(value, tensor)
        if self.route and is_exchangeable(type_proto):
            self.route.add_constant(value, tensor, scope.nodes)

    def _attribute_tensor(self, tensor: TensorProto) -> NDArray[Any] | None:
        if not self._check_dtype(tensor.data_type):
            self._refuse(f"the dtype {dtype_name(tensor.data_type)}")
            return None
        return read_tensor(tensor, self._path)

    def _define(self, name: str, found: TypeProto, scope: Scope) -> Value:
        type_proto = _type_inference.merged(found, scope.declared.get(name))
        if code := _type_inference.element_type(type_proto):
            self._check_dtype(code)
        return self._values.add(name, type_proto, scope)

    def _check_dtype(self, code: int) -> bool:
        if code in DTYPES:
            self.dtypes.add(DTYPES[code])
        elif not self.route or code not in helper.get_all_tensor_dtypes():
            self._note_unconvertible(f"the dtype {dtype_name(code)}")
        return code in DTYPES
