"""Puts an op's decomposition in its place, if the engine wants any of the parts.

Otherwise the op stays one node, and dispatch records its decomposition into the plan.
"""

from ferrule._base.tracing import tracing
from ferrule._core import contiguous_copy
from ferrule._decompositions import decompose
from ferrule._graph import routes
from ferrule._graph.ir import Graph, Node, Value, is_dead, remove, replace
from ferrule._graph.trace import Trace


def expand_decompositions(graph: Graph) -> None:
    graph.sweep(_expanded)


def _expanded(node: Node) -> list[Node] | None:
    if node.is_removed or not routes.is_op(node) or node.device._plugin.engine_name is None:
        return None
    if routes.is_claimed(node) or routes.dispatch(node).route != "decomposition":
        return None
    parts, result = _traced_parts(node)
    is_wanted = any(not part.is_constant and routes.is_claimed(part) for part in parts)
    if is_wanted:
        replace(node, [result])
    for part in parts:
        part.place, part.part_of = node.place, node.part_of or node.op
        if not part.is_removed and is_dead(part):
            remove(part)
    return [piece for part in parts for piece in _expanded(part) or (part,)] if is_wanted else None


def _traced_parts(node: Node) -> tuple[list[Node], Value]:
    trace, made = Trace(), node.outputs[0].buffer
    with tracing(trace):
        inputs = [view and trace.adopt(view) for view in node.inputs]
        result = decompose(node.op, inputs, node.attrs, made.shape, made.dtype)
        assert result is not None
        if not trace.view_of(result).is_whole:
            result = contiguous_copy(result)
    return trace.nodes, trace.value_of(result)
