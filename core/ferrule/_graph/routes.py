"""Asks a device how it would run a node."""

from collections.abc import Sequence
from typing import NamedTuple

from ferrule import _core
from ferrule._core import DType, ops
from ferrule._graph.ir import Node, Value

_NOT_OPS = ("empty", "update", "to_device", "return")


def is_op(node: Node) -> bool:
    """Whether it is an op of the op layer, which is what kernels and engines take."""
    return node.function is None and node.op not in _NOT_OPS


class Dispatched(NamedTuple):
    route: str  # kernel, decomposition or fallback.
    dtypes: tuple[DType, ...]  # Those that a kernel must declare.


def dispatch(node: Node) -> Dispatched:
    """What becomes of an op or an update that no engine takes."""
    inputs = [view and view.placeholder for view in node.inputs]
    if node.op == "update":
        return Dispatched(*_core.route(ops.copy, inputs[1:], inputs[0], {}))
    out = node.outputs[0].buffer if len(node.outputs) == 1 else None
    return Dispatched(*_core.route(node.callee, inputs, out, node.attrs))


def is_claimed(node: Node) -> bool:
    """Whether the engine of the node's device takes it."""
    if not is_op(node) or node.device._plugin.engine_name is None:
        return False
    return subgraph([node], list(dict.fromkeys(node.reads)), node.outputs).is_claimed()


def subgraph(
    nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]
) -> _core.Subgraph:
    """The form in which an engine sees nodes."""
    written = dict.fromkeys([*outputs, *(value for node in nodes for value in node.outputs)])
    values = [
        *[(x.buffer, x.key is not None, x.constant.watch if x.constant else None) for x in inputs],
        *[(x.buffer, False, None) for x in written],
    ]
    described = [
        (
            node.callee,
            node.attrs,
            [view and view.placeholder for view in node.inputs],
            [value.buffer for value in node.outputs],
        )
        for node in nodes
    ]
    return _core.Subgraph(values, len(inputs), len(outputs), described)
