"""The vertices of a directed acyclic graph, in clusters that stay acyclic as they are joined."""

import heapq
from collections.abc import Iterable, Sequence

# A search that meets more edges gives up, which keeps the whole linear in the size of the graph.
_MOST_EDGES = 2000


class Clusters:
    """A cluster goes by one of its vertices, its leader."""

    def __init__(self, sources: Sequence[Sequence[int]], joined: Iterable[tuple[int, int]]) -> None:
        """Take each vertex's sources, and pairs whose joining is known to make no cycle."""
        self._parents = list(range(len(sources)))
        for a, b in joined:
            self._parents[self._leader(a)] = self._leader(b)
        self._before: list[set[int]] = [set() for _ in sources]
        self._after: list[set[int]] = [set() for _ in sources]
        for vertex, its_sources in enumerate(sources):
            for source in its_sources:
                self._link(self._leader(source), self._leader(vertex))
        self._ranks = {self._leader(group[0]): rank for rank, group in enumerate(self.in_order())}

    def in_order(self) -> list[list[int]]:
        """Each cluster after its sources and, among those that could be next, the lowest first."""
        members: dict[int, list[int]] = {}
        for vertex in range(len(self._parents)):
            members.setdefault(self._leader(vertex), []).append(vertex)
        waiting = {leader: len(self._before[leader]) for leader in members}
        ready = [group for leader, group in members.items() if not waiting[leader]]
        ordered = []
        while ready:
            ordered.append(heapq.heappop(ready))
            for follower in self._after[self._leader(ordered[-1][0])]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, members[follower])
        assert len(ordered) == len(members)
        return ordered

    def join_unless_cyclic(self, source: int, target: int) -> None:
        """Join the clusters at the ends of an edge, unless a longer path leads there too."""
        first, last = self._leader(source), self._leader(target)
        if first == last or (ancestors := self._between(last, first, self._before)) is None:
            return
        if (descendants := self._between(first, last, self._after)) is None:
            return

        # Ranks stay a topological order if these trade theirs: ancestors, the pair, descendants.
        ranks = sorted(self._ranks[c] for c in (first, last, *ancestors, *descendants))
        self._ranks.update(zip([*ancestors, first, last, *descendants], ranks, strict=True))
        self._parents[first] = last
        for other in self._before[first]:
            self._after[other].remove(first)
            self._link(other, last)
        for other in self._after[first]:
            self._before[other].remove(first)
            self._link(last, other)

    def _between(self, start: int, end: int, edges: list[set[int]]) -> list[int] | None:
        """What `start` leads to in the ranks up to `end`, in order. None if that leads to `end`."""
        low, high = sorted((self._ranks[start], self._ranks[end]))
        found: set[int] = set()
        pending, budget = [start], _MOST_EDGES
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
            self._after[source].add(target)
            self._before[target].add(source)

    def _leader(self, vertex: int) -> int:
        parents = self._parents
        while parents[vertex] != vertex:
            parents[vertex] = parents[parents[vertex]]
            vertex = parents[vertex]
        return vertex
