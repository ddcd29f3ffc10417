"""The passes that hold for any op."""

from collections.abc import Hashable

from ferrule._graph import constants
from ferrule._graph.ir import Graph, Node, Value, is_dead, producers, remove, replace

# A constant with more elements is kept only if it is not much larger than what it is made from.
_SMALL = 1 << 16


def remove_dead_code(graph: Graph) -> None:
    graph.sweep(lambda node: remove(node) if is_dead(node) else None)


def remove_idle_copies(graph: Graph) -> None:
    """A value never changes, so a copy that keeps its order does nothing."""

    def rewrite(node: Node) -> None:
        if node.op == "copy" and node.operand(0).is_whole:
            replace(node, node.reads)

    graph.sweep(rewrite)


def merge_duplicates(graph: Graph) -> None:
    first: dict[Hashable, Node] = {}

    def rewrite(node: Node) -> None:
        if node.has_effect or node.op == "empty":
            return
        made = node.outputs[0].buffer
        # The attributes go in as text, in which 0.0 is not -0.0.
        work = (node.op, repr(node.attrs), *node.inputs, made.shape, made.dtype, made.device)
        if first.setdefault(work, node) is not node:
            replace(node, first[work].outputs)

    graph.sweep(rewrite)


def fold_constants(graph: Graph) -> None:
    staying: set[Node] = set()
    folded: list[Value] = []
    for node in reversed(graph.nodes):
        needed = [value for value in node.outputs if not staying.isdisjoint(value.users)]
        if not node.is_constant or (needed and not _is_worth_keeping(node)):
            staying.add(node)
        else:
            folded += needed
    constants.evaluate(folded)
    for node in list(producers(folded)):
        remove(node)
    graph.sweep(lambda _: None)


def _is_worth_keeping(node: Node) -> bool:
    return node.op != "empty" and all(
        value.buffer.size <= max(_SMALL, 2 * value.sources) for value in node.outputs
    )
