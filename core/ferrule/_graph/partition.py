"""Groups the nodes that an engine claims into connected subgraphs that make no cycle.

A node's stage is the most times that any path to it has left an engine. Stages never decrease along
an edge, so no path can leave a connected set of claimed nodes of one stage and come back. One pass
finds those sets. Then adjacent ones are merged greedily, wherever a search finds no such path.

So the subgraphs are maximal, in that no two adjacent ones can be merged, unless that search gave up
(see `clusters`). They need not be the largest or the fewest possible, and claimed nodes that no
edge connects are never merged.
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
    """Return the steps, in the topological order that is closest to that of the nodes."""
    predecessors = _dependencies(nodes)
    engines = [node.device if is_claimed(node) else None for node in nodes]

    def may_merge(source: int, at: int) -> bool:
        return engines[at] is not None and engines[at] is engines[source]

    stages: list[int] = []
    for at, sources in enumerate(predecessors):
        after = [stages[s] + (engines[s] is not None and not may_merge(s, at)) for s in sources]
        stages.append(max(after, default=0))

    edges = [
        (s, at) for at, sources in enumerate(predecessors) for s in sources if may_merge(s, at)
    ]
    clusters = Clusters(predecessors, [(s, at) for s, at in edges if stages[s] == stages[at]])
    for source, at in edges:
        clusters.merge_unless_cyclic(source, at)
    return [
        nodes[group[0]] if engines[group[0]] is None else Subgraph.of([nodes[at] for at in group])
        for group in clusters.topological_order()
    ]


def _dependencies(nodes: Sequence[Node]) -> list[list[int]]:
    """For each node, the indices of those that must run before it, latest first.

    Besides its inputs, a host step waits for the previous one, and `return` for all. An update
    waits for the earlier readers of its value, so that it can work in place.
    """
    position = {node: at for at, node in enumerate(nodes)}
    predecessors = []
    readers: dict[Value, list[Node]] = {}
    last_effect: list[Node] = []
    for node in nodes:
        sources = list(producers(node.reads))
        if node.updates_input:
            sources += readers.pop(node.operand(0).value, [])
        if node.has_side_effect:
            sources += nodes[:-1] if node.op == "return" else last_effect
            last_effect = [node]
        for value in node.reads:
            readers.setdefault(value, []).append(node)
        predecessors.append(sorted({position[source] for source in sources}, reverse=True))
    return predecessors
