"""Inlining of functions: the model's own, and the bodies of ONNX's standard ops."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
)
from onnx.defs import OpSchema

from ferrule.onnx._limits import check_depth, check_node_count

# Prefixes the names in a graph attribute that is passed to a function. They belong to the caller's
# scope, and must not collide with the function's own names.
CALLER_PREFIX = "_of_the_caller_"


# Their bodies round half floats on the way, and they have no large weights to cast.
RUN_IN_FLOAT32 = (
    "AffineGrid",
    "FlexAttention",
    "SoftmaxCrossEntropyLoss",
)


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def op_name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if domain_of(domain) else op_type


def subgraphs_of(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


class LocalFunctions:
    """The functions that a model defines."""

    def __init__(self, functions: Iterable[FunctionProto]) -> None:
        self._functions = {(domain_of(f.domain), f.name, f.overload): f for f in functions}
        self._sizes: dict[int, int] = {}

    def called_by(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((domain_of(node.domain), node.op_type, node.overload))

    def check_expansion(
        self, nodes: Sequence[NodeProto], callers: Sequence[FunctionProto] = (), depth: int = 0
    ) -> int:
        """Count the nodes that these expand to, without expanding them. Refuse recursion."""
        check_depth(depth)
        count = len(nodes)
        for node in nodes:
            count += sum(
                self.check_expansion(g.node, callers, depth + 1) for g in subgraphs_of(node)
            )
            if (function := self.called_by(node)) is None:
                continue
            if any(function is caller for caller in callers):
                raise ValueError(f"the function {function.name} calls itself")
            if id(function) not in self._sizes:
                size = self.check_expansion(function.node, [*callers, function], depth + 1)
                self._sizes[id(function)] = size
            count += self._sizes[id(function)]
        check_node_count(count)
        return count


def has_body(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def standard_body(
    schema: OpSchema, opset: int, node: NodeProto, types: Sequence[TypeProto]
) -> FunctionProto | None:
    """The op's function body, or None if ONNX needs more type information to build it."""
    source: Any = schema
    versions = source.all_function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in source.function_opset_versions:
        body = source.get_function_with_opset_version(version)
    else:
        serialized = [type_proto.SerializeToString() for type_proto in types]
        try:
            body = source.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), serialized
            )
        except RuntimeError:
            return None
    function = FunctionProto.FromString(body)
    defaults = [attribute.default_value for attribute in schema.attributes.values()]
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function if function.node else None


def float32_wrapper(
    node: NodeProto,
    inputs: Sequence[TypeProto],
    outputs: Sequence[TypeProto],
    halves: Container[int],
) -> FunctionProto:
    """A function that runs the node with its tensors of these dtypes cast to float32."""
    function, inner = FunctionProto(), NodeProto()
    inner.CopyFrom(node)
    before, after = [], []
    for position, type_proto in enumerate(inputs):
        function.input.append(name := f"input{position}")
        if type_proto.tensor_type.elem_type in halves:
            before.append(helper.make_node("Cast", [name], [f"{name}_f32"], to=TensorProto.FLOAT))
            name += "_f32"
        inner.input[position] = node.input[position] and name
    for position, type_proto in enumerate(outputs):
        function.output.append(name := f"output{position}")
        if node.output[position] and (code := type_proto.tensor_type.elem_type) in halves:
            after.append(helper.make_node("Cast", [f"{name}_f32"], [name], to=code))
            name += "_f32"
        inner.output[position] = node.output[position] and name
    function.node.extend([*before, inner, *after])
    return function


def as_call(node: NodeProto) -> NodeProto:
    """A copy of the node with `CALLER_PREFIX` on the names in its graph attributes."""
    call = NodeProto()
    call.CopyFrom(node)
    for graph in subgraphs_of(call):
        _prefix_names(graph)
    return call


def _prefix_names(graph: GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = CALLER_PREFIX + value.name
    for tensor in graph.initializer:
        tensor.name = CALLER_PREFIX + tensor.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and CALLER_PREFIX + name for name in names]
        for inner in subgraphs_of(node):
            _prefix_names(inner)


def bound_nodes(function: FunctionProto, call: NodeProto) -> Sequence[NodeProto]:
    """The function's nodes, with the call's attributes, and without the inputs it leaves out."""
    body = GraphProto(node=function.node)
    passed = {name for name, given in zip(function.input, call.input, strict=False) if given}
    attributes = {given.name: given for given in (*function.attribute_proto, *call.attribute)}
    _bind(body, attributes, set(function.input) - passed)
    return body.node


def _bind(graph: GraphProto, given: Mapping[str, AttributeProto], omitted: set[str]) -> None:
    for node in graph.node:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for inner in subgraphs_of(node):
            _bind(inner, given, omitted)
        for position, attribute in reversed(list(enumerate(node.attribute))):
            name, wanted = attribute.name, attribute.ref_attr_name
            if wanted in given:
                attribute.CopyFrom(given[wanted])
                attribute.name = name
            elif wanted:
                del node.attribute[position]
