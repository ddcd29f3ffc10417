"""Merges the vertices of a DAG into clusters, while keeping the graph of clusters acyclic.

It is a union-find structure with an incrementally maintained topological order.
"""

import heapq
from collections.abc import Iterable, Sequence

# A cycle search that meets more edges gives up and reports a cycle, so the total time is linear.
_MAX_SEARCHED_EDGES = 2000


class Clusters:
    """A cluster is identified by one of its vertices, its root."""

    def __init__(self, sources: Sequence[Sequence[int]], merged: Iterable[tuple[int, int]]) -> None:
        """Take each vertex's predecessors, and pairs that are known to merge without a cycle."""
        self._parents = list(range(len(sources)))
        for a, b in merged:
            self._parents[self._root(a)] = self._root(b)
        self._predecessors: list[set[int]] = [set() for _ in sources]
        self._successors: list[set[int]] = [set() for _ in sources]
        for vertex, its_sources in enumerate(sources):
            for source in its_sources:
                self._link(self._root(source), self._root(vertex))
        self._ranks = {
            self._root(group[0]): rank for rank, group in enumerate(self.topological_order())
        }

    def topological_order(self) -> list[list[int]]:
        """The clusters in topological order. Ties go to the one with the lowest vertex."""
        members: dict[int, list[int]] = {}
        for vertex in range(len(self._parents)):
            members.setdefault(self._root(vertex), []).append(vertex)
        in_degree = {root: len(self._predecessors[root]) for root in members}
        ready = [group for root, group in members.items() if not in_degree[root]]
        ordered = []
        while ready:
            ordered.append(heapq.heappop(ready))
            for successor in self._successors[self._root(ordered[-1][0])]:
                in_degree[successor] -= 1
                if not in_degree[successor]:
                    heapq.heappush(ready, members[successor])
        assert len(ordered) == len(members)
        return ordered

    def merge_unless_cyclic(self, source: int, target: int) -> None:
        """Merge the clusters at the ends of an edge, unless a longer path connects them too."""
        first, last = self._root(source), self._root(target)
        if first == last or (ancestors := self._between(last, first, self._predecessors)) is None:
            return
        if (descendants := self._between(first, last, self._successors)) is None:
            return

        # Keep the ranks topological by reassigning these: ancestors, the pair, descendants.
        ranks = sorted(self._ranks[c] for c in (first, last, *ancestors, *descendants))
        self._ranks.update(zip([*ancestors, first, last, *descendants], ranks, strict=True))
        self._parents[first] = last
        for other in self._predecessors[first]:
            self._successors[other].remove(first)
            self._link(other, last)
        for other in self._successors[first]:
            self._predecessors[other].remove(first)
            self._link(last, other)

    def _between(self, start: int, end: int, edges: list[set[int]]) -> list[int] | None:
        """The clusters ranked between the two that `start` reaches. None if one reaches `end`."""
        low, high = sorted((self._ranks[start], self._ranks[end]))
        found: set[int] = set()
        pending, budget = [start], _MAX_SEARCHED_EDGES
        while pending:
            cluster = pending.pop()
            budget -= len(edges[cluster])
            if budget < 0 or (cluster != start and end in edges[cluster]):
                return None
            new = [c for c in edges[cluster] if low < self._ranks[c] < high and c not in found]
            found.update(new)
            pending += new
        return sorted(found, key=self._ranks.__getitem__)

    def _link(self, source: int, target: int) -> None:
        if source != target:
            self._successors[source].add(target)
            self._predecessors[target].add(source)

    def _root(self, vertex: int) -> int:
        parents = self._parents
        while parents[vertex] != vertex:
            parents[vertex] = parents[parents[vertex]]
            vertex = parents[vertex]
        return vertex
