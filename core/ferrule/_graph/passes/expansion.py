"""Replaces ops by their decompositions.

A composite op is replaced unless a kernel or the engine takes it. Any other op that has no kernel
is replaced only if the engine claims some of the parts. Otherwise it stays one node, and dispatch
records its decomposition into the plan.
"""

from collections.abc import Callable, Hashable
from functools import cache, partial

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._base.sizes import example
from ferrule._base.tracing import tracing
from ferrule._decompositions import decompose
from ferrule._graph import capability
from ferrule._graph.ir import Graph, Node, Value, View, is_dead, remove, replace
from ferrule._graph.trace import Trace


def expand_composites(graph: Graph, *, use_engines: bool) -> None:
    is_unclaimed = cache(partial(_is_unclaimed_composite, use_engines=use_engines))
    for node in reversed(graph.nodes):
        if _is_concat(node) and is_unclaimed(node):
            _absorb_nested_concats(node, is_unclaimed)
    graph.sweep(lambda node: _expanded(node, is_unclaimed))


def _is_unclaimed_composite(node: Node, *, use_engines: bool) -> bool:
    if not node.callee.is_composite:
        return False
    if use_engines and not node.is_constant and capability.is_claimed(node):
        return False
    if node.callee.is_never_widened:  # Copies and gathers, of which only some may fall back.
        return not capability.has_kernel(node)
    return capability.route(node) == "decomposition"


def _is_concat(node: Node) -> bool:
    return node.op == "concat" and not node.is_removed and capability.is_op(node)


def _absorb_nested_concats(root: Node, is_unclaimed: Callable[[Node], bool]) -> None:
    """Give a concat that is about to be expanded all the leaves, so that each is copied once."""
    leaves: list[View | None] = []
    pending = [(view, root) for view in reversed(root.inputs)]
    absorbed: list[Node] = []
    while pending:
        view, reader = pending.pop()
        inner = view and view.value.producer
        if (
            view
            and inner
            and _is_concat(inner)
            and inner.attrs == root.attrs
            and len(view.value.users) == reader.reads.count(view.value) == 1
            and view == view.value.whole
            and is_unclaimed(inner)
        ):
            absorbed.append(inner)
            pending += [(part, inner) for part in reversed(inner.inputs)]
        elif view:
            leaves.append(view)
    root.inputs = leaves
    for value in root.reads:
        value.users[root] = None
    for inner in absorbed:
        remove(inner)


def expand_decompositions(graph: Graph) -> None:
    decisions: dict[Hashable, bool] = {}

    def has_parts_for_the_engine(node: Node) -> bool:
        return (
            node.device._plugin.engine_name is not None
            and not node.is_in_prologue
            and not capability.is_claimed(node)
            and capability.route(node) == "decomposition"
            and _are_parts_wanted(node, decisions)
        )

    def should_expand(node: Node) -> bool:
        if node.callee.is_composite and node.callee.is_never_widened:  # A part of another op.
            return _is_unclaimed_composite(node, use_engines=True)
        return has_parts_for_the_engine(node)

    graph.sweep(lambda node: _expanded(node, should_expand))


def _expanded(node: Node, should_expand: Callable[[Node], bool]) -> list[Node] | None:
    if node.is_removed or not capability.is_op(node) or not should_expand(node):
        return None
    parts = replace_by_parts(node)
    return [piece for part in parts for piece in _expanded(part, should_expand) or (part,)]


def replace_by_parts(node: Node) -> list[Node]:
    """Replace a node by its decomposition, and return the parts, of which some may be removed."""
    parts, results = _traced_parts(node)
    replace(node, results)
    for part in parts:
        part.location, part.part_of = node.location, node.part_of or node.op
        if not part.is_removed and is_dead(part):
            remove(part)
    return parts


def _are_parts_wanted(node: Node, decisions: dict[Hashable, bool]) -> bool:
    """Tracing the parts may add guards, so the example alone decides, once for all equal nodes."""
    node = _example_of(node)
    inputs = [view and (view.value.is_static, *view[1:]) for view in node.inputs]
    outputs = [(value.buffer.dtype, value.buffer.shape) for value in node.outputs]
    key = node.op, repr(node.attrs), node.device, *inputs, *outputs
    if key not in decisions:
        parts, _ = _traced_parts(node)
        decisions[key] = any(not part.is_constant and capability.is_claimed(part) for part in parts)
    return decisions[key]


def _example_of(node: Node) -> Node:
    """A copy of the node at the traced call's sizes, on values of its own."""

    def examples(numbers: Shape) -> Shape:
        return tuple(map(example, numbers))

    def copy_of(value: Value) -> Value:
        like = value.buffer
        copy = Value(_core.placeholder(examples(like.shape), like.dtype, like.device))
        copy.content_key = value.content_key if value.is_static else None
        return copy

    inputs = [
        x
        and View(
            copy_of(x.value), x.dtype, examples(x.shape), examples(x.strides), example(x.offset)
        )
        for x in node.inputs
    ]
    attrs = {name: example(value) for name, value in node.attrs.items()}
    return Node(node.op, inputs, attrs, list(map(copy_of, node.outputs)))


def _traced_parts(node: Node) -> tuple[list[Node], list[Value]]:
    trace = Trace()
    output_types = [(value.buffer.shape, value.buffer.dtype) for value in node.outputs]
    with tracing(trace):
        inputs = [view and trace.placeholder_for(view) for view in node.inputs]
        results = decompose(node.op, inputs, node.attrs, output_types)
        assert results is not None
        results = [x if trace.view_of(x).is_whole else _core.contiguous_copy(x) for x in results]
    values = [trace.value_of(x) for x in results]
    return trace.nodes, values
