"""Imports int4 and uint4 tensors as int8 and uint8, where no node can tell the difference.

That holds for an initializer or a result of QuantizeLinear that only the inputs in `_CODES` read,
in its graph or in the bodies of control flow. Any other tensor in 4 bits stays a dtype that Ferrule
lacks.
"""

from collections.abc import Container, Set

from onnx import GraphProto, NodeProto, TensorProto

from ferrule.onnx._functions import domain_of, op_name, subgraphs_of
from ferrule.onnx._toposort import names_read

WIDER: dict[int, int] = {TensorProto.INT4: TensorProto.INT8, TensorProto.UINT4: TensorProto.UINT8}

_QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
_CONTROL_FLOW = ("If", "Loop", "Scan")
_GATHER = "com.microsoft.GatherBlockQuantized"

# The positions of the inputs that hold codes.
_CODES = {
    "Cast": (0,),
    "DequantizeLinear": (0, 2),
    "com.microsoft.DequantizeLinear": (0, 2),
    _GATHER: (0, 3),
    **dict.fromkeys(_QUANTIZE, (2,)),
}


def _name(node: NodeProto) -> str:
    return op_name(domain_of(node.domain), node.op_type)


def _codes_of(node: NodeProto) -> list[str]:
    """The tensors that must have one dtype."""
    inputs = [name for at, name in enumerate(node.input) if at in _CODES.get(_name(node), ())]
    return list(filter(None, [*inputs, *(node.output if _name(node) in _QUANTIZE else ())]))


def _own_names(graph: GraphProto) -> set[str]:
    given = {x.name for x in graph.input} | {x.name for x in graph.initializer}
    return given.union(*(node.output for node in graph.node))


def widened_names(graph: GraphProto, outer: Set[str]) -> set[str]:
    """`outer` has those of the enclosing graphs. The result has the ones that this graph allows."""
    names = set(outer) - _own_names(graph) if outer else set()
    names.update(x.name for x in graph.initializer if x.data_type in WIDER)
    for node in graph.node:
        if _name(node) in _QUANTIZE and (
            names.intersection(node.input[2:])
            or any(x.name == "output_dtype" and x.i in WIDER for x in node.attribute)
        ):
            names.update(node.output)
    if not names:
        return names
    kept = names.intersection(x.name for x in (*graph.input, *graph.output))
    bodies: list[GraphProto] = []
    for node in graph.node:
        read = list(names_read(node))
        if _name(node) in _CONTROL_FLOW and not names.isdisjoint(read):
            read = list(node.input)
            bodies += subgraphs_of(node)
        positions = _CODES.get(_name(node), ())
        kept.update(x for at, x in enumerate(read) if x in names and at not in positions)
    # A computed tensor may be in 4 bits too, and then what shares a node with it must stay so.
    groups = [set(_codes_of(node)) for node in graph.node]
    known = names.union(x.name for x in graph.initializer)
    kept.update(x for group in groups for x in group - known)
    while True:
        spread = {x for group in groups if group & kept for x in group - kept}
        for body in bodies:
            spread |= names - kept - widened_names(body, names - kept) - _own_names(body)
        if not spread:
            return names - kept
        kept |= spread


def has_widened_codes(node: NodeProto, widened: Container[str]) -> bool:
    found = {name in widened for name in _codes_of(node)}
    if len(found) > 1:
        raise ValueError(
            "its codes and their zero point must have one dtype, but only one is 4-bit"
        )
    return True in found


def depends_on_width(node: NodeProto) -> bool:
    """Whether its converter must be told, by the attribute `_four_bit`."""
    return _name(node) in (*_QUANTIZE, _GATHER)


def with_wider_output(node: NodeProto) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    for attribute in copy.attribute:
        if attribute.name == "output_dtype":
            attribute.i = WIDER.get(attribute.i, attribute.i)
    return copy
