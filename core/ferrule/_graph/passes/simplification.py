"""The op-independent passes: dead code and common subexpression elimination, constant folding."""

from collections.abc import Hashable

from ferrule._base.sizes import canonical
from ferrule._graph import constants
from ferrule._graph.ir import Graph, Node, Value, is_dead, producers, remove, replace
from ferrule._graph.keys import exact

# A value with more elements is folded only if it is not much larger than its captured inputs.
_ALWAYS_FOLDED_SIZE = 1 << 16


def eliminate_dead_code(graph: Graph) -> None:
    graph.sweep(lambda node: remove(node) if is_dead(node) else None)


def eliminate_identity_copies(graph: Graph) -> None:
    """Values are immutable, so a copy that keeps the element order is redundant."""

    def rewrite(node: Node) -> None:
        if node.op == "copy" and node.operand(0).is_whole:
            replace(node, node.reads)

    graph.sweep(rewrite)


def eliminate_common_subexpressions(graph: Graph) -> None:
    first: dict[Hashable, Node] = {}

    def rewrite(node: Node) -> None:
        if node.has_side_effect or node.op == "empty":
            return
        output = node.outputs[0].buffer
        attrs = repr([*node.attrs, *map(exact, canonical(node.attrs.values()))])
        call = (node.op, attrs, *[view and view.key for view in node.inputs])
        expression = (call, canonical(output.shape), output.dtype, output.device)
        if first.setdefault(expression, node) is not node:
            replace(node, first[expression].outputs)

    graph.sweep(rewrite)


def fold_constants(graph: Graph) -> None:
    """A node that also depends on symbolic sizes goes to the prologue, which each plan folds."""
    in_plan: set[Node] = set()
    unfolded: set[Node] = set()
    folded: list[Value] = []
    for node in reversed(graph.nodes):
        needed = [value for value in node.outputs if not unfolded.isdisjoint(value.users)]
        is_static = node.is_constant and node.outputs[0].is_static
        node.is_in_prologue = False
        if is_static and (not needed or _is_worth_folding(node)):
            folded += needed
            continue
        unfolded.add(node)
        is_read_by_plan = any(not in_plan.isdisjoint(value.users) for value in needed)
        if not node.is_constant or (is_read_by_plan and (is_static or node.op == "empty")):
            in_plan.add(node)
        else:
            node.is_in_prologue = True
    for node in graph.nodes:  # The prologue runs first, so it cannot read what the plan computes.
        if node.is_in_prologue and any(value.producer in in_plan for value in node.reads):
            node.is_in_prologue = False
            in_plan.add(node)
    constants.evaluate(folded)
    for node in list(producers(folded)):
        remove(node)
    graph.sweep(lambda _: None)


def _is_worth_folding(node: Node) -> bool:
    return node.op != "empty" and all(
        value.buffer.size <= max(_ALWAYS_FOLDED_SIZE, 2 * value.captured_size)
        for value in node.outputs
    )
