"""Joins the nodes that engines claim into the largest subgraphs that make no cycle.

A node's stage counts how often the paths that lead to it have left an engine. It never falls along
an edge, so no path can leave a connected set of claimed nodes of one stage and come back. Those
sets are found in one sweep. Then neighbouring ones are joined wherever a search finds no such path.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ferrule._graph.clusters import Clusters
from ferrule._graph.ir import Node, Value, producers


@dataclass(eq=False)
class Subgraph:
    nodes: list[Node]
    reads: list[Value]
    outputs: list[Value]

    @classmethod
    def of(cls, nodes: list[Node]) -> "Subgraph":
        inside = set(nodes)
        reads = [value for node in nodes for value in node.reads if value.producer not in inside]
        written = [value for node in nodes for value in node.outputs]
        outputs = [value for value in written if not value.users or value.users.keys() - inside]
        return cls(nodes, list(dict.fromkeys(reads)), outputs)


def partition(nodes: Sequence[Node], is_claimed: Callable[[Node], bool]) -> list[Node | Subgraph]:
    """Return the steps, in an order as close to that of the nodes as their needs allow."""
    needs = _dependencies(nodes)
    engines = [node.device if is_claimed(node) else None for node in nodes]

    def may_join(source: int, at: int) -> bool:
        return engines[at] is not None and engines[at] is engines[source]

    stages: list[int] = []
    for at, sources in enumerate(needs):
        after = [stages[s] + (engines[s] is not None and not may_join(s, at)) for s in sources]
        stages.append(max(after, default=0))

    edges = [(s, at) for at, sources in enumerate(needs) for s in sources if may_join(s, at)]
    clusters = Clusters(needs, [(s, at) for s, at in edges if stages[s] == stages[at]])
    for source, at in edges:
        clusters.join_unless_cyclic(source, at)
    return [
        nodes[group[0]] if engines[group[0]] is None else Subgraph.of([nodes[at] for at in group])
        for group in clusters.in_order()
    ]


def _dependencies(nodes: Sequence[Node]) -> list[list[int]]:
    """The positions of the nodes that must come before each, latest first.

    Besides its inputs, a host step waits for the last one, and `return` for all. An update waits
    for the earlier readers of its value, so that it can work in place.
    """
    position = {node: at for at, node in enumerate(nodes)}
    needs = []
    readers: dict[Value, list[Node]] = {}
    last_effect: list[Node] = []
    for node in nodes:
        sources = list(producers(node.reads))
        if node.updates_input:
            sources += readers.pop(node.operand(0).value, [])
        if node.has_effect:
            sources += nodes[:-1] if node.op == "return" else last_effect
            last_effect = [node]
        for value in node.reads:
            readers.setdefault(value, []).append(node)
        needs.append(sorted({position[source] for source in sources}, reverse=True))
    return needs
