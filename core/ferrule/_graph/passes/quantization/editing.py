"""What the quantization passes share: questions to the device, and the replacement of a node."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ferrule._base.tracing import tracing
from ferrule._core import Array
from ferrule._graph import capability
from ferrule._graph.ir import Graph, Node, Value, View, is_dead, remove, replace
from ferrule._graph.trace import Trace

QLINEAR_PRODUCTS = ("qlinear_matmul", "qlinear_conv")
PACKED_OPS = ("quantized_matmul", "quantized_gather")
QUANTIZED_OPS = {"quantize", "dequantize", "qlinear_max_pool", *QLINEAR_PRODUCTS, *PACKED_OPS}

# Array code for a replacement. Its argument turns a view of the graph into a placeholder.
Arrays = Callable[[View], Array]
Formula = Callable[[Arrays], Array]


class Target(NamedTuple):
    """How a node's device would run it."""

    use_engines: bool

    def claims(self, node: Node) -> bool:
        return self.use_engines and capability.is_claimed(node)

    def takes(self, node: Node) -> bool:
        """Whether a kernel or the engine runs it as it is."""
        return capability.has_kernel(node) or self.claims(node)

    def runs(self, node: Node) -> bool:
        """Whether it needs no fallback."""
        if not capability.is_op(node) and node.op != "update":
            return True
        return self.claims(node) or capability.route(node) != "fallback"


def producer(view: View | None, *ops: str) -> Node | None:
    """The node that made the view's value, if it is one of these ops."""
    if view is None or view.dtype is not view.value.buffer.dtype:
        return None
    node = view.value.producer
    return node if node and node.op in ops and node.function is None else None


def sole_producer(view: View | None, *ops: str) -> Node | None:
    """As `producer`, if the view is all of the value, in order, and has its only reader."""
    node = producer(view, *ops)
    return node if node and view and len(view.value.users) == 1 and view.is_whole else None


def traced(formula: Formula, like: Node) -> tuple[list[Node], Value]:
    """The live nodes of a formula, at the source location of another node, and its result."""
    trace = Trace()
    with tracing(trace):
        result = trace.view_of(formula(trace.placeholder_for))
    assert result.is_whole
    for node in reversed(trace.nodes):
        node.location, node.serial = like.location, like.serial
        if not node.is_removed and is_dead(node) and node is not result.value.producer:
            remove(node)
    return [node for node in trace.nodes if not node.is_removed], result.value


def try_replace(
    matched: Sequence[Node], formula: Formula, accepts: Callable[[Node], bool]
) -> list[Node] | None:
    """Replace the last matched node, if each new node that is not a constant is accepted."""
    nodes, result = traced(formula, matched[0])
    if not all(accepts(node) for node in nodes if not node.is_constant):
        remove(nodes[-1])
        return None
    if len(matched) > 1:
        nodes[-1].fuses = tuple([op for node in matched for op in node.fuses or (node.op,)])
    replace(matched[-1], [result])
    return nodes


def sweep_backwards(graph: Graph, rewrite: Callable[[Node], Sequence[Node] | None]) -> None:
    """As `Graph.sweep` from the end, so that a chain is seen before its beginning is."""
    nodes: list[Node] = []
    for node in reversed(graph.nodes):
        if not node.is_removed:
            nodes += reversed(rewrite(node) or (node,))
    graph.nodes = [node for node in reversed(nodes) if not node.is_removed]
