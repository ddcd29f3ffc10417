"""Writes one node as a model for onnxruntime, with nothing in it that names a file."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper
from onnx.defs import OpSchema

from ferrule._base.errors import UnsupportedError
from ferrule.onnx._functions import LocalFunctions, domain_of
from ferrule.onnx._registry import OLDEST_OPSET
from ferrule.onnx._serialization import inline_external_data

_IR_VERSION = 10
_DEFAULT_OPSET = 17  # For the casts that onnxruntime may put around a node of another domain.
_LOAD_BINARIES = ("EPContext", "Snpe")  # Each holds a compiled program, or the path of one.


def skeleton_of(
    node: NodeProto,
    schema: OpSchema | None,
    opsets: Mapping[str, int],
    functions: LocalFunctions,
    path: Path | None,
) -> ModelProto:
    """The node, its outputs and the functions that its subgraphs call. It has no inputs yet."""
    called: dict[int, FunctionProto] = {}
    nodes = list(_reachable([node], functions, called))
    if binaries := [inner.op_type for inner in nodes if inner.op_type in _LOAD_BINARIES]:
        raise UnsupportedError(f"Ferrule never lets it load the binary of {binaries[0]}")

    imported = {domain_of(x.domain): x.version for f in called.values() for x in f.opset_import}
    versions = {
        domain: opsets.get(domain, imported.get(domain, 1))
        for domain in ("", *(domain_of(inner.domain) for inner in nodes))
    }
    if len(nodes) == 1:
        # An op is the same in every opset since its last change, and onnxruntime lags behind ONNX.
        domain = domain_of(node.domain)
        if domain:
            versions[""] = _DEFAULT_OPSET
        if schema:
            floor = 0 if domain else min(versions[""], OLDEST_OPSET)
            versions[domain] = max(schema.since_version, floor)

    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    model = ModelProto(
        ir_version=_IR_VERSION,
        graph=helper.make_graph([node], "node", [], outputs),
        opset_import=[helper.make_opsetid(*entry) for entry in versions.items()],
        functions=called.values(),
    )
    model.graph.node[0].domain = domain_of(node.domain)
    inline_external_data(model, path)
    return model


def _reachable(
    nodes: Iterable[NodeProto], functions: LocalFunctions, called: dict[int, FunctionProto]
) -> Iterator[NodeProto]:
    """These nodes, and all in their subgraphs and in the functions that they add to `called`."""
    for node in nodes:
        yield node
        bodies = [body.node for body in _graphs_in(node.attribute)]
        if (function := functions.called_by(node)) and id(function) not in called:
            called[id(function)] = function
            bodies += [function.node, *(g.node for g in _graphs_in(function.attribute_proto))]
        for body in bodies:
            yield from _reachable(body, functions, called)


def _graphs_in(attributes: Iterable[AttributeProto]) -> Iterator[GraphProto]:
    for attribute in attributes:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs
