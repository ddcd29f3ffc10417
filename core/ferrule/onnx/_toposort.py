"""Topological sort. ONNX requires sorted nodes, but tools that edit models often break that."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from onnx import NodeProto

from ferrule.onnx._functions import subgraphs_of


def topologically_sorted(nodes: Sequence[NodeProto], known: Container[str]) -> Iterator[NodeProto]:
    """Defer each node until its inputs are defined. Nodes in a cycle come last."""
    to_come = {name for node in nodes for name in node.output if name and name not in known}
    waiting = defaultdict[str, list[tuple[NodeProto, Iterator[str]]]](list)
    for first in nodes:
        pending = [(first, names_read(first))]
        while pending:
            node, unchecked = pending.pop()
            if missing := next((name for name in unchecked if name in to_come), None):
                waiting[missing].append((node, unchecked))
                continue
            yield node
            for name in node.output:
                to_come.discard(name)
                pending += waiting.pop(name, [])
    yield from (node for stuck in waiting.values() for node, _ in stuck)


def names_read(node: NodeProto) -> Iterator[str]:
    """Its inputs, and the outer-scope values that its subgraphs read."""
    yield from node.input
    for graph in subgraphs_of(node):
        own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        yield from (name for name in (*read, *(x.name for x in graph.output)) if name not in own)
