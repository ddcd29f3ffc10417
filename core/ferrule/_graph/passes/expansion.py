"""Replaces an op by its decomposition, if the engine claims any of the parts.

Otherwise the op stays one node, and dispatch records its decomposition into the plan.
"""

from ferrule._base.tracing import tracing
from ferrule._core import contiguous_copy
from ferrule._decompositions import decompose
from ferrule._graph import capability
from ferrule._graph.ir import Graph, Node, Value, is_dead, remove, replace
from ferrule._graph.trace import Trace


def expand_decompositions(graph: Graph) -> None:
    graph.sweep(_expanded)


def _expanded(node: Node) -> list[Node] | None:
    if node.is_removed or not capability.is_op(node) or node.device._plugin.engine_name is None:
        return None
    if (
        node.is_in_prologue
        or capability.is_claimed(node)
        or capability.route(node) != "decomposition"
    ):
        return None
    parts, results = _traced_parts(node)
    is_wanted = any(not part.is_constant and capability.is_claimed(part) for part in parts)
    if is_wanted:
        replace(node, results)
    for part in parts:
        part.location, part.part_of = node.location, node.part_of or node.op
        if not part.is_removed and is_dead(part):
            remove(part)
    return [piece for part in parts for piece in _expanded(part) or (part,)] if is_wanted else None


def _traced_parts(node: Node) -> tuple[list[Node], list[Value]]:
    trace = Trace()
    output_types = [(value.buffer.shape, value.buffer.dtype) for value in node.outputs]
    with tracing(trace):
        inputs = [view and trace.placeholder_for(view) for view in node.inputs]
        results = decompose(node.op, inputs, node.attrs, output_types)
        assert results is not None
        results = [x if trace.view_of(x).is_whole else contiguous_copy(x) for x in results]
    values = [trace.value_of(x) for x in results]
    return trace.nodes, values
