"""Asks a device how it would run a node: by its engine, a kernel, a decomposition or fallback."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._core import Array, DType, Op, ops
from ferrule._graph.ir import Node, Value

_NOT_OPS = ("empty", "update", "to_device", "return")


def is_op(node: Node) -> bool:
    """Whether it is a built-in or custom op, which a kernel or an engine could run."""
    return node.function is None and node.op not in _NOT_OPS


class Routing(NamedTuple):
    route: str  # kernel, decomposition or fallback.
    dtypes: tuple[DType, ...]  # Those that a kernel must declare.


def routing(node: Node) -> Routing:
    """How dispatch would run an op or an update that no engine claims."""
    return Routing(*_core.route(*_as_call(node)))


def fallback_cause(node: Node) -> str:
    """Why the device cannot run a node whose route is fallback."""
    call = _as_call(node)
    return _core.fallback_cause(*call).replace(" for it ", f" for {call[0].name} ", 1)


def _as_call(node: Node) -> "tuple[Op[Any], list[Array | None], Array | None, dict[str, Any]]":
    inputs = [view and view.placeholder for view in node.inputs]
    if node.op == "update":
        return ops.copy, inputs[1:], inputs[0], {}
    out = node.outputs[0].buffer if len(node.outputs) == 1 else None
    return node.callee, inputs, out, node.attrs


def is_claimed(node: Node) -> bool:
    """Whether the engine of the node's device would run it."""
    if not is_op(node) or node.device._plugin.engine_name is None:
        return False
    return subgraph([node], list(dict.fromkeys(node.reads)), node.outputs).is_claimed()


def subgraph(
    nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]
) -> _core.Subgraph:
    """Convert nodes to the native subgraph that an engine is given."""
    written = dict.fromkeys([*outputs, *(value for node in nodes for value in node.outputs)])
    values = [
        *[
            (x.buffer, x.content_key is not None, x.constant.guard if x.constant else None)
            for x in inputs
        ],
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
