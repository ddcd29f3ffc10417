"""Ops that ONNX, or the model, defines in terms of other ops."""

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

# Marks the names in a graph that is passed to a function. They are the caller's, whatever names the
# function itself uses.
CALLERS = "_of_the_caller_"


# Their bodies round half floats on the way, and they have no large weights to cast.
RUN_IN_FLOAT32 = (
    "AffineGrid",
    "Attention",
    "FlexAttention",
    "RMSNormalization",
    "SoftmaxCrossEntropyLoss",
)


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def op_name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if domain_of(domain) else op_type


def graphs_of(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


class LocalFunctions:
    """The functions that a model brings."""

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
            count += sum(self.check_expansion(g.node, callers, depth + 1) for g in graphs_of(node))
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
    """None if ONNX cannot build a body from so little knowledge of the inputs."""
    source: Any = schema
    versions = source.all_function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in source.function_opset_versions:
        body = source.get_function_with_opset_version(version)
    else:
        kinds = [kind.SerializeToString() for kind in types]
        try:
            body = source.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), kinds
            )
        except RuntimeError:
            return None
    function = FunctionProto.FromString(body)
    defaults = [attribute.default_value for attribute in schema.attributes.values()]
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function if function.node else None


def in_float32(
    node: NodeProto,
    inputs: Sequence[TypeProto],
    outputs: Sequence[TypeProto],
    halves: Container[int],
) -> FunctionProto:
    """A function that runs the node with its tensors of these dtypes cast to float32."""
    function, inner = FunctionProto(), NodeProto()
    inner.CopyFrom(node)
    before, after = [], []
    for position, kind in enumerate(inputs):
        function.input.append(name := f"input{position}")
        if kind.tensor_type.elem_type in halves:
            before.append(helper.make_node("Cast", [name], [f"{name}_f32"], to=TensorProto.FLOAT))
            name += "_f32"
        inner.input[position] = node.input[position] and name
    for position, kind in enumerate(outputs):
        function.output.append(name := f"output{position}")
        if node.output[position] and (code := kind.tensor_type.elem_type) in halves:
            after.append(helper.make_node("Cast", [f"{name}_f32"], [name], to=code))
            name += "_f32"
        inner.output[position] = node.output[position] and name
    function.node.extend([*before, inner, *after])
    return function


def as_call(node: NodeProto) -> NodeProto:
    """A copy of the node in which the graphs that it passes have their names marked."""
    call = NodeProto()
    call.CopyFrom(node)
    for graph in graphs_of(call):
        _mark_names(graph)
    return call


def _mark_names(graph: GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = CALLERS + value.name
    for tensor in graph.initializer:
        tensor.name = CALLERS + tensor.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and CALLERS + name for name in names]
        for inner in graphs_of(node):
            _mark_names(inner)


def bound_nodes(function: FunctionProto, call: NodeProto) -> Sequence[NodeProto]:
    """The function's nodes, with the call's attributes, and without the inputs it leaves out."""
    body = GraphProto(node=function.node)
    passed = {name for name, given in zip(function.input, call.input, strict=False) if given}
    attributes = {given.name: given for given in (*function.attribute_proto, *call.attribute)}
    _bind(body, attributes, set(function.input) - passed)
    return body.node


def _bind(graph: GraphProto, given: Mapping[str, AttributeProto], left_out: set[str]) -> None:
    for node in graph.node:
        node.input[:] = ["" if name in left_out else name for name in node.input]
        for inner in graphs_of(node):
            _bind(inner, given, left_out)
        for position, attribute in reversed(list(enumerate(node.attribute))):
            name, wanted = attribute.name, attribute.ref_attr_name
            if wanted in given:
                attribute.CopyFrom(given[wanted])
                attribute.name = name
            elif wanted:
                del node.attribute[position]
